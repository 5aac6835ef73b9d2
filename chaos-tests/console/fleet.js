// The first page, from an empty installation to a large fleet that goes wrong.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  STALLED,
  call,
  deploy,
  emptyUrl,
  follow,
  forAll,
  go,
  heading,
  inspect,
  machine,
  nodeOf,
  open,
  problems,
  range,
  region,
  shows,
  until,
} from "./harness.js";

test("an empty installation says what to do next", async (t) => {
  const page = await open(t, "", { url: emptyUrl });
  await shows(page, `ironlease enroll racks.csv --url ${emptyUrl}`);
  await shows(page.getByRole("banner"), "No login");
  await inspect(page, "empty");
  const commands = {
    Nodes: "ironlease enroll",
    Instances: "ironlease instance create",
    Groups: "ironlease group create",
    Rollouts: "ironlease rollout create",
    Stacks: "openstack stack create",
    Intake: "--to available",
    Catalogue: "ironlease image add",
    Webhooks: "[[webhooks]]",
  };
  for (const [name, command] of Object.entries(commands)) {
    await follow(page.getByRole("navigation"), name);
    await shows(page, command);
  }
  await inspect(page, "webhooks");
  await go(page, "#/");
  await call("POST", "/v1/nodes", { name: "first", driver: "fake-hardware" }, emptyUrl);
  await region(page, "Map").waitFor();
  assert.equal(await page.getByText("No node is enrolled yet").count(), 0);
});

test("10,000 nodes arrive while it is open", async (t) => {
  const page = await open(t);
  await shows(page, "96 nodes · 3 conductors");
  await forAll(range(96, 10_000), (index) =>
    call("POST", "/v1/nodes", { name: `bulk-${index}`, driver: "fake-hardware" }),
  );
  await shows(problems(page), "10,000 nodes");
  await heading(page, "Nothing needs an operator");
  assert.ok((await page.locator("*").count()) < 500, "the document does not grow with the fleet");
  const map = await page.locator("canvas").boundingBox();
  assert.ok(map.y + map.height <= page.viewportSize().height, "the map is on one screen");
});

/** The colour of the first square, with only one kind of node on the map. */
async function colourOf(page, look) {
  await page.getByRole("link", { name: look }).click();
  await page.locator(".legend [aria-current]", { hasText: look }).waitFor();
  return page
    .locator("canvas")
    .evaluate((canvas) => canvas.getContext("2d").getImageData(2, 28, 1, 1).data.join());
}

test("the first screen follows a fleet as it goes wrong, and tells whose fault each failure is", async (t) => {
  const page = await open(t);
  await heading(page, "Nothing needs an operator");
  await deploy(machine(12), "absent.iso");
  await shows(problems(page), "image_not_found on 1 node");
  await heading(page, "Nothing needs an operator");

  const faults = new Map([7, 23, 41, 58, 59].map((index) => [index, ["refuses_login"]]));
  for (const index of range(0, 62).filter((one) => ![12, 30].includes(one)))
    await deploy(machine(index), "good.iso", faults.get(index));
  for (const name of [STALLED, ...range(91, 94).map(machine)])
    await deploy(name, "good.iso", ["stalls_boot"]);
  await deploy(machine(30), "busy.iso");
  await call("PUT", `/v1/nodes/${machine(70)}/maintenance`, { reason: "A new disk" });
  await until("a service's fault", async () => (await nodeOf(machine(30))).problem?.fault === "service");

  await shows(problems(page), "bmc_login_refused on 5 nodes");
  await shows(problems(page), "5 open tickets");
  await heading(page, "2 problems");
  await page.getByRole("link", { name: "active 55" }).waitFor();
  const last = await problems(page).getByRole("listitem").last().boundingBox();
  assert.ok(last.y + last.height <= page.viewportSize().height, "all of it is on one screen");
  await inspect(page, "fleet");

  const colours = [];
  for (const look of [
    "host's fault 5",
    "service's fault 1",
    "client's doing 1",
    "maintenance 1",
    "active 55",
  ]) {
    colours.push(await colourOf(page, look));
  }
  assert.equal(new Set([...colours, "0,0,0,0"]).size, 6, colours.join(" "));
  await page.reload();
  await page.locator(".legend [aria-current]", { hasText: "active" }).waitFor();
  await follow(problems(page), "all 5");
  await shows(page, "1–5 of 5");
});
