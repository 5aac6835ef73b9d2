// What each role sees and is offered, and the end of a login.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import {
  RUNNING,
  call,
  conductors,
  confirm,
  dialog,
  follow,
  go,
  heading,
  inspect,
  machine,
  open,
  openAs,
  press,
  region,
  rows,
  shows,
  tokensFile,
  until,
} from "./harness.js";

const buttons = (page) => page.locator("main").getByRole("button").allTextContents();

test("a 401 leads to a login, which the event stream carries too", async (t) => {
  const page = await open(t, "", { url: conductors[2].url });
  await dialog(page).getByLabel("User name").fill("ada");
  await inspect(page, "login");
  await dialog(page).getByLabel("Password").fill("wrong");
  await press(dialog(page), "Log in");
  await shows(dialog(page), "is wrong");
  await dialog(page).getByLabel("Password").fill("pässword:1");
  await confirm(page, "Log in");
  await page.getByRole("status").getByText("live").waitFor();
  await shows(page.getByRole("banner"), "ada · admin");
  await shows(page, "10,000 nodes");
});

test("a reader is offered no button", async (t) => {
  const page = await openAs(t, "watcher", `#/nodes/${machine(92)}`);
  await shows(page.getByRole("banner"), "watcher · reader");
  for (const [hash, text] of [
    [`#/nodes/${machine(92)}`, "await_boot"],
    ["#/tickets", "bmc_login_refused"],
    ["#/conductors", "await_boot"],
  ]) {
    await go(page, hash);
    await shows(page, text);
    assert.deepEqual(await buttons(page), [], hash);
  }
});

test("a member has its project's records, and no page of its menu fails", async (t) => {
  const page = await openAs(t, "shopper");
  await shows(page.getByRole("banner"), "shopper · member of shop");
  await call("PATCH", `/v1/nodes/${RUNNING}`, [{ op: "add", path: "/owner", value: "shop" }]);
  const menu = await page.getByRole("navigation").getByRole("link").allTextContents();
  assert.ok(menu.includes("Stacks") && !menu.includes("Conductors"));
  for (const name of menu.slice(1)) {
    await follow(page.getByRole("navigation"), name);
    await heading(page, name);
    await until(
      "its lists",
      async () => !(await page.getByText("Reading…").filter({ visible: true }).count()),
    );
    assert.equal(await page.getByRole("alert").count(), 0, name);
  }
  await go(page, "#/stacks");
  await shows(page, "1–2 of 2");
  assert.deepEqual(await rows(page).getByRole("link").allTextContents(), ["till", "doomed"]);
  await inspect(page, "member");
  await follow(page, "till");
  await shows(region(page, "History"), "CREATE_COMPLETE");
  await call("POST", "/heat/v1/shop/stacks/till/snapshots", { name: "before-the-sale" });
  await shows(region(page, "Snapshots"), "before-the-sale");
  await inspect(page, "snapshots");
  await go(page, `#/nodes/${RUNNING}`);
  await heading(page, RUNNING);
  assert.deepEqual(await buttons(page), ["Power on", "Power off", "Reboot"]);
  await go(page, "#/conductors");
  await shows(region(page, "Live conductors"), "has the role 'member shop'");
  assert.equal(await page.getByText("No conductor holds a lease.").count(), 0);
});

test("logging out ends the other tabs too, and one that was away", async (t) => {
  const first = await openAs(t, "ada", `#/nodes/${RUNNING}`);
  const [second, away] = [
    await openAs(t, "watcher", `#/nodes/${RUNNING}`, first),
    await openAs(t, "ada", `#/nodes/${RUNNING}`, first),
  ];
  await heading(second, RUNNING);
  await away.goto(`${conductors[2].url}/healthz`);
  await press(first, "Log out");
  await away.goBack({ waitUntil: "commit" });
  for (const page of [first, second, away]) {
    await dialog(page).getByLabel("token").waitFor();
    assert.ok(!(await page.content()).includes(RUNNING));
    assert.equal(await page.evaluate(() => sessionStorage.getItem("ironlease.authorization")), null);
  }
});

test("a login after a 401 gets nothing of the login before it", async (t) => {
  const { url } = conductors[2];
  const others = readFileSync(tokensFile, "utf8");
  const allow = async (name, grant) => {
    const digest = createHash("sha256").update(`${name}-token`).digest("hex");
    writeFileSync(tokensFile, `${others}\n${name} sha256:${digest} ${grant}\n`);
    const headers = { Authorization: `Bearer ${name}-token` };
    await until("a token", async () => (await fetch(`${url}/fleet/v1/login`, { headers })).ok);
  };
  await allow("leaver", "admin");
  const page = await openAs(t, "leaver", `#/nodes/${RUNNING}`);
  await page.getByRole("button", { name: "Power on" }).waitFor();

  await allow("stranger", "member elsewhere");
  await dialog(page).getByLabel("token").fill("stranger-token");
  assert.ok(!(await page.content()).includes(RUNNING), "the page behind the login is empty");
  await confirm(page, "Log in");
  await shows(page, "The project elsewhere has no node yet");
  assert.ok(!(await page.content()).includes(RUNNING) && !page.url().includes(RUNNING));
});
