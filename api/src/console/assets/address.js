// The page's address, such as #/tickets?state=open. It holds every filter, so a link or a reload keeps them.

/** @param {string} segment */
function decoded(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

export const currentPath = () => location.hash.replace(/\?.*/s, "") || "#/";
export const segments = () => currentPath().split("/").slice(1).map(decoded);
export const parameters = () => new URLSearchParams(location.hash.slice(currentPath().length + 1));

/**
 * @param {string} path
 * @param {Record<string, string> | URLSearchParams} query
 */
export const withQuery = (path, query) => `${path}?${new URLSearchParams(query)}`.replace(/\?$/, "");

/**
 * This page's address, with other parameters.
 * @param {Record<string, string | null>} changes Null removes one.
 */
export function changed(changes) {
  const query = parameters();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) query.delete(name);
    else query.set(name, value);
  }
  return withQuery(currentPath(), query);
}

/** It leaves no step in the browser's history, which each key that is typed would otherwise do. */
export function refine(/** @type {Record<string, string | null>} */ changes) {
  history.replaceState(null, "", changed(changes));
  dispatchEvent(new Event("refined"));
}
