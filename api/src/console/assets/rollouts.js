// Rollouts, and how far each has got with its machines.

import { rolloutButtons } from "./actions.js";
import { path } from "./api.js";
import { historyOf } from "./history.js";
import { FAILED_BY, anyOf, listing, order } from "./listing.js";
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
  nodeLink,
  noneYet,
  prose,
  stateBadge,
} from "./parts.js";
import { page, reading, recordPage } from "./reading.js";

/** @param {Rollout} rollout */
const changeOf = ({ image, runbook }) =>
  runbook ? `the runbook ${runbook}` : image ? `the image ${image}` : "a stack's update";

/** @type {Columns<Rollout>} */
export const ROLLOUT_COLUMNS = {
  Rollout: ({ uuid, name }) => linkTo("rollouts", uuid, name),
  State: ({ state, hint }) => stateBadge(state, hint),
  Change: changeOf,
  Machines: ({ counts }) => countBadges(counts),
  Failure: ({ hint }) => hintLabel(hint),
  Created: ({ created_at }) => ago(created_at),
};

export function rolloutsPage() {
  const state = { label: "State", options: anyOf("running", "paused", "complete", "failed", "cancelled") };
  const rollouts = listing({
    url: "/fleet/v1/rollouts",
    filters: { state, ...FAILED_BY, ...order("desc") },
    columns: ROLLOUT_COLUMNS,
    empty: noneYet("There is no rollout.", "ironlease rollout create NAME --group GROUP --image URL"),
  });
  const about =
    "A rollout takes a new image or a runbook, such as a firmware update, to many machines, a few at a time.";
  return page("Rollouts", about, rollouts);
}

/** @param {Record<string, string>} query Names a group or a stack. */
export const rolloutsOf = (query) =>
  listing({
    title: "Rollouts",
    url: "/fleet/v1/rollouts",
    query: { ...query, sort_dir: "desc" },
    columns: ROLLOUT_COLUMNS,
    empty: "It has no rollout.",
  });

/** @param {Rollout} rollout */
const draw = (rollout) => [
  heading("Rollout", rollout.name, stateBadge(rollout.state, rollout.hint), rolloutButtons(rollout)),
  facts({
    Failure: hintText(rollout.hint),
    "Waiting for": rollout.waiting_for,
    Change: changeOf(rollout),
    Group: linkTo("groups", rollout.group, "Its group"),
    Stack: linkTo("stacks", rollout.stack, "Its stack"),
    Machines: countBadges(rollout.counts),
    Pace: [rollout.batch, " at a time; after the first batch, ", rollout.max_failures, " may fail"],
    Created: clock(rollout.created_at),
    UUID: code(rollout.uuid),
  }),
];

/** @param {string} id */
export function rolloutPage(id) {
  const machines = listing({
    title: "Machines",
    url: path`/fleet/v1/rollouts/${id}/machines`,
    filters: { state: { label: "State", options: anyOf("pending", "running", "done", "failed", "skipped") } },
    /** @type {Columns<Turn>} */
    columns: {
      Node: ({ node, node_name }) => nodeLink(node, node_name),
      Instance: ({ instance, instance_name, resource }) =>
        linkTo("instances", instance, instance_name) ?? resource,
      State: ({ state, hint }) => stateBadge(state, hint),
      Why: ({ hint, reason }) => hintText(hint) ?? prose(reason),
    },
    empty: "It has no machines.",
  });
  const rollout = reading(() => path`/fleet/v1/rollouts/${id}?brief=true`, draw);
  return recordPage(rollout, ({ name }) => name, machines, historyOf("rollouts", id));
}
