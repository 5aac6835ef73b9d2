// The console's copy of the fleet: listed once, then kept current by the event stream.

import { Refused, follow, get, list, messageOf, path, some } from "./api.js";
import { login, seesWholeFleet } from "./login.js";

const TYPES = "node.*,hint.*,ticket.*,instance.*,group.*,rollout.*,stack.status,dead_letter.*,member.*";
const TICK_MS = 300;
/** The conductors are polled, which also shows that this one still answers. */
const CONDUCTORS_MS = 2000;
/** How often everything is listed while there is no stream. */
const RELIST_MS = 10_000;
/** And while there is one: no event tells a project that a node has left it, or that some operations have ended. */
const LIVE_RELIST_MS = 60_000;
/** With more nodes to read than this, listing them all is cheaper. */
const MAX_SINGLE_READS = 40;
/** How many of each kind of trouble are named. The rest are counted. */
const NAMED = 4;

export const fleet = {
  /** @type {Map<string, Machine>} */
  nodes: new Map(),
  /** @type {Conductor[]} */
  conductors: [],
  /** @type {Some<Departure>} */
  missing: { items: [], total: 0 },
  /** @type {Some<Ticket>} */
  incidents: { items: [], total: 0 },
  openTickets: 0,
  ticketsForPeople: 0,
  /** By their noun, and then by who is to blame. @type {Map<string, Record<"fleet" | "client", Some<Undertaking>>>} */
  failures: new Map(),
  /** @type {Some<Rollout>} */
  paused: { items: [], total: 0 },
  deadLetters: 0,
  /** When all this was last known to be right. @type {number | null} */
  confirmedAt: null,
  isLive: false,
  /** Why it cannot be read at present. @type {string | null} */
  outage: null,
};

async function readTickets() {
  const [open, forPeople, incidents] = await Promise.all([
    some("tickets", { state: "open" }),
    some("tickets", { state: "open", incident: "false", needs_person: "true" }),
    some("tickets", { state: "open", incident: "true" }, NAMED),
  ]);
  Object.assign(fleet, { openTickets: open.total, ticketsForPeople: forPeople.total, incidents });
}

/** @param {string} noun */
async function readFailures(noun) {
  const read = (/** @type {string} */ blamed) =>
    some(`${noun}s`, { failed_by: blamed, sort_dir: "desc" }, NAMED);
  fleet.failures.set(noun, { fleet: await read("fleet"), client: await read("client") });
}

/** How to list each topic anew. @type {Record<string, () => Promise<unknown>>} */
const LISTS = {
  node: async () => (fleet.nodes = new Map((await list("nodes")).map((node) => [node.uuid, node]))),
  ticket: readTickets,
  ...Object.fromEntries(["instance", "group", "stack"].map((noun) => [noun, () => readFailures(noun)])),
  async rollout() {
    await readFailures("rollout");
    fleet.paused = await some("rollouts", { state: "paused" }, NAMED);
  },
  dead_letter: async () => seesWholeFleet() && (fleet.deadLetters = (await some("dead_letters", {})).total),
};

const staleTopics = new Set(Object.keys(LISTS));
/** @type {Set<string>} */
const staleNodes = new Set();
/** They are applied between reads, so that an older answer never overwrites a newer event. @type {LoggedEvent[]} */
const arrived = [];

