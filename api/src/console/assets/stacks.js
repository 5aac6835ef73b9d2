// Stacks, with their resources and snapshots.

import { path } from "./api.js";
import { historyOf } from "./history.js";
import { FAILED_BY, listing, order } from "./listing.js";
import {
  ago,
  clock,
  code,
  facts,
  heading,
  hintLabel,
  hintText,
  linkTo,
  noneYet,
  prose,
  stateBadge,
} from "./parts.js";
import { page, reading, recordPage } from "./reading.js";
import { rolloutsOf } from "./rollouts.js";

/** @type {Columns<Stack>} */
export const STACK_COLUMNS = {
  Stack: ({ uuid, name }) => linkTo("stacks", uuid, name),
  Project: ({ project }) => project,
  Status: ({ status, hint }) => stateBadge(status, hint),
  Failure: ({ hint }) => hintLabel(hint),
  Changed: ({ updated_at, created_at }) => ago(updated_at ?? created_at),
};

export function stacksPage() {
  const stacks = listing({
    url: "/fleet/v1/stacks",
    filters: { ...FAILED_BY, ...order("desc") },
    columns: STACK_COLUMNS,
    empty: noneYet("There is no stack.", "openstack stack create NAME --template FILE"),
  });
  return page(
    "Stacks",
    "A stack is the servers, networks and keys that one Heat template describes.",
    stacks,
  );
}

/** @param {Stack} stack */
const draw = (stack) => [
  heading("Stack", stack.name, stateBadge(stack.status, stack.hint)),
  facts({
    Failure: hintLabel(stack.hint),
    Reason: prose(stack.reason),
    Description: prose(stack.description),
    Project: stack.project,
    Created: clock(stack.created_at),
    UUID: code(stack.uuid),
  }),
];

/** @param {string} id */
export function stackPage(id) {
  const resources = listing({
    title: "Resources",
    url: path`/fleet/v1/stacks/${id}/resources`,
    filters: { failed: { label: "Show", options: { "": "all", true: "failed" } } },
    /** @type {Columns<StackResource>} */
    columns: {
      Resource: (resource) => linkTo("instances", resource.instance, resource.path) ?? resource.path,
      Type: ({ type }) => code(type),
      Status: ({ status, hint }) => stateBadge(status, hint),
      Reason: ({ hint, reason }) =>
        hint ? [hintText(hint), linkTo("nodes", hint.node, "its node")] : prose(reason),
    },
    empty: "It has no resources.",
  });
  const snapshots = listing({
    title: "Snapshots",
    url: path`/fleet/v1/stacks/${id}/snapshots`,
    /** @type {Columns<Snapshot>} */
    columns: {
      Snapshot: ({ name, uuid }) => name ?? code(uuid),
      Status: ({ status, hint }) => stateBadge(status, hint),
      Reason: ({ hint, reason }) => [hintLabel(hint), prose(reason)],
      Created: ({ created_at }) => ago(created_at),
    },
    empty: "It has no snapshot.",
  });
  const stack = reading(() => path`/fleet/v1/stacks/${id}`, draw);
  return recordPage(
    stack,
    ({ name }) => name,
    resources,
    snapshots,
    rolloutsOf({ stack: id }),
    historyOf("stacks", id),
  );
}
