// The first page: what is wrong, beside the map of the fleet and a list of its nodes.

import { fill, h } from "./dom.js";
import { fleet } from "./fleet.js";
import { FleetMap } from "./map.js";
import {
  ago,
  badge,
  choice,
  counted,
  grouped,
  labelOf,
  nodeHref,
  nodeLink,
  stateBadge,
  table,
  toneOf,
} from "./parts.js";
import { hasFailed, problems } from "./problems.js";

const MAINTENANCE = "maintenance";

/** @type {Record<string, (node: Machine) => string>} */
const GROUPINGS = { owner: (node) => node.owner ?? "no owner", state: (node) => node.provision_state };

/** It outlives the page, so that going back from a node finds the same view. */
const view = { search: "", state: "", grouping: "owner" };

/** @param {Machine} node */
function isInState(node) {
  return view.state === MAINTENANCE
    ? node.holds.length > 0
    : !view.state || node.provision_state === view.state;
}

function matching() {
  const words = view.search.toLowerCase().split(/\s+/).filter(Boolean);
  const ticketCodes = new Map(fleet.tickets.map((ticket) => [ticket.node, ticket.hint.code]));
  const textOf = (/** @type {Machine} */ node) => {
    const { name, uuid, provision_state, power_state, serial_number, instance_uuid, hint, holds, owner } =
      node;
    const causes = [hint?.code, ticketCodes.get(uuid), ...holds.map((hold) => hold.kind)];
    const facts = [
      name,
      uuid,
      provision_state,
      power_state,
      serial_number,
      instance_uuid,
      owner ?? "no owner",
    ];
    return [...facts, ...causes].join(" ").toLowerCase();
  };
  const hasWords = (/** @type {Machine} */ node) => words.every((word) => textOf(node).includes(word));
  return [...fleet.nodes.values()].filter((node) => isInState(node) && hasWords(node));
}

function problemList() {
  const found = problems();
  const urgent = found.filter((problem) => problem.tone !== "idle").length;
  const verdict = fleet.outage
    ? "Unknown"
    : urgent
      ? counted(urgent, "problem")
      : "Nothing needs an operator";
  const items = found.map(({ tone, title, detail, at, links }) =>
    h(
      "li",
      { class: tone },
      h(
        "h3",
        {},
        h("span", {}, title),
        tone === "idle" ? badge("caller's", "idle") : null,
        at ? ago(at) : null,
      ),
      h("p", { class: "prose" }, detail),
      h("p", { class: "links" }, links),
    ),
  );
  const sizes = [
    counted(fleet.nodes.size, "node"),
    // Not every role may list them.
    fleet.conductors.length > 0 && counted(fleet.conductors.length, "conductor"),
    counted(fleet.tickets.length, "open ticket"),
  ];
  return [
    h("h1", { class: urgent || fleet.outage ? "bad" : "good" }, verdict),
    h("p", { class: "caption" }, sizes.filter(Boolean).join(" · ")),
    h("ul", {}, items),
  ];
}

/** @param {() => void} render */
function legend(render) {
  const nodes = [...fleet.nodes.values()];
  /** @type {Map<string, number>} */
  const counts = new Map(
    grouped(nodes, (node) => node.provision_state).map(([state, some]) => [state, some.length]),
  );
  counts.set(MAINTENANCE, nodes.filter((node) => node.holds.length).length);
  // The chosen state stays when it empties, or its filter could not be turned off.
  if (view.state && !counts.has(view.state)) counts.set(view.state, 0);
  return [...counts].map(([state, count]) => {
    const click = (/** @type {{currentTarget: HTMLElement}} */ { currentTarget }) => {
      view.state = view.state === state ? "" : state;
      currentTarget.ariaPressed = String(view.state === state);
      render();
    };
    const tone = state === MAINTENANCE ? "held" : toneOf(state);
    const attributes = {
      type: "button",
      class: tone,
      "data-key": state,
      "aria-pressed": String(view.state === state),
      click,
    };
    return h("button", attributes, `${state} `, h("strong", {}, count));
  });
}

/** @param {Machine[]} nodes */
function nodeTable(nodes) {
  const rank = (/** @type {Machine} */ node) =>
    hasFailed(node) ? 0 : node.holds.length ? 1 : node.operation_started_at ? 2 : 3;
  const columns = {
    Node: (/** @type {Machine} */ node) => nodeLink(node.uuid),
    State: (/** @type {Machine} */ node) => stateBadge(node.provision_state),
    Power: (/** @type {Machine} */ node) => node.power_state?.replace("power ", ""),
    Owner: (/** @type {Machine} */ node) => node.owner ?? badge("no owner", "bad"),
    Holds: (/** @type {Machine} */ node) => node.holds.map((hold) => badge(hold.kind, "held")),
    "Last failure": (/** @type {Machine} */ node) => node.hint && h("code", {}, node.hint.code),
  };
  const whenEmpty = fleet.nodes.size ? "No node matches." : "No node is enrolled yet.";
  return table(
    nodes.toSorted((one, other) => rank(one) - rank(other)),
    columns,
    whenEmpty,
    100,
  );
}

/**
 * @param {string} [search]
 * @returns {Page}
 */
export function overview(search) {
  if (search) Object.assign(view, { search, state: "" });
  const map = new FleetMap();
  const [trouble, states, rows] = [
    h("section", { class: "panel problems" }),
    h("div", { class: "legend" }),
    h("div"),
  ];
  const finder = h("input", {
    type: "search",
    value: view.search,
    placeholder: "Find by name, UUID, serial, owner or code",
    "aria-label": "Find nodes",
    input() {
      view.search = finder.value;
      render();
    },
    keydown({ key }) {
      const nodes = key === "Enter" ? matching() : [];
      const only = nodes.length === 1 ? nodes[0] : nodes.find((node) => labelOf(node) === view.search.trim());
      if (only) location.hash = nodeHref(only.uuid);
    },
  });
  const regroup = (/** @type {string} */ grouping) => {
    view.grouping = grouping;
    render();
  };
  const tools = h(
    "div",
    { class: "tools" },
    finder,
    choice("Group by", { owner: "owner", state: "state" }, regroup, view.grouping),
  );
  const nodes = h("section", { class: "panel", "aria-label": "Nodes" }, tools, states, map.element, rows);

  function render() {
    if (!fleet.confirmedAt)
      return fill(trouble, h("h1", {}, fleet.outage ? "Unknown" : "Reading the fleet…"));
    const shown = matching();
    fill(trouble, problemList());
    fill(states, legend(render));
    map.draw(grouped(shown, GROUPINGS[view.grouping] ?? labelOf));
    fill(rows, nodeTable(shown));
  }
  return { title: "Fleet", element: h("div", { class: "overview" }, trouble, nodes), render };
}
