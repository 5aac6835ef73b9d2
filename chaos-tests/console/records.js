// Instances, groups, rollouts, stacks, incidents, intake and inventory, and the links between them.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  HOSTILE,
  call,
  confirm,
  deploy,
  follow,
  go,
  heading,
  inspect,
  machine,
  open,
  press,
  problems,
  range,
  region,
  rows,
  setFaults,
  shows,
  sim,
  until,
} from "./harness.js";

const set = (name, path, value) => call("PATCH", `/v1/nodes/${name}`, [{ op: "add", path, value }]);
const reaches = (path, state) =>
  until(`${path} to be ${state}`, async () => (await call("GET", `/fleet/v1/${path}`)).state === state);

test("an instance that failed on two hosts is found by its name and its UUID, and leads to both", async (t) => {
  await call("POST", "/fleet/v1/images", { name: "os", url: `${sim}/images/good.iso` });
  const hosts = [62, 63].map(machine);
  for (const host of hosts) await setFaults(host, ["refuses_login"]);
  const { uuid } = await call("POST", "/fleet/v1/instances", {
    name: "unlucky",
    image: "os",
    candidate_nodes: hosts,
    max_attempts: 2,
  });
  await reaches("instances/unlucky", "error");

  const page = await open(t);
  await shows(problems(page), "1 failed instance");
  for (const text of ["unlucky", uuid]) {
    await page.keyboard.type(`/${text}\n`);
    await heading(page, "unlucky");
  }
  const attempts = page.locator("section", { hasText: "Attempts" }).last();
  for (const host of hosts) await shows(attempts.getByRole("row", { name: host }), "bmc_login_refused");
  await inspect(page, "instance");
  await follow(attempts, "of this node");
  await shows(page, "1–1 of 1");
  await rows(page).getByRole("link").first().click();
  await follow(page, "The instance that failed on it");
  await follow(attempts, hosts[1]);
  await heading(page, hosts[1]);
  await page.keyboard.type(`/${hosts[1]}`);
  await shows(page, "unlucky");
  await inspect(page, "search");
});

test("a group, its members, their nodes and its rollout lead to one another", async (t) => {
  const hosts = range(64, 67).map(machine);
  await call("POST", "/fleet/v1/groups?wait=true", {
    name: "web",
    count: 3,
    image: "os",
    candidate_nodes: hosts,
  });
  for (const host of hosts) await setFaults(host, ["stalls_boot"]);
  await call("POST", "/fleet/v1/rollouts", { name: "spring", group: "web", image: "os" });

  const page = await open(t, "#/groups");
  await shows(page, "1 building");
  await inspect(page, "groups");
  await follow(page, "web");
  await shows(region(page, "Members"), "1–3 of 3");
  await inspect(page, "group");
  await follow(region(page, "Rollouts"), "spring");
  await press(page, "Pause rollout");
  await confirm(page, "Pause rollout");
  await reaches("rollouts/spring", "paused");
  await shows(problems(await open(t)), "1 paused rollout");
  await region(page, "Machines").getByLabel("State").selectOption("pending");
  await shows(region(page, "Machines"), "1–2 of 2");
  await inspect(page, "rollout");
  for (const host of hosts) await setFaults(host, []);
  await press(page, "Resume rollout");
  await confirm(page, "Resume rollout");
  await shows(region(page, "Facts"), "3 done");

  await region(page, "Machines").getByLabel("State").selectOption("done");
  await follow(region(page, "Machines"), hosts[0]);
  await heading(page, hosts[0]);
  await region(page, "Facts").getByRole("link", { name: "web" }).click();
  await follow(page, "Its group");
  await heading(page, "web");
  for (const [list, name] of [
    ["rollouts", "spring"],
    ["instances", "unlucky"],
    ["catalogue", "good.iso"],
    ["audit", "Nothing has leaked"],
  ]) {
    await go(page, `#/${list}`);
    await shows(page, name);
    await inspect(page, list);
  }
});

