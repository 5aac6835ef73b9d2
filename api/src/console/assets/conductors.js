// The cluster's members, what they are working on, and those that have left.

import { acknowledgeButton, breakButton } from "./actions.js";
import { fleet } from "./fleet.js";
import { listing } from "./listing.js";
import { ago, badge, clock, code, conductorLink, nodeLink } from "./parts.js";
import { page } from "./reading.js";

/** @type {Record<string, string>} */
export const DEPARTURES = {
  stopped: "It was stopped, and handed its work over.",
  evicted: "It was evicted.",
  lease_lost: "Its lease ended: it died, froze, or was cut off from the store.",
};

export function conductorsPage() {
  const members = listing({
    title: "Live conductors",
    url: "/fleet/v1/conductors",
    /** @type {Columns<Conductor>} */
    columns: {
      Conductor: ({ name }) => conductorLink(name),
      Lease: ({ evicted, lease_ttl_secs }) => [
        evicted ? badge("evicted", "bad") : badge("live", "good"),
        ` ${lease_ttl_secs} s`,
      ],
      Group: ({ conductor_group }) => conductor_group,
      Nodes: ({ name }) =>
        fleet.confirmedAt && [...fleet.nodes.values()].filter((node) => node.owner === name).length,
      Reservations: ({ reservations }) => reservations,
      Joined: ({ joined_at }) => ago(joined_at),
      Release: ({ version }) => version,
    },
    empty: "No conductor holds a lease.",
  });
  const operations = listing({
    title: "Operations",
    url: "/fleet/v1/nodes",
    filters: {
      busy_for: {
        label: "Under way for",
        options: { 0: "any time", 600: "over 10 minutes", 3600: "over an hour" },
        initial: "0",
      },
    },
    /** @type {Columns<Machine>} */
    columns: {
      Node: ({ uuid, name }) => nodeLink(uuid, name),
      Operation: ({ operation }) => operation,
      Step: ({ step }) => code(step),
      "Reserved by": ({ reservation }) => reservation,
      Begun: ({ operation_started_at }) => operation_started_at && ago(operation_started_at),
      Action: breakButton,
    },
    empty: "No operation is under way.",
  });
  const departures = listing({
    title: "Departures",
    url: "/fleet/v1/departures",
    query: { sort_dir: "desc" },
    filters: { missing: { label: "Show", options: { "": "all", true: "missing" } } },
    /** @type {Columns<Departure>} */
    columns: {
      Conductor: ({ name, is_missing }) => [name, " ", is_missing && badge("missing", "bad")],
      Left: ({ left_at }) => clock(left_at),
      Why: ({ reason }) => DEPARTURES[reason] ?? reason,
      Joined: ({ joined_at }) => clock(joined_at),
      Action: acknowledgeButton,
    },
    empty: "No conductor has left.",
  });
  const about =
    "A conductor is one process of the cluster. When its lease ends, the others take its nodes over.";
  return page("Conductors", about, members, operations, departures);
}
