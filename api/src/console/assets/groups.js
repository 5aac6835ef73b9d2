// Groups of instances.

import { path } from "./api.js";
import { historyOf } from "./history.js";
import { INSTANCE_COLUMNS, STATE } from "./instances.js";
import { FAILED_BY, listing, order } from "./listing.js";
import {
  ago,
  clock,
  code,
  countBadges,
  facts,
  heading,
  hintLabel,
  hintText,
  linkTo,
  noneYet,
  stateBadge,
} from "./parts.js";
import { page, reading, recordPage } from "./reading.js";
import { rolloutsOf } from "./rollouts.js";

/** @type {Columns<Group>} */
export const GROUP_COLUMNS = {
  Group: ({ uuid, name }) => linkTo("groups", uuid, name),
  State: ({ state, hint }) => stateBadge(state, hint),
  Members: ({ members }) => countBadges(members),
  Project: ({ owner }) => owner,
  Failure: ({ hint }) => hintLabel(hint),
  Created: ({ created_at }) => ago(created_at),
};

export function groupsPage() {
  const groups = listing({
    url: "/fleet/v1/groups",
    filters: { ...STATE, ...FAILED_BY, ...order("desc") },
    columns: GROUP_COLUMNS,
    empty: noneYet("There is no group.", "ironlease group create NAME --count 3 --image URL"),
  });
  return page("Groups", "A group is several instances of one image, of which all are built or none.", groups);
}

/** @param {Group} group */
const draw = (group) => [
  heading("Group", group.name, stateBadge(group.state, group.hint)),
  facts({
    Failure: hintText(group.hint),
    Step: code(group.step),
    "Waiting for": group.waiting_for,
    Size: [group.count, " ", countBadges(group.members)],
    "Spread over": group.spread_over && [
      `${group.spread_over}: `,
      Object.entries(group.failure_domains)
        .map(([domain, count]) => `${count} in ${domain}`)
        .join(", "),
    ],
    Image: group.image,
    "Resource class": group.resource_class,
    Project: group.owner,
    Created: clock(group.created_at),
    UUID: code(group.uuid),
  }),
];

/** @param {string} id */
export function groupPage(id) {
  const { "Part of": _, ...columns } = INSTANCE_COLUMNS;
  const members = listing({
    title: "Members",
    url: "/fleet/v1/instances",
    query: { group: id },
    filters: STATE,
    columns,
    empty: "It has no members.",
  });
  const group = reading(() => path`/fleet/v1/groups/${id}`, draw);
  return recordPage(group, ({ name }) => name, members, rolloutsOf({ group: id }), historyOf("groups", id));
}
