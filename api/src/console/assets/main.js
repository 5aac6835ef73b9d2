// The frame around the pages: addresses, keys, the theme, and whether what is shown is current.

import { messageOf, offerLogout } from "./api.js";
import { ask } from "./dialog.js";
import { fill, find, h } from "./dom.js";
import { fleet, keepCurrent } from "./fleet.js";
import { conductorsPage, hintsPage, stackPage, stacksPage, ticketsPage } from "./lists.js";
import { nodePage } from "./node.js";
import { overview } from "./overview.js";
import { badge, clock } from "./parts.js";

const RELOAD_MS = 2000;
const THEME = "ironlease.theme";

/** @type {Map<string, (...segments: string[]) => Page>} */
const PAGES = new Map([
  ["search", overview],
  ["nodes", (id = "") => nodePage(id)],
  ["conductors", conductorsPage],
  ["tickets", ticketsPage],
  ["hints", hintsPage],
  ["stacks", (...stack) => (stack.length ? stackPage(...stack) : stacksPage())],
]);

const KEYS = {
  "1 to 5": "Go to a page",
  "/": "Find nodes; Enter opens the only match",
  m: "Go to the map; the arrow keys choose a node, and Enter opens it",
  t: "Change between dark and light",
  Esc: "Leave a field, or cancel a question",
  "?": "Show this list",
};

const links = [...document.querySelectorAll("nav a")].filter((link) => link instanceof HTMLAnchorElement);
const pageError = h("p", { class: "error", role: "alert" });
let page = overview();
let reloadTimer = 0;
/** Counts the loads, so that only the latest is followed by another. */
let loads = 0;

function render() {
  const { outage, confirmedAt, isLive } = fleet;
  fill(
    find("#connection"),
    outage ? badge("offline", "bad") : isLive ? badge("live", "good") : badge("polling", "idle"),
  );
  fill(find("#outage"), outage, confirmedAt && outage && [" What you see is from ", clock(confirmedAt), "."]);
  find("#outage").hidden = !outage;
  page.render();
  document.title = `${page.title} · Ironlease`;
}

async function load() {
  clearTimeout(reloadTimer);
  const [number, began] = [++loads, performance.now()];
  const error = document.hidden ? null : await page.load?.().catch(messageOf);
  if (number !== loads) return;
  fill(pageError, !fleet.outage && (error ?? null));
  render();
  // A page that is slow to read is read less often.
  if (page.load)
    reloadTimer = setTimeout(load, RELOAD_MS + 4 * Math.min(performance.now() - began, RELOAD_MS));
}

/** @param {string} segment */
function decoded(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

function navigate() {
  const [name = "", ...segments] = location.hash.split("/").slice(1).map(decoded);
  page = PAGES.get(name)?.(...segments) ?? overview();
  const current = links.find((link) => link.hash === `#/${name}`) ?? links[0];
  links.forEach((link) => (link.ariaCurrent = link === current ? "page" : null));
  fill(pageError);
  find("main").replaceChildren(pageError, page.element);
  find("main").focus({ preventScroll: true });
  scrollTo(0, 0);
  render();
  void load();
}

/** @param {string} hash */
function go(hash) {
  if (location.hash !== hash) history.pushState(null, "", hash);
  navigate();
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const theme = () => localStorage.getItem(THEME) ?? (systemIsDark.matches ? "dark" : "light");

function showTheme() {
  document.documentElement.style.colorScheme = theme();
  fill(find("#theme"), theme() === "dark" ? "Light" : "Dark");
  render();
}

function changeTheme() {
  localStorage.setItem(THEME, theme() === "dark" ? "light" : "dark");
  showTheme();
}

function showKeys() {
  const rows = Object.entries(KEYS).map(([key, effect]) => [
    h("dt", {}, h("kbd", {}, key)),
    h("dd", {}, effect),
  ]);
  void ask({ title: "Keys", body: h("dl", {}, rows) });
}

/** @param {string} selector Of something on the first page. */
function focusOn(selector) {
  if (!document.querySelector(selector)) go("#/");
  find(selector).focus();
}

/** @type {Map<string, () => void>} */
const SHORTCUTS = new Map([
  ["/", () => focusOn("input[type=search]")],
  ["m", () => focusOn("canvas")],
  ["t", changeTheme],
  ["?", showKeys],
]);
links.forEach((link, index) => SHORTCUTS.set(String(index + 1), () => go(link.hash)));

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target instanceof HTMLElement && event.target.matches("input, select")) {
    if (event.key === "Escape") find("main").focus({ preventScroll: true });
  } else if (SHORTCUTS.has(event.key)) {
    event.preventDefault();
    SHORTCUTS.get(event.key)?.();
  }
});
addEventListener("hashchange", navigate);
addEventListener("changed", load);
addEventListener("resize", render);
systemIsDark.addEventListener("change", showTheme);
find("#theme").onclick = changeTheme;
find("#keys").onclick = showKeys;

offerLogout();
navigate();
showTheme();
void keepCurrent(render);
