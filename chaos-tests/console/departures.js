// A conductor's death.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  call,
  conductors,
  confirm,
  deploy,
  follow,
  go,
  heading,
  inspect,
  machine,
  nodeOf,
  open,
  press,
  problems,
  range,
  region,
  shows,
  until,
} from "./harness.js";

test("a killed conductor is remembered after a reload, and its takeover names both conductors", async (t) => {
  const names = range(0, 62).map(machine);
  const nodes = await Promise.all(names.map(nodeOf));
  const { name } = nodes.find(
    (node) => node.owner === "conductor-2" && node.provision_state === "active" && !node.holds.length,
  );
  await call("PUT", `/v1/nodes/${name}/states/provision`, { target: "undeploy" });
  await until("a free node", async () => (await nodeOf(name)).provision_state === "available");
  await deploy(name, "good.iso", ["stalls_boot"]);
  await until("its boot", async () => (await nodeOf(name)).step === "await_boot");

  const own = await open(t, "", { url: conductors[1].url });
  await shows(own, "3 conductors");
  process.kill(conductors[1].pid, "SIGKILL");
  await shows(own.getByRole("alert"), "This conductor does not answer. What you see is from");
  await heading(own, "Unknown");
  await inspect(own, "offline");
  await until("a successor", async () => ![null, "conductor-2"].includes((await nodeOf(name)).reservation));

  const page = await open(t);
  await shows(problems(page), "Conductor conductor-2 is gone");
  await go(page, `#/nodes/${name}`);
  await shows(
    region(page, "History"),
    `${(await nodeOf(name)).reservation} took over the deploy operation from conductor-2`,
  );
  await follow(page, "Conductors");
  await shows(region(page, "Departures"), "Its lease ended");
  await inspect(page, "conductors");
  await press(page, "Acknowledge");
  await confirm(page, "Acknowledge");
  await page.getByRole("button", { name: "Acknowledge" }).waitFor({ state: "detached" });
  await shows(region(page, "Departures"), "conductor-2");
  await go(page, "#/");
  await page.reload();
  await shows(page, "2 conductors");
  assert.equal(await page.getByText("is gone").count(), 0);
});
