// The cluster that the Rust test `in_a_browser` has started, and a browser that may reach nothing else.

import assert from "node:assert/strict";
import { accessSync, constants } from "node:fs";
import { delimiter, join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import axe from "axe-core";
import { chromium } from "playwright-core";

const PATIENCE_MS = 90_000;
const [WIDE, NARROW] = [
  { width: 1280, height: 720 },
  { width: 375, height: 812 },
];
const LOOKS = [
  ["light", "wide", WIDE],
  ["light", "narrow", NARROW],
  ["dark", "narrow", NARROW],
  ["dark", "wide", WIDE],
];

/** The machines that more than one test uses. */
export const [BROKEN, STALLED, RUNNING] = ["sim-0007", "sim-0090", "sim-0000"];
export const HOSTILE = `=HYPERLINK("x")\n<img id="planted" src="x" onerror="alert(1)"><script>alert(2)</script>`;
export const { sim, conductors, tokensFile, emptyUrl, serialBmc } = JSON.parse(process.env.CLUSTER);

function findChromium() {
  const places = process.env.PATH.split(delimiter).map((directory) => join(directory, "chromium"));
  const runs = (file) => {
    try {
      return accessSync(file, constants.X_OK) === undefined;
    } catch {
      return false;
    }
  };
  return process.env.CHROMIUM_BINARY ?? places.find(runs) ?? assert.fail("chromium is not on PATH");
}

export const browser = await chromium.launch({ executablePath: findChromium(), args: ["--disable-gpu"] });

export async function call(method, path, body, base = conductors[0].url) {
  const headers = { "X-OpenStack-Ironic-API-Version": "latest", "Content-Type": "application/json" };
  const response = await fetch(base + path, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${path}: ${response.status} ${text}`);
  return text ? JSON.parse(text) : null;
}

export async function until(what, holds) {
  for (const end = Date.now() + PATIENCE_MS; !(await holds()); await pause(100)) {
    assert.ok(Date.now() < end, `waited in vain for ${what}`);
  }
}

export const machine = (index) => `sim-${String(index).padStart(4, "0")}`;
export const nodeOf = (name) => call("GET", `/fleet/v1/nodes/${name}`);
export const setFaults = (name, faults) => call("PUT", `/sim/machines/${name}/faults`, faults, sim);

export async function deploy(name, image = "good.iso", faults = []) {
  await setFaults(name, faults);
  const patch = [{ op: "add", path: "/instance_info/boot_iso", value: `${sim}/images/${image}` }];
  await call("PATCH", `/v1/nodes/${name}`, patch);
  await call("PUT", `/v1/nodes/${name}/states/provision`, { target: "deploy" });
}

export const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);

/** Does it for each item, 32 at a time. */
export async function forAll(items, act) {
  const left = items.toReversed();
  const work = async () => {
    while (left.length) await act(left.pop());
  };
  await Promise.all(range(0, 32).map(work));
}

export const total = async (list) => (await call("GET", `/fleet/v1/${list}&count=true&limit=1`)).total;

/** The test fails if its page throws, breaks its policy, opens a prompt or asks another host. */
export async function open(t, hash = "", { url = conductors[0].url, beside } = {}) {
  const context = beside?.context() ?? (await browser.newContext({ colorScheme: "dark", viewport: WIDE }));
  const page = await context.newPage();
  const complaints = [];
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => complaints.push(error.stack));
  page.on("dialog", (prompt) => complaints.push(prompt.message()));
  page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && complaints.push(line.text()));
  page.on("request", (request) => request.url().startsWith(`${url}/`) || complaints.push(request.url()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(complaints, []);
  });
  await page.goto(`${url}/ui${hash}`);
  return page;
}

export const shows = (scope, text) => scope.getByText(text).filter({ visible: true }).first().waitFor();
export const problems = (page) => page.locator(".problems");
export const dialog = (page) => page.getByRole("dialog");
export const region = (page, name) => page.getByRole("region", { name, exact: true });
export const rows = (scope) => scope.locator("tbody tr");
export const press = (scope, name) => scope.getByRole("button", { name, exact: true }).first().click();
export const follow = (scope, name) => scope.getByRole("link", { name, exact: true }).first().click();
export const heading = (page, name) => page.getByRole("heading", { name, level: 1, exact: true }).waitFor();
export const go = (page, hash) => page.goto(page.url().replace(/#.*|$/, hash));

export async function confirm(page, verb) {
  await press(dialog(page), verb);
  await dialog(page).waitFor({ state: "detached" });
}

/** At the one conductor that has logins. A user other than ada has a token. */
export async function openAs(t, user, hash = "", beside) {
  const page = await open(t, hash, { url: conductors[2].url, beside });
  if (user === "ada") {
    await dialog(page).getByLabel("User name").fill(user);
    await dialog(page).getByLabel("Password").fill("pässword:1");
  } else await dialog(page).getByLabel("token").fill(`${user}-token`);
  await confirm(page, "Log in");
  await shows(page.getByRole("banner"), user);
  return page;
}

/**
 * Light and dark, wide and narrow: the page is accessible, its contrast included, and nothing sticks out sideways.
 * It keeps the pictures if SCREENSHOTS is set.
 */
export async function inspect(page, name) {
  await page.evaluate(axe.source);
  for (const [colorScheme, width, viewport] of LOOKS) {
    const look = `${name}-${colorScheme}-${width}`;
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize(viewport);
    await page.waitForFunction(
      (scheme) => document.documentElement.style.colorScheme === scheme,
      colorScheme,
    );
    if (process.env.SCREENSHOTS)
      await page.screenshot({ path: join(process.env.SCREENSHOTS, `${look}.png`) });
    assert.ok(
      (await page.evaluate(() => document.documentElement.scrollWidth)) <= viewport.width,
      `${look} is too wide`,
    );
    // It is slow, and these two have each theme and each layout.
    if ((colorScheme === "light") !== (viewport === NARROW)) continue;
    const { violations } = await page.evaluate(() =>
      globalThis.axe.run({ runOnly: ["wcag2a", "wcag2aa"], resultTypes: ["violations"] }),
    );
    const found = violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`));
    assert.deepEqual(found.slice(0, 5), [], look);
  }
}
