// A node's page: its buttons, its history and its serial console.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  BROKEN,
  HOSTILE,
  RUNNING,
  STALLED,
  call,
  confirm,
  deploy,
  dialog,
  follow,
  go,
  heading,
  inspect,
  machine,
  nodeOf,
  open,
  openAs,
  press,
  problems,
  range,
  region,
  rows,
  serialBmc,
  setFaults,
  shows,
  until,
} from "./harness.js";

test("the keyboard alone finds a node and powers it off, but not by a slip", async (t) => {
  const page = await open(t);
  await shows(page, "10,000 nodes");
  await page.keyboard.press("m");
  const caption = page.locator(".map strong");
  const first = await caption.textContent();
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("ArrowRight");
  const chosen = await caption.textContent();
  assert.notEqual(chosen, first);
  await page.keyboard.press("Enter");
  await heading(page, chosen);

  await page.keyboard.type(`/${RUNNING}\n`);
  await heading(page, RUNNING);
  for (const key of ["Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await shows(dialog(page), "A tenant is deployed on it.");
  await inspect(page, "confirm");
  await page.keyboard.press("Enter");
  await dialog(page).waitFor({ state: "detached" });
  const { operation, power_state } = await nodeOf(RUNNING);
  assert.deepEqual([operation, power_state], [null, "power on"]);

  for (const key of ["Enter", "Tab", "Enter"]) await page.keyboard.press(key);
  await shows(region(page, "History"), "power off requested");
  await shows(page.locator("dl"), /^off$/);
  assert.equal(await page.locator(":focus").textContent(), "Power off", "updates leave the focus alone");
});

test("a power-off is refused if a tenant has arrived since it was asked about", async (t) => {
  const name = machine(68);
  const page = await open(t, `#/nodes/${name}`);
  await press(page, "Power off");
  await deploy(name);
  await until("its tenant", async () => (await nodeOf(name)).provision_state === "active");
  await press(dialog(page), "Power off");
  await shows(dialog(page), "is now active");
  assert.equal((await nodeOf(name)).power_state, "power on");
});

test("a ticket stays open until its machine is mended", async (t) => {
  const page = await open(t, "#/tickets");
  const row = page.getByRole("row", { name: BROKEN });
  await press(row, "Resolve");
  await dialog(page).getByLabel("Note").fill(HOSTILE);
  await press(dialog(page), "Resolve");
  // As a string it would also match the dialog's own words, in any case.
  await shows(dialog(page), /The ticket stays open/);
  await setFaults(BROKEN, []);
  await confirm(page, "Resolve");
  await row.waitFor({ state: "detached" });
  await page.getByLabel("State").selectOption("resolved");
  await row.getByRole("link").first().click();
  for (const entry of ["opened", "check failed", "resolved", HOSTILE])
    await shows(region(page, "History"), entry);
  await inspect(page, "ticket");
  await follow(page, BROKEN);
  for (const entry of ["created", "bmc_login_refused", "maintenance ended"])
    await shows(region(page, "History"), entry);
  await shows(region(page, "Tickets"), "resolved");
});

test("a power-off that failed on an active node is no problem after the repair", async (t) => {
  const [page, name] = [await open(t), machine(1)];
  await shows(problems(page), "bmc_login_refused on 4 nodes");
  await setFaults(name, ["refuses_login"]);
  await call("PUT", `/v1/nodes/${name}/states/power`, { target: "power off" });
  await until("the failure", async () => (await nodeOf(name)).hint);
  await setFaults(name, []);
  await page.reload();
  await shows(problems(page), "bmc_login_refused on 4 nodes");
  await go(page, `#/nodes/${name}`);
  await shows(region(page, "Facts"), "Earlier failure");
  assert.equal(await region(page, "Facts").locator(".badge.host, .badge.bad").count(), 0);
});

test("history says who did what and why, invents no change, and pages back to the start", async (t) => {
  const name = machine(2);
  const page = await openAs(t, "ada", `#/nodes/${name}`);
  const history = region(page, "History");
  await press(page, "Start maintenance");
  await dialog(page).getByLabel("Reason").fill("A loud fan");
  await confirm(page, "Start maintenance");
  await history.getByRole("row", { name: /maintenance.*Reason: A loud fan.*ada/ }).waitFor();
  await history.getByRole("row", { name: /deploy began.*Image: .*good\.iso/ }).waitFor();
  await inspect(page, "node");
  await press(page, "Reboot");
  await confirm(page, "Reboot");
  await history.getByRole("row", { name: /reboot began.*ada/ }).waitFor();
  await until("its end", async () => (await nodeOf(name)).operation === null);

  for (const turn of range(0, 30))
    await call("PATCH", `/v1/nodes/${name}`, [{ op: "add", path: "/extra/turn", value: turn }]);
  await until(
    "a page of edits",
    async () =>
      (await rows(history).allTextContents()).filter((text) => text.includes("edited extra")).length === 25,
  );
  assert.equal(await rows(history).count(), 25, "the oldest event of the page is no change of state");
  await follow(history, "Next");
  await shows(rows(history).last(), "created");
  await page.reload();
  await shows(history, "Page 2");
  await history.getByRole("searchbox").fill("fan");
  await until("one match", async () => (await rows(history).count()) === 1);
  await shows(history, "A loud fan");
});

test("breaking a reservation hands an operation over or fails it, and says so if it is too late", async (t) => {
  const page = await open(t, "#/conductors");
  const row = page.getByRole("row", { name: STALLED });
  await shows(row, "await_boot");
  const { reservation } = await nodeOf(STALLED);
  await press(row, "Break reservation");
  await confirm(page, "Break reservation");
  await until("a successor", async () => ![null, reservation].includes((await nodeOf(STALLED)).reservation));
  await row.getByText((await nodeOf(STALLED)).reservation, { exact: true }).waitFor();
  await press(row, "Break reservation");
  await dialog(page).getByLabel("Fail the operation instead").check();
  await confirm(page, "Break reservation");
  await until("the abort", async () => (await nodeOf(STALLED)).hint?.code === "aborted");

  const late = machine(91);
  await press(page.getByRole("row", { name: late }), "Break reservation");
  await setFaults(late, []);
  await until("its end", async () => (await nodeOf(late)).operation === null);
  await press(dialog(page), "Break reservation");
  await shows(dialog(page), "has already ended, so nothing was changed");
  assert.ok(!(await page.locator("#notice").textContent()).includes(late));
});

test("HTML, a newline and a formula stay text, and a long name fits", async (t) => {
  const node = { driver: "fake-hardware", description: HOSTILE, resource_class: "<b id=planted>=1+1" };
  await assert.rejects(call("POST", "/v1/nodes", { ...node, name: HOSTILE }), /400/);
  const name = "long".repeat(63);
  const { uuid } = await call("POST", "/v1/nodes", { ...node, name });
  const page = await open(t, `#/nodes/${uuid}`);
  await press(page, "Start maintenance");
  await dialog(page).getByLabel("Reason").fill(HOSTILE);
  await confirm(page, "Start maintenance");
  await shows(page.locator("dl"), "operator");
  assert.deepEqual(await page.locator("dl .prose").allTextContents(), [HOSTILE, HOSTILE]);
  await shows(page, node.resource_class);
  await inspect(page, "hostile");
  assert.equal(await page.locator("#planted").count(), 0);
  await go(page, "#/nodes?filter=maintenance%3Dtrue");
  await shows(page, name);
  await inspect(page, "long-name");

  await go(page, `#/nodes/${uuid}`);
  await heading(page, name);
  await call("DELETE", `/v1/nodes/${uuid}`);
  await shows(page.getByRole("alert"), "could not be found");
  assert.equal(await page.getByRole("button", { name: "Power on" }).count(), 0);
  await go(page, `#/nodes/${encodeURIComponent(HOSTILE)}%zz`);
  await shows(page.getByRole("alert"), "HYPERLINK");
  assert.equal(await page.locator("#planted").count(), 0);
});

test("the serial console works behind a login, draws a menu, and tells why it is refused or taken", async (t) => {
  const { uuid } = await call("POST", "/v1/nodes", { name: "wired", driver: "ipmi", driver_info: serialBmc });
  t.after(() => call("DELETE", `/v1/nodes/${uuid}`));
  const page = await openAs(t, "ada", "#/nodes/wired");
  await follow(page, "Serial console");
  await press(page, "Connect");
  await shows(page, "Connected.");
  await page.keyboard.type("t/m1 hello");
  await shows(page.getByRole("log"), "T/M1 HELLO");
  await page.keyboard.press("ArrowUp");
  await shows(page.getByRole("log"), "<b>Boot Manager</b>");
  assert.ok(
    !(await page.getByRole("log").textContent()).includes("HELLO"),
    "the menu has cleared the screen",
  );
  await inspect(page, "serial");

  const reader = await openAs(t, "watcher", "#/nodes/wired/console");
  await press(reader, "Connect");
  await shows(reader, "has the role 'reader'");
  const other = await open(t, "#/nodes/wired/console");
  await press(other, "Connect");
  await shows(page, /Disconnected\. \w/);
});
