// Lists of nodes: all of them, and those in intake.

import { listing } from "./listing.js";
import { seesWholeFleet } from "./login.js";
import { badge, code, conductorLink, hintLabel, linkTo, nodeLink, noneYet, stateBadge } from "./parts.js";
import { page } from "./reading.js";

const STATES = ["enroll", "manageable", "available", "active", "rescue"];
const STAGES = ["manage", "inspect", "burn_in", "clean"];

/** @param {Machine} node */
export const nodeState = (node) => [
  stateBadge(node.provision_state, node.problem),
  node.holds.length > 0 && [" ", badge("maintenance", "held")],
  node.observed && [" ", badge("observed", "held")],
];

/** Nova's instances have no page here. @param {Machine} node */
export const tenantOf = ({ instance, instance_name, instance_uuid }) =>
  linkTo("instances", instance, instance_name) ?? instance_name ?? code(instance_uuid);

/** @param {Machine} node */
export const intakeOf = ({ intake }) =>
  intake && [
    intake.stage.replace("_", "-"),
    " ",
    intake.is_running ? badge("running", "busy") : badge("stopped", "held"),
  ];

/** @param {Machine} node */
const problemOf = ({ problem, tickets, incident, is_only_shown }) => [
  hintLabel(problem),
  !is_only_shown && tickets.map((ticket) => [" ", linkTo("tickets", ticket, "ticket")]),
  incident && seesWholeFleet() && [" ", linkTo("tickets", incident, "incident")],
];

/** @type {Columns<Machine>} */
export const NODE_COLUMNS = {
  Node: ({ uuid, name }) => nodeLink(uuid, name),
  State: nodeState,
  Power: ({ power_state }) => power_state?.replace("power ", ""),
  Instance: tenantOf,
  Conductor: ({ owner }) => conductorLink(owner) ?? badge("none", "bad"),
  Problem: problemOf,
};

export function nodesPage() {
  const options = {
    "": "any",
    ...Object.fromEntries(STATES.map((state) => [`state=${state}`, state])),
    "state=*ing,*wait*,*hold": "under way",
    "state=*failed,error": "failed",
    "maintenance=true": "in maintenance",
  };
  const nodes = listing({
    url: "/fleet/v1/nodes",
    filters: {
      filter: { label: "State", options },
      conductor: { label: "Conductor" },
      observed: { label: "Observed" },
      code: { label: "Problem" },
      busy_for: { label: "Seconds in one operation" },
    },
    columns: NODE_COLUMNS,
    empty: noneYet("There is no node.", "ironlease enroll racks.csv"),
  });
  return page("Nodes", "A node is one machine, and what is known of it.", nodes);
}

export function intakePage() {
  const options = {
    "intake=*": "any",
    ...Object.fromEntries(STAGES.map((stage) => [`intake=${stage}`, stage.replace("_", "-")])),
  };
  const nodes = listing({
    url: "/fleet/v1/nodes",
    filters: { filter: { label: "Stage", options, initial: "intake=*" } },
    /** @type {Columns<Machine>} */
    columns: {
      Node: ({ uuid, name }) => nodeLink(uuid, name),
      Stage: intakeOf,
      State: nodeState,
      Step: ({ step }) => code(step),
      Problem: problemOf,
    },
    empty: [
      "No machine is in intake. To begin one, run ",
      code("ironlease enroll racks.csv --to available"),
      ".",
    ],
  });
  const about =
    "New machines are inspected, burnt in and cleaned. Each leaves this list when it has become available.";
  return page("Intake", about, nodes);
}
