// What is wrong, worst first. Nodes that failed alike are one problem.

import { DEPARTURES } from "./conductors.js";
import { fleet } from "./fleet.js";
import { blameOf, code, counted, grouped, linkTo, listLink, nodeLink, toneOf } from "./parts.js";
import { subjectOf } from "./tickets.js";

const SLOW_OPERATION_SECS = 3600;
const MAX_LINKS = 4;
/** @type {Tone[]} */
const WORST_FIRST = ["bad", "host", "service", "held", "client"];

/**
 * @typedef {object} Problem
 * @property {Tone} tone `client` is a client's own doing, which needs no operator.
 * @property {Content} title
 * @property {Content} detail
 * @property {string | undefined} [at] When it last happened.
 * @property {Content} [links]
 */

/**
 * @param {Machine[]} nodes
 * @param {Record<string, string>} query Lists them all.
 */
const linksTo = (nodes, query) => [
  nodes.slice(0, MAX_LINKS).map((node) => nodeLink(node.uuid)),
  nodes.length > MAX_LINKS && listLink("nodes", query, "all ", nodes.length),
];

/** @returns {Generator<Problem>} */
function* ofConductors() {
  const links = () => listLink("conductors", {}, "Conductors");
  const { items, total } = fleet.missing;
  for (const { name, reason, left_at } of items) {
    const detail = `${DEPARTURES[reason] ?? ""} Start it again, or acknowledge that it is gone for good.`;
    yield { tone: "bad", title: `Conductor ${name} is gone`, detail, at: left_at, links: links() };
  }
  if (total > items.length) {
    yield {
      tone: "bad",
      title: `${counted(total - items.length, "more conductor")} gone`,
      detail: "",
      links: links(),
    };
  }
  const versions = grouped(fleet.conductors, (conductor) => conductor.version).map(([version]) => version);
  if (versions.length > 1) {
    yield {
      tone: "held",
      title: "Conductors run different releases",
      detail: versions.join(", "),
      links: links(),
    };
  }
}

/** @returns {Generator<Problem>} */
function* ofNodes() {
  const nodes = [...fleet.nodes.values()];
  const unowned = nodes.filter((node) => !node.owner);
  if (unowned.length) {
    const title = `${counted(unowned.length, "node")} without a conductor`;
    const detail = "No live conductor serves their conductor group. Start one.";
    yield { tone: "bad", title, detail, links: linksTo(unowned, { conductor: "" }) };
  }
  const observed = nodes.filter((node) => node.observed);
  if (observed.length) {
    const title = `${counted(observed.length, "node")} only observed`;
    const detail = [
      "They were imported or restored, and take no command until ",
      code("ironlease cutover"),
      ".",
    ];
    yield { tone: "held", title, detail, links: linksTo(observed, { observed: "true" }) };
  }

  // An incident is one problem, with its nodes.
  const incidents = new Map(fleet.incidents.items.map(({ uuid, hint }) => [uuid, hint.code]));
  const causes = grouped(
    nodes.filter(({ problem, incident }) => problem && problem.code !== incidents.get(incident ?? "")),
    (node) => node.problem?.code ?? "",
  );
  for (const [cause, failed] of causes.sort(([, one], [, other]) => other.length - one.length)) {
    const hint = failed
      .flatMap((node) => node.problem ?? [])
      .reduce((one, other) => (one.at > other.at ? one : other));
    const title = [code(cause), ` on ${counted(failed.length, "node")}`];
    yield {
      tone: blameOf(hint),
      title,
      detail: hint.message,
      at: hint.at,
      links: linksTo(failed, { code: cause }),
    };
  }
  const unexplained = nodes.filter((node) => !node.problem && toneOf(node.provision_state) === "bad");
  for (const [state, failed] of grouped(unexplained, (node) => node.provision_state)) {
    const title = `${counted(failed.length, "node")} in ${state}`;
    yield {
      tone: "held",
      title,
      detail: "See each node's history.",
      links: linksTo(failed, { filter: `state=${state}` }),
    };
  }

  const slow = nodes.filter(
    ({ operation_started_at: began }) =>
      began !== null && Date.now() - Date.parse(began) > SLOW_OPERATION_SECS * 1000,
  );
  if (slow.length) {
    const title = `${counted(slow.length, "node")} in one operation for over an hour`;
    const links = linksTo(slow, { busy_for: String(SLOW_OPERATION_SECS) });
    yield { tone: "held", title, detail: "Each node's page shows its step.", links };
  }
}

/** @returns {Generator<Problem>} */
function* ofTickets() {
  const { items, total } = fleet.incidents;
  for (const ticket of items) {
    const links = linkTo("tickets", ticket.uuid, "Its ticket and nodes");
    yield {
      tone: "bad",
      title: `Incident in ${subjectOf(ticket)}`,
      detail: ticket.hint.message,
      at: ticket.opened_at,
      links,
    };
  }
  if (total > items.length) {
    const links = listLink("incidents", {}, "Incidents");
    yield { tone: "bad", title: counted(total - items.length, "more incident"), detail: "", links };
  }
  if (fleet.ticketsForPeople) {
    const title = `${counted(fleet.ticketsForPeople, "ticket")} for a person`;
    const links = listLink("tickets", { needs_person: "true" }, "Tickets");
    yield { tone: "host", title, detail: "Somebody has to look at these machines.", links };
  }
}

/** @returns {Generator<Problem>} */
function* ofTheRest() {
  for (const [noun, failures] of fleet.failures) {
    for (const [blamed, { items, total }] of Object.entries(failures)) {
      if (!total) continue;
      const hint = items[0]?.hint;
      const links = [
        items.map(({ uuid, name }) => linkTo(`${noun}s`, uuid, name)),
        total > items.length && listLink(`${noun}s`, { failed_by: blamed }, "all ", total),
      ];
      const tone = blamed === "client" ? "client" : "held";
      yield { tone, title: counted(total, `failed ${noun}`), detail: hint?.message, at: hint?.at, links };
    }
  }
  if (fleet.paused.total) {
    const { items, total } = fleet.paused;
    const links = [
      items.map(({ uuid, name }) => linkTo("rollouts", uuid, name)),
      total > items.length && listLink("rollouts", { state: "paused" }, "all ", total),
    ];
    yield {
      tone: "held",
      title: counted(total, "paused rollout"),
      detail: "It waits for somebody to resume or cancel it.",
      links,
    };
  }
  if (fleet.deadLetters) {
    const links = listLink("webhooks", {}, "Webhooks");
    yield {
      tone: "held",
      title: counted(fleet.deadLetters, "undelivered event"),
      detail: "A webhook did not take them.",
      links,
    };
  }
}

export const problems = () =>
  [...ofConductors(), ...ofTickets(), ...ofNodes(), ...ofTheRest()].sort(
    (one, other) => WORST_FIRST.indexOf(one.tone) - WORST_FIRST.indexOf(other.tone),
  );
