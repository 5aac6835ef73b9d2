// The frame around the pages: addresses, keys, the theme, and whether what is shown is current.

import { currentPath, segments } from "./address.js";
import { authorization, logOutEverywhere } from "./credentials.js";
import { ask } from "./dialog.js";
import { fill, find, h } from "./dom.js";
import { fleet, keepCurrent } from "./fleet.js";
import { login } from "./login.js";
import { menu, pageAt } from "./pages.js";
import { badge, clock } from "./parts.js";

const RELOAD_MS = 2000;
/** A search waits this long for the next key. */
const TYPING_MS = 250;
const THEME = "ironlease.theme";

const KEYS = {
  "1 to 9": "Go to a page",
  "/": "Search; Enter opens the only match",
  m: "Go to the map; the arrow keys choose a node, and Enter opens it",
  t: "Change between dark and light",
  Esc: "Leave a field, or cancel a question",
  "?": "Show this list",
};

/** @type {Page | undefined} */
let page;
let pagePath = "";
let reloadTimer = 0;
/** Counts the loads, so that only the latest is followed by another. */
let loads = 0;

function render() {
  const { outage, confirmedAt, isLive } = fleet;
  const isKnown = login.project !== "";
  fill(
    find("#connection"),
    outage ? badge("offline", "bad") : isLive ? badge("live", "good") : badge("polling", "idle"),
  );
  fill(find("#outage"), outage, confirmedAt && outage && [" What you see is from ", clock(confirmedAt), "."]);
  find("#outage").hidden = !outage;
  const role = login.project ? `${login.role} of ${login.project}` : login.role;
  fill(
    find("#who"),
    isKnown && (login.user ? [h("strong", {}, login.user), ` · ${role}`] : "No login needed"),
  );
  find("#logout").hidden = !authorization();
  fill(find("nav"), menu());
  page?.render();
  document.title = page?.title ? `${page.title} · Ironlease` : "Ironlease";
}

async function load() {
  clearTimeout(reloadTimer);
  const [number, began] = [++loads, performance.now()];
  if (!document.hidden) await page?.load?.();
  if (number !== loads) return;
  render();
  // A page that is slow to read is read less often.
  if (page?.load)
    reloadTimer = setTimeout(load, RELOAD_MS + 4 * Math.min(performance.now() - began, RELOAD_MS));
}

function loadSoon() {
  render();
  clearTimeout(reloadTimer);
  loads++;
  reloadTimer = setTimeout(load, TYPING_MS);
}

function navigate() {
  if (currentPath() !== pagePath) {
    page?.close?.();
    [page, pagePath] = [pageAt(segments()), currentPath()];
    find("main").replaceChildren(page.element);
    find("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  render();
  void load();
}

/** @param {string} hash */
function go(hash) {
  if (currentPath() !== hash) history.pushState(null, "", hash);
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

/**
 * @param {string} hash
 * @param {string} selector Of something on that page.
 */
function focusOn(hash, selector) {
  go(hash);
  find(selector).focus();
}

/** @type {Map<string, () => void>} */
const SHORTCUTS = new Map([
  ["/", () => focusOn("#/search", "input[type=search]")],
  ["m", () => focusOn("#/", "canvas")],
  ["t", changeTheme],
  ["?", showKeys],
]);
for (let place = 1; place <= 9; place++) {
  SHORTCUTS.set(String(place), () => go(menu()[place - 1]?.hash ?? "#/"));
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target instanceof HTMLTextAreaElement) return;
  if (event.target instanceof HTMLElement && event.target.matches("input, select")) {
    if (event.key === "Escape") find("main").focus({ preventScroll: true });
  } else if (SHORTCUTS.has(event.key)) {
    event.preventDefault();
    SHORTCUTS.get(event.key)?.();
  }
});
addEventListener("hashchange", navigate);
addEventListener("changed", load);
addEventListener("refined", loadSoon);
addEventListener("resize", render);
systemIsDark.addEventListener("change", showTheme);
find("#theme").onclick = changeTheme;
find("#keys").onclick = showKeys;
find("#logout").onclick = logOutEverywhere;

navigate();
showTheme();
void keepCurrent(render);
