// Makes elements. Strings only ever become text nodes and attribute values.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean | ((event: any) => unknown)>} attributes A function is a listener.
 * @param {Content[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...toNodes(children));
  return element;
}

/**
 * @param {Content} content
 * @returns {Node[]}
 */
function toNodes(content) {
  if (Array.isArray(content)) return content.flatMap(toNodes);
  if (content === null || content === undefined || content === false) return [];
  if (content instanceof Node) return [content];
  return [document.createTextNode(typeof content === "number" ? content.toLocaleString("en") : content)];
}

/**
 * Replaces only the children that differ, so that a live update costs nobody their focus or selection.
 * A listener must therefore depend on nothing but its element's attributes and text.
 * @param {Node} parent
 * @param {Content[]} children
 */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  patch(parent, toNodes(children));
  if (focused && !focused.isConnected && parent instanceof Element) {
    const twin = [...parent.querySelectorAll("a, button")].find((element) => element.isEqualNode(focused));
    if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
  }
}

/**
 * @param {Node} parent
 * @param {Node[]} wanted
 */
function patch(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.appendChild(node);
    else if (old.isEqualNode(node)) return;
    else if (hasSameShell(old, node)) patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  present.slice(wanted.length).forEach((old) => old.remove());
}

/**
 * @param {Node} old
 * @param {Node} node
 */
function hasSameShell(old, node) {
  if (!(old instanceof Element)) return false;
  const isControl = old.matches("a, button");
  return !isControl && old.cloneNode().isEqualNode(node.cloneNode());
}

/** @param {string} selector */
export function find(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`The page has no ${selector}.`);
  return element;
}
