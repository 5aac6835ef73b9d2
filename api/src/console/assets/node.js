// One node: what it is, what can be done to it, and what has happened to it.

import { breakButton, maintenanceButtons, powerButtons } from "./actions.js";
import { get, path } from "./api.js";
import { h } from "./dom.js";
import { historyOf } from "./history.js";
import { portsOf } from "./inventory.js";
import { mayChange, seesWholeFleet } from "./login.js";
import { intakeOf, nodeState, tenantOf } from "./nodes.js";
import {
  ago,
  badge,
  clock,
  code,
  conductorLink,
  facts,
  heading,
  hintText,
  labelOf,
  linkTo,
  panel,
  prose,
} from "./parts.js";
import { reading, recordPage } from "./reading.js";
import { ticketsOf } from "./tickets.js";

/** @param {Hold} hold */
const holdText = ({ kind, since, reason }) =>
  h("div", {}, badge(kind, "held"), " ", ago(since), prose(reason));

/** @param {[Machine, IronicNode]} views */
function draw([node, details]) {
  const hasConsole = mayChange() && !node.is_only_shown && /socat/.test(details.console_interface ?? "");
  const isPast = node.hint && node.hint.at !== node.problem?.at;
  return [
    heading(
      "Node",
      labelOf(node),
      nodeState(node),
      powerButtons(node),
      maintenanceButtons(node),
      breakButton(node),
      hasConsole && h("a", { class: "button", href: path`#/nodes/${node.uuid}/console` }, "Serial console"),
    ),
    facts({
      Problem: hintText(node.problem),
      Holds: node.holds.map(holdText),
      Incident: seesWholeFleet() && linkTo("tickets", node.incident, "It failed together with other nodes"),
      "Cools off until": node.cooling_off_until && clock(node.cooling_off_until),
      "BMC's alarm": prose(node.alarm),
      "Waiting for": node.waiting_for,
      Intake: intakeOf(node),
      Operation: node.operation_started_at && [
        node.operation,
        node.step && [", at ", code(node.step)],
        ", begun ",
        ago(node.operation_started_at),
      ],
      Reservation: node.reserved_since && [`${node.reservation}, taken `, ago(node.reserved_since)],
      "Earlier failure": !node.problem &&
        isPast &&
        node.hint && [code(node.hint.code), " ", ago(node.hint.at)],
      Instance: tenantOf(node),
      Conductor: conductorLink(node.owner) ?? badge("none", "bad"),
      Power: node.power_state?.replace("power ", "") ?? "unknown",
      Description: prose(details.description),
      Driver: details.driver,
      "Resource class": node.resource_class,
      Traits: details.traits?.join(", "),
      Place: Object.entries(node.failure_domains)
        .map((pair) => pair.join(" "))
        .join(", "),
      Project: node.project,
      Lessee: node.lessee,
      "Conductor group": node.conductor_group,
      "Serial number": node.serial_number,
      UUID: code(node.uuid),
    }),
    node.console_output &&
      panel("Serial output at its last failure", h("pre", { tabindex: "0" }, node.console_output)),
  ];
}

/** @param {string} id */
export function nodePage(id) {
  /** @type {(url: string) => Promise<[Machine, IronicNode]>} */
  const read = (url) => Promise.all([get(url), get(path`/v1/nodes/${id}`)]);
  const node = reading(() => path`/fleet/v1/nodes/${id}`, draw, read);
  return recordPage(node, ([view]) => labelOf(view), ticketsOf(id), historyOf("nodes", id), portsOf(id));
}
