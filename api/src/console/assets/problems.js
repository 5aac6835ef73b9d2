// What is wrong, worst first. Nodes that failed alike are one problem.

import { h } from "./dom.js";
import { fleet } from "./fleet.js";
import { counted, grouped, nodeLink, stackLink, toneOf } from "./parts.js";

const SLOW_OPERATION_MS = 60 * 60_000;
const MAX_LINKS = 4;

/**
 * @typedef {object} Problem
 * @property {"bad" | "held" | "idle"} tone `idle` is a caller's own doing, which needs no operator.
 * @property {Content} title
 * @property {Content} detail
 * @property {string | number} [at] When it last happened.
 * @property {Content} [links]
 */

/** @param {Machine} node */
export const automaticHold = (node) => node.holds.find((hold) => hold.kind !== "operator");

/** @param {Machine} node */
export const hasFailed = (node) =>
  Boolean(node.hint || automaticHold(node) || node.cooling_off_until) ||
  toneOf(node.provision_state) === "bad";

/**
 * @param {Machine[]} nodes
 * @param {string} search Finds them all.
 */
const linksTo = (nodes, search) => [
  nodes.slice(0, MAX_LINKS).map((node) => nodeLink(node.uuid)),
  nodes.length > MAX_LINKS &&
    h("a", { href: `#/search/${encodeURIComponent(search)}` }, "all ", nodes.length),
];

/** @returns {Generator<Problem>} */
function* ofConductors() {
  const links = h("a", { href: "#/conductors" }, "Conductors");
  for (const [name, since] of fleet.gone) {
    const detail = "Its nodes pass to the other conductors of its group.";
    yield {
      tone: "bad",
      title: `Conductor ${name} is gone`,
      detail,
      at: since,
      links: links.cloneNode(true),
    };
  }
  const versions = grouped(fleet.conductors, (conductor) => conductor.version).map(([version]) => version);
  if (versions.length > 1) {
    yield { tone: "held", title: "Conductors run different releases", detail: versions.join(", "), links };
  }
}

/** @returns {Generator<Problem>} */
function* ofNodes() {
  const nodes = [...fleet.nodes.values()];
  const unowned = nodes.filter((node) => !node.owner);
  if (unowned.length) {
    const title = `${counted(unowned.length, "node")} without a conductor`;
    const detail = "No live conductor serves their conductor group. Start one.";
    yield { tone: "bad", title, detail, links: linksTo(unowned, "no owner") };
  }

  const ticketHints = new Map(fleet.tickets.map((ticket) => [ticket.node, ticket.hint]));
  const hintOf = (/** @type {Machine} */ node) => ticketHints.get(node.uuid) ?? node.hint;
  const causeOf = (/** @type {Machine} */ node) =>
    hintOf(node)?.code ?? automaticHold(node)?.kind ?? node.provision_state;
  const causes = grouped(nodes.filter(hasFailed), causeOf).sort(
    ([, one], [, other]) => other.length - one.length,
  );
  for (const [cause, failed] of causes) {
    const hints = failed.flatMap((node) => hintOf(node) ?? []);
    const hint = hints.sort((one, other) => Date.parse(one.at) - Date.parse(other.at)).at(-1);
    const isCallers = hint?.fault === "client" || cause === "aborted";
    const title = [h("code", {}, cause), ` on ${counted(failed.length, "node")}`];
    const tone = isCallers ? "idle" : hint?.certainty === "suspected" ? "held" : "bad";
    const detail = hint?.message ?? "See each node's timeline.";
    yield { tone, title, detail, at: hint?.at, links: linksTo(failed, cause) };
  }

  const isSlow = (/** @type {Machine} */ { operation_started_at: began }) =>
    began !== null && Date.now() - Date.parse(began) > SLOW_OPERATION_MS;
  for (const [state, slow] of grouped(nodes.filter(isSlow), (node) => node.provision_state)) {
    const title = `${counted(slow.length, "node")} in ${state} for over an hour`;
    yield { tone: "held", title, detail: "Each node's page shows its step.", links: linksTo(slow, state) };
  }
}

/** @returns {Generator<Problem>} */
function* ofTickets() {
  const links = () => h("a", { href: "#/tickets" }, "Tickets");
  for (const { conductor_group, hint } of fleet.tickets.filter((ticket) => !ticket.node)) {
    const title = `Too many hosts are failing${conductor_group && ` in ${conductor_group}`}`;
    yield { tone: "bad", title, detail: hint.message, links: links() };
  }
  const relapsed = fleet.tickets.filter((ticket) => ticket.needs_person);
  if (relapsed.length) {
    const title = `${counted(relapsed.length, "ticket")} for a person`;
    yield { tone: "bad", title, detail: "These nodes keep coming back broken.", links: links() };
  }
}

/** @returns {Generator<Problem>} */
function* ofTheRest() {
  const [latest] = fleet.failedStacks;
  if (latest) {
    const links = fleet.failedStacks.slice(0, MAX_LINKS).map(stackLink);
    yield {
      tone: "held",
      title: counted(fleet.failedStacks.length, "failed stack"),
      detail: latest.stack_status_reason,
      links,
    };
  }
  const letters = fleet.webhooks.reduce((sum, webhook) => sum + webhook.dead_letters, 0);
  if (letters) {
    const detail = [
      "A webhook did not take them. Run ",
      h("code", {}, "ironlease webhook dead-letters"),
      ".",
    ];
    yield { tone: "held", title: counted(letters, "undelivered event"), detail };
  }
}

export function problems() {
  const rank = (/** @type {Problem} */ problem) => ["bad", "held", "idle"].indexOf(problem.tone);
  return [...ofConductors(), ...ofTickets(), ...ofNodes(), ...ofTheRest()].sort(
    (one, other) => rank(one) - rank(other),
  );
}
