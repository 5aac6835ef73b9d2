// The console's copy of the fleet: listed once, then kept current by the event stream.

import { Refused, follow, get, ifAllowed, list, messageOf, path } from "./api.js";

const TYPES = "node.*,ticket.*,stack.status,dead_letter.*,member.*";
const TICK_MS = 300;
/** The end of a lease leaves no event, so conductors are polled. */
const CONDUCTORS_MS = 2000;
/** How often everything is listed while there is no stream. */
const RELIST_MS = 10_000;
/** With more nodes to read than this, listing them all is cheaper. */
const MAX_SINGLE_READS = 40;
const REMEMBER_GONE_MS = 15 * 60_000;

export const fleet = {
  /** @type {Map<string, Machine>} */
  nodes: new Map(),
  /** @type {Conductor[]} */
  conductors: [],
  /** When each conductor that this page has seen was first missed. @type {Map<string, number>} */
  gone: new Map(),
  /** The open ones. @type {Ticket[]} */
  tickets: [],
  /** @type {Stack[]} */
  failedStacks: [],
  /** @type {{dead_letters: number}[]} */
  webhooks: [],
  /** When all this was last known to be right. @type {number | null} */
  confirmedAt: null,
  isLive: false,
  /** Why it cannot be read at present. @type {string | null} */
  outage: null,
};

/** Heat's routes name a project even when they list those of all. */
export const STACKS = "/heat/v1/default/stacks?global_tenant=true";

/** How to list each topic anew. @type {Record<string, () => Promise<unknown>>} */
const LISTS = {
  node: async () => (fleet.nodes = new Map((await list("nodes")).map((node) => [node.uuid, node]))),
  ticket: async () => (fleet.tickets = await ifAllowed(list("tickets", "?state=open"))),
  stack: async () =>
    (fleet.failedStacks = await ifAllowed(
      get(`${STACKS}&status=FAILED&limit=100`).then((page) => page.stacks),
    )),
  dead_letter: async () => (fleet.webhooks = await ifAllowed(list("webhooks"))),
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
    // The event has no holds and no hint, and does not say when another conductor group takes the node.
    const isPlain = isBusy && !data.maintenance && !data.last_error && !node.holds.length && !node.hint;
    if (!isPlain) staleNodes.add(subject);
  } else if (topic === "node") {
    staleNodes.add(subject);
  } else if (topic in LISTS) {
    staleTopics.add(topic);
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
  const roster = () => JSON.stringify(fleet.conductors.map((one) => [one.name, one.joined_at, one.evicted]));
  const [before, known] = [roster(), fleet.conductors];
  fleet.conductors = await ifAllowed(list("conductors"));
  known.forEach(({ name }) => fleet.gone.set(name, Date.now()));
  for (const [name, since] of fleet.gone) {
    const isThere = fleet.conductors.some((conductor) => conductor.name === name);
    if (isThere || Date.now() - since > REMEMBER_GONE_MS) fleet.gone.delete(name);
  }
  // Any node may have another owner now.
  if (roster() !== before) staleTopics.add("node");
}

/** Returns how long a pause the conductor has earned: a large fleet is not listed back to back. */
async function catchUp() {
  const began = performance.now();
  if (staleNodes.size > MAX_SINGLE_READS) staleTopics.add("node");
  const [topics, uuids] = [[...staleTopics], staleTopics.has("node") ? [] : [...staleNodes]];
  staleTopics.clear();
  staleNodes.clear();
  await Promise.all([...topics.map((topic) => LISTS[topic]?.()), ...uuids.map(readNode)]);
  return topics.includes("node") ? Math.min(4 * (performance.now() - began), RELIST_MS) : 0;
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
  let [conductorsDue, relistDue, readsDue] = [0, performance.now() + RELIST_MS, 0];
  for (; ; await sleep(TICK_MS)) {
    if (document.hidden) continue;
    const now = performance.now();
    if (!fleet.isLive && now >= relistDue) {
      distrustAll();
      relistDue = now + RELIST_MS;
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
