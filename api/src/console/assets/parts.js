// The pieces that pages share.

import { path } from "./api.js";
import { h } from "./dom.js";
import { fleet } from "./fleet.js";

/** @typedef {"bad" | "held" | "busy" | "good" | "free" | "idle"} Tone */

/**
 * Goes by the form of a node's or a stack's state, so that one which a later release adds fits in.
 * @param {string} state
 * @returns {Tone}
 */
export function toneOf(state) {
  if (/fail|error/i.test(state)) return "bad";
  if (/ing$|wait|hold|progress/i.test(state)) return "busy";
  if (/^active$|complete/i.test(state)) return "good";
  return state === "available" ? "free" : "idle";
}

/**
 * @param {Content} text
 * @param {Tone} tone
 */
export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

/** @param {string} state */
export const stateBadge = (state) => badge(state, toneOf(state));

/** @param {Machine} node */
export const labelOf = (node) => node.name ?? node.uuid;

/** @param {string} uuid */
export const nodeHref = (uuid) => path`#/nodes/${uuid}`;

/** @param {Stack} stack */
export const stackLink = ({ project, stack_name, id }) =>
  h("a", { href: path`#/stacks/${project}/${stack_name}/${id}` }, stack_name);

/**
 * @param {string} uuid
 * @param {string | null} [name] For a node that is gone.
 */
export const nodeLink = (uuid, name) =>
  h("a", { href: nodeHref(uuid) }, fleet.nodes.get(uuid)?.name ?? name ?? uuid);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string | number} time */
export function ago(time) {
  const date = new Date(time);
  const minutes = Math.floor((Date.now() - date.getTime()) / 60_000);
  const span =
    minutes < 120
      ? `${minutes} min`
      : minutes < 2880
        ? `${Math.floor(minutes / 60)} h`
        : `${Math.floor(minutes / 1440)} days`;
  return h("time", { title: date.toLocaleString("sv") }, minutes < 1 ? "just now" : `${span} ago`);
}

/** In the browser's time zone, written as ISO 8601 does. */
export const clock = (/** @type {string | number} */ time) =>
  h("time", {}, new Date(time).toLocaleString("sv"));

/** @param {Hint} hint */
export const hintText = (hint) => [
  h("code", {}, hint.code),
  " ",
  badge(
    hint.certainty === "suspected" ? `${hint.fault}, suspected` : hint.fault,
    hint.fault === "client" ? "idle" : "bad",
  ),
  h("div", { class: "prose" }, hint.message),
];

/**
 * @template Row
 * @param {Row[]} rows
 * @param {Record<string, (row: Row) => Content>} columns
 * @param {string} whenEmpty
 */
export function table(rows, columns, whenEmpty, limit = 200) {
  if (!rows.length) return h("p", { class: "empty" }, whenEmpty);
  const head = h(
    "tr",
    {},
    Object.keys(columns).map((name) => h("th", { scope: "col" }, name)),
  );
  const cells = (/** @type {Row} */ row) => Object.values(columns).map((cell) => h("td", {}, cell(row)));
  const body = rows.slice(0, limit).map((row) => h("tr", {}, cells(row)));
  const more =
    rows.length > limit && h("p", { class: "empty" }, "The first ", limit, " of ", rows.length, ".");
  return h("div", { class: "rows" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)), more);
}

/**
 * @param {Content} title
 * @param {Content[]} children
 */
export const panel = (title, ...children) => h("section", { class: "panel" }, h("h2", {}, title), children);

/**
 * @param {string} label
 * @param {Record<string, string>} options The text of each value.
 * @param {(value: string) => void} onChange
 */
export function choice(label, options, onChange, chosen = "") {
  const items = Object.entries(options).map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  return h(
    "label",
    { class: "choice" },
    label,
    h("select", { change: (event) => onChange(event.target.value) }, items),
  );
}

/**
 * @template Item
 * @param {Iterable<Item>} items
 * @param {(item: Item) => string} keyOf
 * @returns {[string, Item[]][]} In the order of the keys.
 */
export const grouped = (items, keyOf) =>
  [...Map.groupBy(items, keyOf)].sort(([one], [other]) => one.localeCompare(other, "en", { numeric: true }));
