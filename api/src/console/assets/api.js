// Requests to the conductor that served the page, and the login that they carry.

import { withQuery } from "./address.js";
import { authorization, base64, forget, keep } from "./credentials.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";

/** Longer than the check of a ticket. */
const CHANGE_TIMEOUT_MS = 60_000;
const READ_TIMEOUT_MS = 15_000;
/** The stream has a keep-alive every 15 s. */
const SILENCE_MS = 40_000;

export class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** Tags a URL, so that no value in it can be more than one segment or parameter. */
export const path = (
  /** @type {TemplateStringsArray} */ parts,
  /** @type {(string | number | boolean)[]} */ ...values
) => String.raw(parts, ...values.map(encodeURIComponent));

/** @type {Promise<unknown> | null} */
let loggingIn = null;
/** Whether any request has succeeded, so that the page may hold what its login could read. */
let hasRead = false;

function logIn() {
  loggingIn ??= ask({
    title: "Log in",
    verb: "Log in",
    isRequired: true,
    body: [
      field("User name", h("input", { name: "user", autocomplete: "username" })),
      field("Password", h("input", { name: "password", type: "password", autocomplete: "current-password" })),
      field("Or a token", h("input", { name: "token", type: "password", autocomplete: "off" })),
    ],
    async submit({ user = "", password = "", token = "" }) {
      if (!/^[!-~]*$/.test(token.trim()))
        throw new Error("A token has only ASCII letters, digits and signs.");
      const login = token ? `Bearer ${token.trim()}` : `Basic ${base64(`${user}:${password}`)}`;
      const response = await send("/fleet/v1/login", {}, login);
      if (!response.ok) throw await refusalOf(response);
      keep(login);
    },
  }).finally(() => (loggingIn = null));
  return loggingIn;
}

/**
 * @param {string} url
 * @param {RequestInit} options
 * @param {string | null} login
 */
async function send(url, options, login) {
  const headers = new Headers({ "X-OpenStack-Ironic-API-Version": "latest" });
  if (options.body) headers.set("Content-Type", "application/json");
  if (login) headers.set("Authorization", login);
  const signal = options.signal ?? AbortSignal.timeout(options.method ? CHANGE_TIMEOUT_MS : READ_TIMEOUT_MS);
  try {
    // Without "omit" the browser would answer a 401 with a prompt of its own.
    return await fetch(url, { ...options, headers, signal, credentials: "omit", cache: "no-store" });
  } catch {
    const doubt = options.method ? " The change may or may not have been made." : "";
    throw new Error(`This conductor does not answer.${doubt}`);
  }
}

/** @param {Response} response */
async function refusalOf(response) {
  let message;
  try {
    const body = await response.json();
    const ironic = JSON.parse(body.error_message ?? "{}");
    message = body.detail ?? body.explanation ?? ironic.faultstring ?? ironic.description;
  } catch {
    // A proxy's page: the status says all that is known.
  }
  return new Refused(response.status, message ?? `The server answered ${response.status}.`);
}

/**
 * @param {string} url
 * @param {RequestInit} options
 */
async function request(url, options = {}) {
  for (;;) {
    await loggingIn;
    const login = authorization();
    const response = await send(url, options, login);
    hasRead ||= response.ok;
    if (response.ok) return response;
    if (response.status !== 401) throw await refusalOf(response);
    if (loggingIn || login !== authorization()) continue;
    if (hasRead || login) {
      forget();
      // Requests wait for this, until the page is gone.
      loggingIn = new Promise(() => {});
    } else await logIn();
  }
}

/**
 * @param {string} url
 * @returns {Promise<any>}
 */
export const get = async (url, timeoutMs = 0) =>
  (await request(url, timeoutMs ? { signal: AbortSignal.timeout(timeoutMs) } : {})).json();

/**
 * @param {string} method
 * @param {string} url
 * @param {object} [body]
 */
export const change = (method, url, body) =>
  request(url, { method, body: body ? JSON.stringify(body) : null });

/**
 * The start of a list in /fleet/v1.
 * @param {string} plural
 * @param {Record<string, string>} query
 * @returns {Promise<Some<any>>}
 */
export async function some(plural, query, limit = 1) {
  const page = await get(withQuery(`/fleet/v1/${plural}`, { ...query, limit: String(limit), count: "true" }));
  return { items: page[plural], total: page.total };
}

/**
 * Every page of a list in /fleet/v1.
 * @param {string} plural
 * @returns {Promise<any[]>}
 */
export async function list(plural) {
  const items = [];
  /** @type {string | null} */
  let search = "";
  while (search !== null) {
    const page = await get(`/fleet/v1/${plural}${search}`);
    items.push(...page[plural]);
    // Behind a proxy the link may name another host.
    search = page.next ? new URL(page.next).search : null;
  }
  return items;
}

/**
 * Follows the event stream until it ends or `stop` is aborted. EventSource could not send the login.
 * @param {string} types
 * @param {AbortController} stop
 * @param {() => void} onOpen
 * @param {(event: LoggedEvent) => void} onEvent
 */
export async function follow(types, stop, onOpen, onEvent) {
  const response = await request(`/fleet/v1/events?types=${types}`, { signal: stop.signal });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  onOpen();
  if (!reader) return;
  let rest = "";
  for (;;) {
    const watchdog = setTimeout(() => stop.abort(), SILENCE_MS);
    const { value } = await reader.read().finally(() => clearTimeout(watchdog));
    if (value === undefined) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    const messages = lines
      .filter((line) => line.startsWith("data:"))
      .map((line) => JSON.parse(line.slice(5)));
    messages.filter((message) => message.type).forEach(onEvent);
  }
}
