// Past failures.

import { anyOf, listing } from "./listing.js";
import { clock, hintText, linkTo, nodeLink } from "./parts.js";
import { page } from "./reading.js";

export function hintsPage() {
  const hints = listing({
    url: "/fleet/v1/hints",
    isLog: true,
    filters: { fault: { label: "Fault", options: anyOf("host", "service", "client") } },
    /** @type {Columns<Hint>} */
    columns: {
      When: ({ at }) => clock(at),
      Node: ({ node }) => nodeLink(node),
      Instance: ({ instance }) => linkTo("instances", instance),
      Hint: hintText,
    },
    empty: "Nothing has failed.",
  });
  return page(
    "Hints",
    "Each failure has a hint, which says whose fault it was and what to do. The newest come first.",
    hints,
  );
}
