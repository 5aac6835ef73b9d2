// A list that the server pages, searches and filters, as the page's address says.

import { changed, parameters, refine, withQuery } from "./address.js";
import { fill, h } from "./dom.js";
import { choice, searchField, table } from "./parts.js";
import { reading } from "./reading.js";

const PAGE_ROWS = 50;

/**
 * @typedef {object} Filter A parameter of the list's route.
 * @property {string} label
 * @property {Record<string, string>} [options] The text of each value. Without them only a link sets it.
 * @property {string} [initial]
 */

/** @param {string[]} words */
export const anyOf = (...words) => Object.fromEntries([["", "any"], ...words.map((word) => [word, word])]);

/** @param {"asc" | "desc"} initial */
export const order = (initial) => ({
  sort_dir: { label: "First", options: { asc: "oldest", desc: "newest" }, initial },
});

export const FAILED_BY = {
  failed_by: {
    label: "Failed by",
    options: { "": "any or none", fleet: "a host or a service", client: "its client" },
  },
};

/**
 * @template Row
 * @param {object} list
 * @param {string} list.url Its last segment names the items in an answer.
 * @param {Record<string, string>} [list.query] What it always asks for.
 * @param {string} [list.title] For a list that shares its page. It also begins the names of its parameters.
 * @param {Record<string, Filter>} [list.filters]
 * @param {Columns<Row>} list.columns
 * @param {Content} list.empty What it says while it has no item and no filter.
 * @param {boolean} [list.isLog] The event log is not counted.
 * @param {(rows: Row[]) => Row[]} [list.sift]
 * @returns {Part}
 */
export function listing({ url, query = {}, title, filters = {}, columns, empty, isLog = false, sift }) {
  const plural = url.replace(/.*\//, "");
  const key = (/** @type {string} */ name) =>
    title ? `${title.toLowerCase().replaceAll(" ", "-")}.${name}` : name;
  const valueOf = (/** @type {string} */ name) =>
    parameters().get(key(name)) ?? filters[name]?.initial ?? null;
  /** The marker of each page after the first, up to this one. */
  const trail = () => valueOf("after")?.split(",").filter(Boolean) ?? [];
  /** @type {(name: string, value: string | null) => Record<string, string | null>} */
  const setting = (name, value) => ({ [key(name)]: value, [key("after")]: null });

  /** @returns {[string, string][]} */
  const chosen = () =>
    ["search", ...Object.keys(filters)].flatMap((name) => {
      const value = valueOf(name);
      const isLinked = name in filters && !filters[name]?.options;
      return value || (isLinked && value !== null) ? [[name, value]] : [];
    });

  function urlOf() {
    const marker = trail().at(-1);
    const paging = { limit: String(PAGE_ROWS), ...(!isLog && { count: "true" }), ...(marker && { marker }) };
    return withQuery(url, { ...Object.fromEntries(chosen()), ...query, ...paging });
  }

  /** @type {(text: string, markers: string[]) => Content} */
  const link = (text, markers) =>
    h("a", { href: changed({ [key("after")]: markers.join(",") || null }) }, text);

  /** @param {{next?: string | null, total?: number} & Record<string, any>} answer */
  function draw({ [plural]: rows, next, total }) {
    const before = trail().length * PAGE_ROWS;
    const isNarrowed = chosen().some(
      ([name, value]) => name !== "sort_dir" && value !== filters[name]?.initial,
    );
    const marker = next && new URL(next).searchParams.get("marker");
    const place =
      total === undefined
        ? ["Page ", trail().length + 1]
        : [before + 1, "–", before + rows.length, " of ", total];
    const whenEmpty = marker
      ? "Nothing matches in this part of the log."
      : before
        ? "There are no more."
        : isNarrowed
          ? "Nothing matches."
          : empty;
    return [
      table(sift?.(rows) ?? rows, columns, whenEmpty),
      (rows.length > 0 || before > 0 || marker) &&
        h(
          "p",
          { class: "pager" },
          h("span", {}, rows.length > 0 && place),
          before > 0 && link("Previous", trail().slice(0, -1)),
          marker && link("Next", [...trail(), marker]),
        ),
    ];
  }

  const search = searchField(`Search ${(title ?? plural).toLowerCase()}`, (text) =>
    refine(setting("search", text || null)),
  );
  const choices = Object.entries(filters).flatMap(([name, { label, options, initial = "" }]) => {
    const onChange = (/** @type {string} */ value) => refine(setting(name, value === initial ? null : value));
    return options ? [{ name, ...choice(label, options, onChange) }] : [];
  });
  const [chips, rows] = [h("span", { class: "tools" }), reading(urlOf, draw)];
  const tools = h(
    "div",
    { class: "tools" },
    search,
    choices.map(({ element }) => element),
    chips,
  );

  function render() {
    if (search.value !== (valueOf("search") ?? "")) search.value = valueOf("search") ?? "";
    choices.forEach(({ name, show }) => show(valueOf(name) ?? ""));
    const linked = chosen().filter(([name]) => name in filters && !filters[name]?.options);
    const chip = (/** @type {[string, string]} */ [name, value]) =>
      h(
        "a",
        { class: "badge free", href: changed(setting(name, null)), title: "Remove this filter" },
        `${filters[name]?.label}: ${value || "none"} ✕`,
      );
    fill(chips, linked.map(chip), trail().length > 0 && link("First page", []));
    // A list beside others takes no room for tools while there is nothing to use them on.
    const isBare =
      rows.current()?.[plural].length === 0 &&
      ![...parameters().keys()].some((name) => name.startsWith(key("")));
    tools.hidden = Boolean(title) && isBare && !tools.contains(document.activeElement);
    rows.render();
  }
  const label = { "aria-label": title ?? plural };
  const element = h(
    "section",
    { class: "panel", ...label },
    title && h("h2", {}, title),
    tools,
    rows.element,
  );
  /** A search of the log is too much work to repeat unasked. */
  const isSettled = () => isLog && valueOf("search") && rows.current();
  return { element, render, load: async () => isSettled() || rows.load?.() };
}
