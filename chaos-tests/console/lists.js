// Lists that are longer than a page, and lists that cannot be read.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  call,
  follow,
  forAll,
  go,
  heading,
  inspect,
  open,
  problems,
  range,
  region,
  rows,
  shows,
  sim,
  total,
  until,
} from "./harness.js";

/** The text of every row, from this page to the last. */
async function toTheEnd(page) {
  const texts = [];
  for (let number = 1; ; number++) {
    await shows(page.locator(".pager"), new RegExp(`^(Page ${number}$|${texts.length + 1}–)`));
    texts.push(...(await rows(page).allTextContents()));
    if (!(await page.getByRole("link", { name: "Next" }).count())) return texts;
    await follow(page, "Next");
  }
}

test("each of 220 tickets can be reached, the longest waiting first, and the address keeps the place", async (t) => {
  for (const index of range(1000, 1220))
    await call("POST", `/fleet/v1/nodes/bulk-${index}/report`, { reason: "It rattles" });
  const page = await open(t, "#/tickets");
  await page.getByRole("searchbox").fill("rattles");
  await shows(page, "1–50 of 220");
  await inspect(page, "tickets");
  const names = (await toTheEnd(page)).map((text) => text.match(/bulk-\d{4}/)[0]);
  assert.deepEqual(
    names,
    range(1000, 1220).map((index) => `bulk-${index}`),
  );
  await page.reload();
  await shows(page, "201–220 of 220");
  assert.equal(await page.getByRole("searchbox").inputValue(), "rattles");
  await follow(page, "Previous");
  await shows(page, "151–200 of 220");
  await page.getByLabel("First").selectOption("newest");
  await shows(rows(page).first(), "bulk-1219");
});

test("205 stacks that their client has failed are counted and are no problem, and each hint is reached", async (t) => {
  const page = await open(t);
  await shows(problems(page), "host_reported on 220 nodes");
  const verdict = await page.getByRole("heading", { level: 1 }).textContent();
  const resources = {
    server: { type: "OS::Nova::Server", properties: { image: `${sim}/images/gone.iso`, flavor: "sim" } },
  };
  const template = { heat_template_version: "wallaby", resources };
  await forAll(range(0, 205), (index) =>
    call("POST", "/heat/v1/lab/stacks", { stack_name: `try-${index}`, template }),
  );
  await shows(problems(page).locator("li.client"), "205 failed stacks");
  await heading(page, verdict);
  await inspect(page, "fleet-in-trouble");
  await follow(problems(page).getByRole("listitem").filter({ hasText: "205 failed stacks" }), "all 205");
  await shows(page, "1–50 of 205");
  await inspect(page, "stacks");

  await go(page, "#/hints?fault=client&search=gone.iso");
  await shows(page, "Page 1");
  await inspect(page, "hints");
  const { hints } = await call("GET", "/fleet/v1/hints?fault=client");
  const wanted = hints.filter(({ message }) => message.includes("gone.iso")).length;
  assert.ok(wanted >= 205);
  assert.equal((await toTheEnd(page)).length, wanted);
});

test("the server searches 10,000 nodes, and a conductor's link lists only its own", async (t) => {
  const page = await open(t, "#/nodes");
  await shows(page, "1–50 of 10,000");
  await inspect(page, "nodes");
  const asked = page.waitForRequest(/nodes\?search=bulk-999&/);
  await page.getByRole("searchbox").fill("bulk-999");
  await asked;
  await shows(page, "1–11 of 11");

  await go(page, "#/conductors");
  await follow(region(page, "Live conductors"), "conductor-1");
  const [own, others] = [
    await total("nodes?conductor=conductor-1"),
    await total("nodes?conductor=conductor-10"),
  ];
  assert.ok(own > 3000 && others > 3000 && own + others < 7000);
  await shows(page, `1–50 of ${own.toLocaleString("en")}`);
  assert.deepEqual(
    new Set(await page.locator("td[data-label=Conductor]").allTextContents()),
    new Set(["conductor-1"]),
  );
});

test("a request that fails is shown as that: not as an empty list, nor as another filter's rows", async (t) => {
  const page = await open(t, "#/hints?fault=host");
  await shows(page, "bmc_login_refused");
  const fail = (route) => route.fulfill({ status: 503, json: { detail: "The store does not answer." } });
  await page.route(/\/fleet\/v1\/(hints|conductors)/, fail);
  await shows(page.locator("main").getByRole("alert"), "The store does not answer. What you see is from");
  await page.getByLabel("Fault").selectOption("client");
  await until("no rows", async () => (await rows(page).count()) === 0);
  await shows(page.locator("main").getByRole("alert"), /The store does not answer\.$/);
  assert.equal(await page.getByText(/Nothing/).count(), 0);

  await go(page, "#/conductors");
  await shows(region(page, "Live conductors"), "This cannot be read.");
  assert.equal(await page.getByText("No conductor holds a lease.").count(), 0);
  await inspect(page, "failure");
  await page.unroute(/\/fleet\/v1\/(hints|conductors)/);
  await shows(region(page, "Live conductors"), "1–3 of 3");

  await go(page, "#/tickets?state=lost");
  await shows(page.locator("main").getByRole("alert"), "state must be open or resolved");
});
