// Tickets: those for the repair of one node, and those of incidents.

import { resolveButton } from "./actions.js";
import { path } from "./api.js";
import { h } from "./dom.js";
import { historyOf } from "./history.js";
import { anyOf, listing, order } from "./listing.js";
import { NODE_COLUMNS } from "./nodes.js";
import {
  ago,
  badge,
  clock,
  code,
  facts,
  heading,
  hintText,
  linkTo,
  nodeLink,
  panel,
  prose,
  stateBadge,
} from "./parts.js";
import { page, reading, recordPage } from "./reading.js";

const LOGS = { console: "Serial console", agent: "Agent's log", bmc: "BMC's event log" };
const STATE = { state: { label: "State", options: anyOf("open", "resolved"), initial: "open" } };

/** What it is about: its node, or what the nodes of its incident share. @param {Ticket} ticket */
export function subjectOf({ node, node_name, shared }) {
  if (node) return node_name ?? node;
  return shared?.name ? `${shared.kind.replace("_", " ")} ${shared.name}` : "the whole fleet";
}

/** @param {Ticket} ticket */
const stateOf = ({ state, needs_person }) => [
  stateBadge(state),
  state === "open" && needs_person && [" ", badge("needs a person", "held")],
];

/** @type {Columns<Ticket>} */
export const TICKET_COLUMNS = {
  Ticket: ({ uuid }) => linkTo("tickets", uuid),
  About: (ticket) => nodeLink(ticket.node, ticket.node_name) ?? subjectOf(ticket),
  State: stateOf,
  Opened: ({ opened_at }) => ago(opened_at),
  Fault: ({ hint }) => hintText(hint),
  Action: resolveButton,
};

export function ticketsPage() {
  const tickets = listing({
    url: "/fleet/v1/tickets",
    query: { incident: "false" },
    filters: {
      ...STATE,
      ...order("asc"),
      node: { label: "Node" },
      needs_person: { label: "Needs a person" },
    },
    columns: TICKET_COLUMNS,
    empty: "No ticket is open.",
  });
  const about =
    "A ticket asks for the repair of a broken host. When it is resolved, the host is checked and returns to service.";
  return page("Tickets", about, tickets);
}

export function incidentsPage() {
  const incidents = listing({
    url: "/fleet/v1/tickets",
    query: { incident: "true" },
    filters: { ...STATE, ...order("asc") },
    columns: TICKET_COLUMNS,
    empty: "No incident is open.",
  });
  const about =
    "An incident is many failures with one cause, such as a rack's switch. It has one ticket, and counts against no host.";
  return page("Incidents", about, incidents);
}

/** @param {string} node */
export function ticketsOf(node) {
  const { About: _, ...columns } = TICKET_COLUMNS;
  const query = { node, sort_dir: "desc" };
  return listing({ title: "Tickets", url: "/fleet/v1/tickets", query, columns, empty: "It has no ticket." });
}

/** @param {Ticket} ticket */
const draw = (ticket) => [
  heading(
    ticket.node ? "Ticket of" : "Incident in",
    subjectOf(ticket),
    stateOf(ticket),
    resolveButton(ticket),
  ),
  facts({
    Fault: hintText(ticket.hint),
    Evidence: !ticket.hint.message.includes(ticket.evidence.detail) && [
      code(ticket.evidence.code),
      prose(ticket.evidence.detail),
    ],
    Latest: ticket.history
      .slice(1)
      .slice(-1)
      .map(({ event, note }) => [event.replace("_", " "), prose(note)]),
    Node: nodeLink(ticket.node, ticket.node_name),
    Instance: linkTo("instances", ticket.hint.instance, "The instance that failed on it"),
    Maker: ticket.vendor,
    "Serial number": ticket.serial_number,
    "Conductor group": ticket.conductor_group,
    "Earlier tickets": ticket.earlier_tickets.map((at) => h("div", {}, clock(at))),
    Opened: clock(ticket.opened_at),
    Resolved: ticket.resolved_at && clock(ticket.resolved_at),
    UUID: code(ticket.uuid),
  }),
  Object.entries(LOGS).map(([key, title]) => {
    const text = ticket.evidence.logs?.[key];
    return text && panel(title, h("pre", { tabindex: "0" }, text));
  }),
];

/** @param {string} id */
export function ticketPage(id) {
  const ticket = reading(() => path`/fleet/v1/tickets/${id}`, draw);
  const nodes = listing({
    title: "Nodes",
    url: "/fleet/v1/nodes",
    query: { incident: id },
    columns: NODE_COLUMNS,
    empty: "It keeps no node out of service any more.",
  });
  const render = () => {
    nodes.element.hidden = ticket.current()?.node !== null;
    nodes.render();
  };
  return recordPage(
    ticket,
    (it) => `Ticket of ${subjectOf(it)}`,
    { ...nodes, render },
    historyOf("tickets", id),
  );
}