const distrustAll = () => Object.keys(LISTS).forEach((topic) => staleTopics.add(topic));
const sleep = (/** @type {number} */ ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @param {LoggedEvent} event */
function apply({ type, at, subject, data }) {
  const [topic = ""] = type.split(".");
  const node = fleet.nodes.get(subject);
  if (type === "node.deleted") {
    fleet.nodes.delete(subject);
  } else if (type === "node.updated" && node) {
    const { name, provision_state, power_state, instance_uuid } = data;
    const isBusy = data.target_provision_state || data.target_power_state;
    Object.assign(node, { name, provision_state, power_state, instance_uuid });
    node.operation_started_at = isBusy ? (node.operation_started_at ?? at) : null;
    // The event has no holds and no problem, and does not say when another conductor group takes the node.
    const isPlain = isBusy && !data.maintenance && !data.last_error && !node.holds.length && !node.problem;
    if (!isPlain) staleNodes.add(subject);
  } else if (topic === "node" || (topic === "hint" && node)) {
    staleNodes.add(subject);
  } else if (topic in LISTS) {
    staleTopics.add(topic);
    // A ticket is its node's problem, and an incident's may be that of any.
    if (topic === "ticket" && data.node) staleNodes.add(data.node);
    else if (topic === "ticket") staleTopics.add("node");
  }
}

/** @param {string} uuid */
async function readNode(uuid) {
  try {
    fleet.nodes.set(uuid, await get(path`/fleet/v1/nodes/${uuid}`));
  } catch (error) {
    if (!(error instanceof Refused && error.status === 404)) throw error;
    fleet.nodes.delete(uuid);
  }
}

async function readConductors() {
  // A login's role can change while it lasts.
  Object.assign(login, await get("/fleet/v1/login"));
  if (!seesWholeFleet()) return;
  const roster = () => JSON.stringify(fleet.conductors.map((one) => [one.name, one.joined_at, one.evicted]));
  const before = roster();
  fleet.conductors = await list("conductors");
  // Any node may have another owner now.
  if (roster() !== before) staleTopics.add("node");
  fleet.missing = await some("departures", { missing: "true", sort_dir: "desc" }, NAMED);
}

/** Returns how long a pause the conductor has earned: a large fleet is not listed back to back. */
async function catchUp() {
  const began = performance.now();
  if (staleNodes.size > MAX_SINGLE_READS) staleTopics.add("node");
  const [topics, uuids] = [[...staleTopics], staleTopics.has("node") ? [] : [...staleNodes]];
  staleTopics.clear();
  staleNodes.clear();
  await Promise.all([...topics.map((topic) => LISTS[topic]?.()), ...uuids.map(readNode)]);
  return topics.length ? Math.min(4 * (performance.now() - began), RELIST_MS) : 0;
}

async function keepFollowing() {
  let stop = new AbortController();
  // A browser has six connections to a host for all of its tabs, so a hidden one gives its stream up.
  document.addEventListener("visibilitychange", () => document.hidden && stop.abort());
  for (; ; await sleep(TICK_MS)) {
    if (document.hidden) continue;
    stop = new AbortController();
    const onOpen = () => {
      fleet.isLive = true;
      distrustAll();
    };
    // Why it ended does not matter: the reads tell of an outage, and go on without a stream.
    await follow(TYPES, stop, onOpen, (event) => arrived.push(event)).catch(() => {});
    const pause = fleet.isLive ? 0 : CONDUCTORS_MS;
    fleet.isLive = false;
    await sleep(pause);
  }
}

/** @param {() => void} onChange */
export async function keepCurrent(onChange) {
  void keepFollowing();
  let [conductorsDue, listedAt, readsDue] = [0, performance.now(), 0];
  for (; ; await sleep(TICK_MS)) {
    if (document.hidden) continue;
    const now = performance.now();
    if (now >= listedAt + (fleet.isLive ? LIVE_RELIST_MS : RELIST_MS)) {
      distrustAll();
      listedAt = now;
    }
    const events = arrived.splice(0);
    events.forEach(apply);
    const [polls, reads] = [now >= conductorsDue, now >= readsDue && staleTopics.size + staleNodes.size > 0];
    try {
      if (polls) await readConductors();
      if (reads) readsDue = (await catchUp()) + performance.now();
      if (reads || (polls && fleet.confirmedAt && !fleet.outage)) {
        Object.assign(fleet, { confirmedAt: Date.now(), outage: null });
      }
      if (polls) conductorsDue = performance.now() + CONDUCTORS_MS;
    } catch (error) {
      fleet.outage = messageOf(error);
      distrustAll();
      conductorsDue = readsDue = performance.now() + CONDUCTORS_MS;
    }
    if (polls || reads || events.length) onChange();
  }
}