test("a stack leads to its instances and back, and is a problem if a host has failed it", async (t) => {
  const stack = async (stack_name, index) => {
    await set(machine(index), "/resource_class", stack_name);
    const resources = {
      server: { type: "OS::Nova::Server", properties: { image: "os", flavor: stack_name } },
    };
    const template = { heat_template_version: "wallaby", description: HOSTILE, resources };
    await call("POST", "/heat/v1/shop/stacks", { stack_name, template });
  };
  await setFaults(machine(95), ["refuses_login"]);
  await stack("doomed", 95);
  await stack("till", 94);
  const page = await open(t);
  await shows(problems(page).locator("li.held"), "1 failed stack");
  await follow(problems(page), "doomed");
  await shows(region(page, "Resources"), "CREATE_FAILED");
  await shows(page, HOSTILE);
  await inspect(page, "stack");
  await page.keyboard.type("/till shop\n");
  await follow(region(page, "Resources"), "server");
  await follow(page, "Its stack");
  await heading(page, "till");
});

test("a MAC address leads to its node, and the rest of Ironic's records are listed", async (t) => {
  const node_uuid = (await call("GET", `/v1/nodes/${machine(81)}`)).uuid;
  const mac = (index) => `02:00:00:00:00:${String(index).padStart(2, "0")}`;
  for (const index of range(0, 60)) await call("POST", "/v1/ports", { node_uuid, address: mac(index) });
  const steps = [{ interface: "bios", step: "factory_reset", args: {} }];
  const records = {
    portgroups: { node_uuid, name: "bond0" },
    allocations: { resource_class: "absent", name: "set-aside" },
    chassis: { description: "Blades of row 3" },
    "volume/connectors": { node_uuid, type: "iqn", connector_id: "iqn.2020-01.example:a" },
    "volume/targets": { node_uuid, volume_type: "iscsi", volume_id: "volume-7", boot_index: 0 },
    runbooks: { name: "reset-bios", steps: steps.map((step) => ({ ...step, order: 1 })) },
    deploy_templates: { name: "CUSTOM_RESET", steps: steps.map((step) => ({ ...step, priority: 150 })) },
    inspection_rules: { description: "Says hello", actions: [{ op: "log", args: ["hello"] }] },
  };
  for (const [list, record] of Object.entries(records)) await call("POST", `/v1/${list}`, record);

  const page = await open(t, "#/inventory");
  for (const text of ["bond0", "set-aside", "Blades of row 3", "iqn.2020-01.example:a", "volume-7"])
    await shows(page, text);
  await page.getByLabel("Search ports").fill(mac(57));
  await shows(region(page, "Ports"), "1–1 of 1");
  await inspect(page, "inventory");
  await follow(region(page, "Ports"), machine(81));
  await heading(page, machine(81));
  await follow(region(page, "Ports"), "Next");
  await shows(region(page, "Ports"), mac(57));
  await go(page, "#/catalogue");
  for (const text of ["reset-bios", "CUSTOM_RESET", "bios.factory_reset", "Says hello"])
    await shows(page, text);
});

test("a rack that has lost its switch is one incident, which leads to its nodes and back", async (t) => {
  const rack = range(72, 78).map(machine);
  for (const name of rack) {
    await set(name, "/properties/rack", "r9");
    await setFaults(name, ["dead"]);
  }
  for (const name of rack.slice(0, 3)) await deploy(name, "good.iso", ["dead"]);
  const page = await open(t);
  await shows(problems(page), "Incident in rack r9");
  await shows(problems(page), "10,000 nodes");
  assert.equal(await problems(page).getByText("many_hosts_failing").count(), 0, "it is not counted twice");
  await follow(page.getByRole("navigation"), "Incidents");
  await shows(page, "1–1 of 1");
  await inspect(page, "incidents");
  await rows(page).getByRole("link").first().click();
  await shows(region(page, "Nodes"), "1–3 of 3");
  await inspect(page, "incident");
  await follow(region(page, "Nodes"), rack[0]);
  await follow(page, "It failed together with other nodes");
  await heading(page, "rack r9");
});

test("an intake that has stopped shows its stage and its fault", async (t) => {
  const name = machine(80);
  await call("PUT", `/v1/nodes/${name}/states/provision`, { target: "manage" });
  await setFaults(name, ["refuses_login"]);
  await call("POST", `/fleet/v1/nodes/${name}/intake`, { burn_in_secs: 0 });
  const page = await open(t, "#/intake");
  await page.getByRole("row", { name: /stopped.*bmc_login_refused/ }).waitFor();
  await inspect(page, "intake");
  await follow(page, name);
  await shows(region(page, "Facts"), "stopped");
});
