// The first page: what is wrong, beside the map of the fleet.

import { changed, parameters, refine } from "./address.js";
import { fill, h } from "./dom.js";
import { fleet } from "./fleet.js";
import { isAdmin, login, seesWholeFleet } from "./login.js";
import { FleetMap, lookOf } from "./map.js";
import { ago, badge, choice, code, counted, grouped, listLink } from "./parts.js";
import { problems } from "./problems.js";

/** @type {Record<string, (node: Machine) => string>} */
const GROUPINGS = {
  conductor: (node) => node.owner ?? "no conductor",
  state: (node) => node.provision_state,
  class: (node) => node.resource_class ?? "no class",
  project: (node) => node.lessee ?? node.project ?? "no project",
};

const FAULTS = ["host", "service", "client"];

function problemList() {
  const found = problems();
  const urgent = found.filter((problem) => problem.tone !== "client").length;
  const verdict = fleet.outage
    ? "Unknown"
    : urgent
      ? counted(urgent, "problem")
      : "Nothing needs an operator";
  const items = found.map(({ tone, title, detail, at, links }) =>
    h(
      "li",
      { class: tone },
      h("h2", {}, h("span", {}, title), FAULTS.includes(tone) && badge(tone, tone), at && ago(at)),
      h("p", { class: "prose" }, detail),
      h("p", { class: "links" }, links),
    ),
  );
  const sizes = [
    counted(fleet.nodes.size, "node"),
    seesWholeFleet() && counted(fleet.conductors.length, "conductor"),
    counted(fleet.openTickets, "open ticket"),
  ];
  return [
    h("h1", { class: urgent || fleet.outage ? "bad" : "good" }, verdict),
    h("p", { class: "caption" }, sizes.filter(Boolean).join(" · ")),
    h("ul", {}, items),
  ];
}

/** @param {string | null} shown */
function legend(shown) {
  const looks = grouped([...fleet.nodes.values()].map(lookOf), (look) => look.name);
  const entries = looks.map(([name, alike]) => {
    const isShown = name === shown;
    const attributes = { class: alike[0]?.tone ?? "", href: changed({ show: isShown ? null : name }) };
    return h(
      "a",
      { ...attributes, "aria-current": isShown && "true" },
      `${name} `,
      h("strong", {}, alike.length),
    );
  });
  return [entries, shown && h("a", { class: "all", href: changed({ show: null }) }, "Show all")];
}

function firstSteps() {
  if (!isAdmin()) {
    const whose = login.project ? `The project ${login.project} has no node yet` : "No node is enrolled yet";
    const how = login.project && [
      "An admin gives it one with ",
      code(`baremetal node set NODE --owner ${login.project}`),
      ".",
    ];
    return [h("h2", {}, whose), h("p", {}, how || "An admin enrols machines.")];
  }
  /** @type {(text: Content, ...commands: string[]) => Content} */
  const step = (text, ...commands) =>
    h("li", {}, text, commands.length > 0 && h("pre", { tabindex: "0" }, commands.join("\n")));
  const url =
    location.port === "6385" && /^(localhost|127\.0\.0\.1)$/.test(location.hostname)
      ? ""
      : ` --url ${location.origin}`;
  return [
    h("h2", {}, "No node is enrolled yet"),
    h(
      "ol",
      { class: "steps" },
      step("See what a machine's BMC can do.", "ironlease bmc check HOST"),
      step(
        "List your machines in a file, such as racks.csv.",
        "name,bmc_address,username,password",
        "n1,192.0.2.11,root,change-me",
      ),
      step("Enrol them. They appear here at once.", `ironlease enroll racks.csv${url}`),
    ),
    h("p", {}, "To take over from a running Ironic, use ", code("ironlease import ironic URL"), "."),
    h(
      "p",
      {},
      "Without hardware, ",
      code("ironlease sim"),
      " runs simulated machines. The manual's guide to a first machine shows each step.",
    ),
  ];
}

/** @returns {Page} */
export function overview() {
  const map = new FleetMap();
  const trouble = h("section", { class: "panel problems" });
  const [looks, start] = [
    h("div", { class: "legend" }),
    h("section", { class: "panel stacked", hidden: true }),
  ];
  const options = Object.fromEntries(Object.keys(GROUPINGS).map((name) => [name, name]));
  const grouping = choice("Group by", options, (by) => refine({ by }));
  const tools = h("div", { class: "tools" }, grouping.element, listLink("nodes", {}, "List the nodes"));
  const nodes = h(
    "section",
    { class: "panel", "aria-label": "Map", hidden: true },
    tools,
    looks,
    map.element,
  );

  function render() {
    if (!fleet.confirmedAt)
      return fill(trouble, h("h1", {}, fleet.outage ? "Unknown" : "Reading the fleet…"));
    const [shown, asked] = [parameters().get("show"), parameters().get("by") ?? ""];
    const [by, groupOf] = Object.entries(GROUPINGS).find(([name]) => name === asked) ?? [
      "conductor",
      GROUPINGS.conductor,
    ];
    [nodes.hidden, start.hidden] = [!fleet.nodes.size, fleet.nodes.size > 0];
    fill(trouble, problemList());
    fill(start, !start.hidden && firstSteps());
    fill(looks, legend(shown));
    grouping.show(by);
    const drawn = [...fleet.nodes.values()].filter((node) => !shown || lookOf(node).name === shown);
    if (groupOf && !nodes.hidden) map.draw(grouped(drawn, groupOf));
  }
  return { title: "Fleet", element: h("div", { class: "overview" }, trouble, nodes, start), render };
}
