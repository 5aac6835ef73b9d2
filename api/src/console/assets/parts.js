// The pieces that pages share.

import { withQuery } from "./address.js";
import { path } from "./api.js";
import { h } from "./dom.js";
import { fleet } from "./fleet.js";
import { seesWholeFleet } from "./login.js";

/**
 * Goes by the form of a state, so that one which a later release adds fits in.
 * @param {string} state
 * @returns {Tone}
 */
export function toneOf(state) {
  if (/fail|error/i.test(state)) return "bad";
  if (state === "pending") return "idle";
  if (/ing$|wait|hold|progress/i.test(state)) return "busy";
  if (/^active$|complete|done|resolved/i.test(state)) return "good";
  if (/paused|open/.test(state)) return "held";
  return state === "available" ? "free" : "idle";
}

/**
 * Whose fault it is. An abort is somebody's own doing, as a bad request is.
 * @param {Hint} hint
 */
export const blameOf = (hint) => (hint.code === "aborted" ? "client" : hint.fault);

/**
 * @param {Content} text
 * @param {Tone} tone
 */
export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

/**
 * @param {string} state
 * @param {Hint | null} [hint] Gives a failed state the colour of its fault.
 */
export const stateBadge = (state, hint) =>
  badge(state, hint && toneOf(state) === "bad" ? blameOf(hint) : toneOf(state));

/** @param {Record<string, number>} counts By state. */
export const countBadges = (counts) =>
  Object.entries(counts).map(
    ([state, count]) => count > 0 && [badge([count, ` ${state}`], toneOf(state)), " "],
  );

/** @param {Machine} node */
export const labelOf = (node) => node.name ?? node.uuid;

/**
 * @param {string} plural
 * @param {string} uuid
 */
export const hrefOf = (plural, uuid) => path`#/${plural}/${uuid}`;

/**
 * @param {string} plural
 * @param {string | null} uuid
 * @param {Content} [text] By default the start of its UUID.
 */
export const linkTo = (plural, uuid, text) =>
  uuid && h("a", { href: hrefOf(plural, uuid) }, text ?? uuid.slice(0, 8));

/**
 * @param {string} plural
 * @param {Record<string, string>} query
 * @param {Content[]} text
 */
export const listLink = (plural, query, ...text) => h("a", { href: withQuery(`#/${plural}`, query) }, text);

/**
 * @param {string | null} uuid
 * @param {string | null} [name] For a node that is gone.
 */
export const nodeLink = (uuid, name) =>
  uuid && linkTo("nodes", uuid, fleet.nodes.get(uuid)?.name ?? name ?? uuid);

/** @param {string | null} name */
export const conductorLink = (name) =>
  name && (seesWholeFleet() ? listLink("nodes", { conductor: name }, name) : name);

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

/** @param {Content} text */
export const prose = (text) => text && h("div", { class: "prose" }, text);

/** @param {Content} text */
export const code = (text) => text && h("code", {}, text);

/** @param {Hint | null} hint */
export const hintLabel = (hint) =>
  hint && [
    code(hint.code),
    " ",
    badge(
      hint.code === "aborted"
        ? "on request"
        : `${hint.fault}${hint.certainty === "suspected" ? ", suspected" : ""}`,
      blameOf(hint),
    ),
  ];

/** @param {Hint | null} hint */
export const hintText = (hint) => hint && [hintLabel(hint), prose(hint.message)];

/**
 * What an empty list says.
 * @param {string} text
 * @param {string} command That makes the first item.
 */
export const noneYet = (text, command) => [`${text} To make one, run `, code(command), "."];

/**
 * On a narrow screen each row is a card, whose cells are labelled.
 * @template Row
 * @param {Row[]} rows
 * @param {Columns<Row>} columns
 * @param {Content} whenEmpty
 */
export function table(rows, columns, whenEmpty) {
  if (!rows.length) return h("p", { class: "empty" }, whenEmpty);
  const head = Object.keys(columns).map((name) => h("th", { scope: "col" }, name));
  const cells = (/** @type {Row} */ row) =>
    Object.entries(columns).map(([name, cell]) => h("td", { "data-label": name }, h("div", {}, cell(row))));
  const body = rows.map((row) => h("tr", {}, cells(row)));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/**
 * @param {Content} title
 * @param {Content[]} children
 */
export const panel = (title, ...children) => h("section", { class: "panel" }, h("h2", {}, title), children);

/** @param {Record<string, Content>} known What is empty is left out. */
export function facts(known) {
  const shown = Object.entries(known).filter(([, value]) => (Array.isArray(value) ? value.length : value));
  const items = shown.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("section", { class: "panel", "aria-label": "Facts" }, h("dl", {}, items));
}

/**
 * The top of a record's page.
 * @param {string} noun
 * @param {Content} name
 * @param {Content} state
 * @param {Content[]} actions
 */
export const heading = (noun, name, state, ...actions) =>
  h(
    "div",
    { class: "heading" },
    h("span", { class: "dim" }, noun),
    h("h1", {}, name),
    state,
    h("div", { class: "tools" }, actions),
  );

/**
 * @param {string} label
 * @param {(text: string) => void} onInput
 */
export const searchField = (label, onInput) =>
  h("input", {
    type: "search",
    maxlength: "255",
    placeholder: label,
    "aria-label": label,
    input: (event) => onInput(event.target.value),
  });

/**
 * @param {string} label
 * @param {Record<string, string>} options The text of each value.
 * @param {(value: string) => void} onChange
 */
export function choice(label, options, onChange) {
  const items = Object.entries(options).map(([value, text]) => h("option", { value }, text));
  const select = h("select", { change: (event) => onChange(event.target.value) }, items);
  /** An address may have a value that is not among the options. */
  const show = (/** @type {string} */ value) => {
    if (![...select.options].some((option) => option.value === value))
      select.append(h("option", { value }, value));
    if (select.value !== value) select.value = value;
  };
  return { element: h("label", { class: "choice" }, label, select), show };
}

/**
 * @template Item
 * @param {Iterable<Item>} items
 * @param {(item: Item) => string} keyOf
 * @returns {[string, Item[]][]} In the order of the keys.
 */
export const grouped = (items, keyOf) =>
  [...Map.groupBy(items, keyOf)].sort(([one], [other]) => one.localeCompare(other, "en", { numeric: true }));
