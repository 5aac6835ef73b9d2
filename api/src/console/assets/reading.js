// A part of a page that shows one answer of the API, and pages that are made of such parts.

import { Refused, get, messageOf } from "./api.js";
import { fill, h } from "./dom.js";
import { clock } from "./parts.js";

/**
 * It shows an answer only under the URL that gave it, and a failure as a failure.
 * @template Data
 * @param {() => string} urlOf
 * @param {(data: Data) => Content} draw
 * @param {(url: string) => Promise<Data>} read
 * @returns {Part & {current(): Data | undefined}}
 */
export function reading(urlOf, draw, read = get) {
  const element = h("div", { class: "stacked" });
  /** @type {{url?: string, data?: Data | undefined, at?: number | undefined, error?: string}} */
  let known = {};
  let [asked, answered] = [0, 0];
  const now = () => (known.url === urlOf() ? known : {});

  function render() {
    const { data, at, error } = now();
    const age = data !== undefined && at && [" What you see is from ", clock(at), "."];
    element.classList.toggle("stale", Boolean(error));
    fill(
      element,
      h("p", { class: "error", role: "alert" }, error && [`This cannot be read. ${error}`, age]),
      data !== undefined ? draw(data) : !error && h("p", { class: "empty" }, "Reading…"),
    );
  }

  async function load() {
    const [url, number] = [urlOf(), ++asked];
    const outcome = await read(url).then(
      (data) => ({ data, at: Date.now() }),
      (error) => {
        // What was read stays through an outage, but not once it is gone or forbidden.
        const isRefused = error instanceof Refused && error.status < 500;
        return { ...(known.url === url && !isRefused ? known : {}), error: messageOf(error) };
      },
    );
    if (number < answered) return;
    [known, answered] = [{ ...outcome, url }, number];
    render();
  }
  return { element, render, load, current: () => now().data };
}

/**
 * @param {Part[]} parts
 * @param {Content} [content] By default their elements.
 * @returns {Part}
 */
export const together = (parts, content = parts.map((part) => part.element)) => ({
  element: h("div", { class: "stacked" }, content),
  render: () => parts.forEach((part) => part.render()),
  load: () => Promise.all(parts.map((part) => part.load?.())),
});

/**
 * A part that only some logins may read. A page can be made before its login is known.
 * @param {() => boolean} isAllowed
 * @param {Part} part
 * @returns {Part}
 */
export const onlyIf = (isAllowed, { element, render, load }) => ({
  element,
  render() {
    element.hidden = !isAllowed();
    render();
  },
  load: async () => isAllowed() && load?.(),
});

/**
 * @param {string} title
 * @param {string} about What its subject is, for somebody who is new.
 * @param {Part[]} parts
 * @returns {Page}
 */
export function page(title, about, ...parts) {
  const heading = h("div", {}, h("h1", {}, title), h("p", { class: "caption" }, about));
  return { ...together(parts, [heading, parts.map((part) => part.element)]), title };
}

/**
 * The page of one record. Its lists show only while the record does.
 * @template Data
 * @param {Part & {current(): Data | undefined}} record
 * @param {(data: Data) => string} titleOf
 * @param {Part[]} lists
 * @returns {Page}
 */
export function recordPage(record, titleOf, ...lists) {
  const rest = together(lists);
  const { element, render, load } = together([record, rest]);
  return {
    title: "",
    element,
    load: async () => load?.(),
    render() {
      const data = record.current();
      this.title = data === undefined ? "" : titleOf(data);
      rest.element.hidden = data === undefined;
      render();
    },
  };
}
