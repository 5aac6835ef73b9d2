// A record's events in words: who did what, and why. Each is told from itself alone.

import { path } from "./api.js";
import { h } from "./dom.js";
import { listing } from "./listing.js";
import { badge, clock, code, conductorLink, hintText, linkTo, nodeLink, prose, stateBadge } from "./parts.js";

/** @param {string} name */
const words = (name) => name.replace(/.*\./, "").replaceAll("_", " ");

/** @param {Content[]} pieces */
const joined = (pieces) => pieces.filter(Boolean).map((piece, index) => [index > 0 && " · ", piece]);

/** How to tell the new value of a summary's field. @type {Record<string, (data: any) => Content>} */
const CHANGES = {
  provision_state: (data) => stateBadge(data.provision_state),
  state: (data) => stateBadge(data.state, data.hint),
  target_power_state: (data) =>
    data.target_power_state && data.operation !== "reboot" && `${data.target_power_state} requested`,
  power_state: (data) => data.power_state ?? "power unknown",
  maintenance: (data) => (data.maintenance ? badge("maintenance", "held") : "maintenance ended"),
  instance_uuid: (data) => (data.instance_uuid ? ["claimed by ", code(data.instance_uuid)] : "released"),
  name: (data) => (data.name ? `renamed to ${data.name}` : "name removed"),
  node: (data) => (data.node ? ["placed on ", nodeLink(data.node)] : "left its node"),
  count: (data) => `count ${data.count}`,
};

/** @param {any} data Of an `updated` event. */
const changesOf = (data) =>
  joined([
    data.stop && `${data.stop} requested`,
    data.operation && data.operation !== "power" && `${words(data.operation)} began`,
    ...Object.entries(CHANGES).map(([field, say]) => data.changed.includes(field) && say(data)),
  ]);

/** @param {any} data */
const reasonsOf = (data) =>
  [
    data.maintenance_reason && `Reason: ${data.maintenance_reason}`,
    data.is_soft && "Its system is asked to shut down.",
    data.image && `Image: ${data.image}`,
    data.steps?.length > 0 && `Steps: ${data.steps.join(", ")}`,
  ].flatMap((text) => prose(text) || []);

/** @param {any} data */
const standing = (data) =>
  joined([stateBadge(data.provision_state ?? data.state, data.hint), data.power_state]);

/** @param {any} data */
function updated(data) {
  // An earlier release did not record what had changed, so this is no change, and the user may not have caused it.
  if (!data.changed) return ["updated; it was then ", standing(data)];
  const [changes, reasons] = [changesOf(data), reasonsOf(data)];
  return [
    changes.length ? changes : "updated",
    reasons,
    data.changed.includes("hint") && h("div", {}, hintText(data.hint)),
  ];
}

/** @param {any} data */
const status = (data) => [
  data.resource && `${data.resource} `,
  stateBadge(data.status, data.hint),
  prose(data.reason),
];

/** @type {Record<string, (data: any) => Content>} */
const TELLERS = {
  "hint.published": (hint) => [
    hint.instance && [linkTo("instances", hint.instance, "an instance"), ": "],
    hintText(hint),
  ],
  "node.edited": ({ fields }) => ["edited ", joined(fields.map(code))],
  "node.taken_over": ({ operation, from, to }) =>
    from && from === to
      ? [conductorLink(to), ` resumed the ${words(operation)} operation`]
      : [
          conductorLink(to) ?? "another conductor",
          ` took over the ${words(operation)} operation`,
          from && ` from ${from}`,
        ],
  "node.handed_on": ({ from, to }) => `${from} could not reach it, and ${to ?? "another conductor"} could`,
  "node.reservation_broken": ({ holder, abort }) =>
    `the reservation of ${holder ?? "nobody"} was broken${abort ? ", and the operation aborted" : ""}`,
  "node.remedied": (data) => ["a remedy mended ", code(data.code)],
  "node.power_changed": (data) => `${data.power_state}, which its instance's service is told`,
  "node.console_opened": () => "serial console opened",
  "node.rules_applied": ({ log }) => ["inspection rules applied", prose(log.join("\n"))],
  "rollout.machine": (data) => [
    nodeLink(data.node),
    " ",
    stateBadge(data.state, data.hint),
    prose(data.reason ?? data.hint?.message),
  ],
  "stack.status": status,
  "stack.resource_status": status,
};

/** @param {LoggedEvent} event */
function tell({ type, data }) {
  if (type.startsWith("ticket.")) return [words(type), prose(data.history.at(-1)?.note)];
  if (type.endsWith(".created")) return ["created · ", standing(data)];
  return (type.endsWith(".updated") ? updated : TELLERS[type])?.(data) ?? words(type);
}

/** An edit leaves an update beside it, which has nothing to add. @param {LoggedEvent[]} events */
function withoutEchoes(events) {
  const isBlank = (/** @type {LoggedEvent} */ { data }) =>
    data.changed && !changesOf(data).length && !reasonsOf(data).length && !data.changed.includes("hint");
  return events.filter(
    (event) => !isBlank(event) || !events.some((other) => other.at === event.at && !isBlank(other)),
  );
}

/**
 * @param {string} plural
 * @param {string} id
 */
export const historyOf = (plural, id) =>
  listing({
    title: "History",
    url: path`/fleet/v1/${plural}/${id}/events`,
    isLog: true,
    sift: withoutEchoes,
    /** @type {Columns<LoggedEvent>} */
    columns: { When: ({ at }) => clock(at), What: tell, By: ({ by }) => by },
    empty: "The log keeps no event of it.",
  });
