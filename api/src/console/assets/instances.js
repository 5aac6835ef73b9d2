// Instances, with the hosts that each has tried.

import { path } from "./api.js";
import { historyOf } from "./history.js";
import { FAILED_BY, anyOf, listing, order } from "./listing.js";
import {
  ago,
  badge,
  clock,
  code,
  facts,
  heading,
  hintLabel,
  hintText,
  linkTo,
  listLink,
  nodeLink,
  noneYet,
  panel,
  stateBadge,
  table,
} from "./parts.js";
import { page, reading, recordPage } from "./reading.js";

/** A group has the same states as an instance. */
export const STATE = { state: { label: "State", options: anyOf("building", "active", "error", "deleting") } };

/** @type {Columns<Instance>} */
export const INSTANCE_COLUMNS = {
  Instance: ({ uuid, name }) => linkTo("instances", uuid, name),
  State: ({ state, hint }) => stateBadge(state, hint),
  Node: ({ node, node_name }) => nodeLink(node, node_name),
  Attempts: ({ attempts }) => attempts.length,
  "Part of": ({ group, stack }) => linkTo("groups", group, "a group") ?? linkTo("stacks", stack, "a stack"),
  Failure: ({ hint }) => hintLabel(hint),
  Created: ({ created_at }) => ago(created_at),
};

export function instancesPage() {
  const instances = listing({
    url: "/fleet/v1/instances",
    filters: { ...STATE, ...FAILED_BY, ...order("desc") },
    columns: INSTANCE_COLUMNS,
    empty: noneYet("There is no instance.", "ironlease instance create NAME --image URL"),
  });
  const about =
    "An instance runs an image on a node that is chosen for it. If that host fails, it tries another.";
  return page("Instances", about, instances);
}

/** @param {Instance} instance */
function attemptsOf(instance) {
  /** @type {Columns<Instance["attempts"][0]>} */
  const columns = {
    Node: ({ node, node_name }) => nodeLink(node, node_name),
    Begun: ({ started_at }) => clock(started_at),
    Outcome: ({ node, hint }) =>
      hintText(hint) ?? (node === instance.node ? stateBadge(instance.state) : badge("left", "idle")),
    Tickets: ({ node, hint }) =>
      hint?.fault === "host" && listLink("tickets", { node, state: "" }, "of this node"),
  };
  return panel("Attempts", table(instance.attempts, columns, "No node has been tried."));
}

/** @param {Instance} instance */
const draw = (instance) => [
  heading("Instance", instance.name, stateBadge(instance.state, instance.hint)),
  facts({
    Failure: hintText(instance.hint),
    Step: code(instance.step),
    "Waiting for": instance.waiting_for,
    Node: nodeLink(instance.node, instance.node_name),
    Group: linkTo("groups", instance.group, "Its group"),
    Stack: linkTo("stacks", instance.stack, "Its stack"),
    Image: instance.image,
    Addresses: instance.addresses.join(", "),
    Networks: instance.networks.join(", "),
    "Resource class": instance.resource_class,
    Traits: instance.traits.join(", "),
    "Failure domain": instance.failure_domain,
    "Most attempts": instance.max_attempts,
    Project: instance.owner,
    Created: clock(instance.created_at),
    UUID: code(instance.uuid),
  }),
  attemptsOf(instance),
];

/** @param {string} id */
export const instancePage = (id) =>
  recordPage(
    reading(() => path`/fleet/v1/instances/${id}`, draw),
    ({ name }) => name,
    historyOf("instances", id),
  );
