// Which page an address means, and the menu that leads to them.

import { segments } from "./address.js";
import { cataloguePage } from "./catalogue.js";
import { conductorsPage } from "./conductors.js";
import { h } from "./dom.js";
import { groupPage, groupsPage } from "./groups.js";
import { hintsPage } from "./hints.js";
import { instancePage, instancesPage } from "./instances.js";
import { inventoryPage } from "./inventory.js";
import { seesWholeFleet } from "./login.js";
import { nodePage } from "./node.js";
import { intakePage, nodesPage } from "./nodes.js";
import { overview } from "./overview.js";
import { page } from "./reading.js";
import { rolloutPage, rolloutsPage } from "./rollouts.js";
import { searchPage } from "./search.js";
import { serialPage } from "./serial.js";
import { stackPage, stacksPage } from "./stacks.js";
import { incidentsPage, ticketPage, ticketsPage } from "./tickets.js";
import { auditPage, webhooksPage } from "./upkeep.js";

/**
 * In the menu's order.
 * @type {{name: string, title: string, all: () => Page, one?: (id: string) => Page, needsWholeFleet?: true}[]}
 */
const SECTIONS = [
  { name: "", title: "Fleet", all: overview },
  { name: "nodes", title: "Nodes", all: nodesPage, one: nodePage },
  { name: "instances", title: "Instances", all: instancesPage, one: instancePage },
  { name: "groups", title: "Groups", all: groupsPage, one: groupPage },
  { name: "rollouts", title: "Rollouts", all: rolloutsPage, one: rolloutPage },
  { name: "stacks", title: "Stacks", all: stacksPage, one: stackPage },
  { name: "tickets", title: "Tickets", all: ticketsPage, one: ticketPage },
  { name: "incidents", title: "Incidents", all: incidentsPage, needsWholeFleet: true },
  { name: "hints", title: "Hints", all: hintsPage },
  { name: "intake", title: "Intake", all: intakePage },
  { name: "inventory", title: "Inventory", all: inventoryPage },
  { name: "catalogue", title: "Catalogue", all: cataloguePage },
  { name: "conductors", title: "Conductors", all: conductorsPage, needsWholeFleet: true },
  { name: "webhooks", title: "Webhooks", all: webhooksPage, needsWholeFleet: true },
  { name: "audit", title: "Audit", all: auditPage, needsWholeFleet: true },
  { name: "search", title: "Search", all: searchPage },
];

const notFound = () => page("No such page", "Choose one from the menu.");

/** @param {string[]} path */
export function pageAt([name = "", id, part]) {
  // In a URL these would name another route.
  if (id === "." || id === "..") return notFound();
  if (name === "nodes" && id && part === "console") return serialPage(id);
  const section = SECTIONS.find((one) => one.name === name);
  const found = part ? undefined : id ? section?.one?.(id) : section?.all();
  return found ?? notFound();
}

export const menu = () =>
  SECTIONS.filter((section) => !section.needsWholeFleet || seesWholeFleet()).map(({ name, title }) =>
    h("a", { href: `#/${name}`, "aria-current": name === segments()[0] && "page" }, title),
  );
