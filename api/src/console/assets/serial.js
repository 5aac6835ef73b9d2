// A node's serial console. The conductor keeps the terminal, and sends pictures of its screen.

import { Refused, get, messageOf, path } from "./api.js";
import { authorization, base64 } from "./credentials.js";
import { fill, h } from "./dom.js";
import { heading, nodeLink } from "./parts.js";

const ESC = "\x1b";
/** The most that one message may have is 64 KiB. */
const PASTED_CHARS = 4096;
/** What a VT100 sends, with the function keys that firmware expects. */
const KEYS = new Map([
  ["Enter", "\r"],
  ["Backspace", "\x7f"],
  ["Tab", "\t"],
  ["Escape", ESC],
  ...Object.entries({
    ArrowUp: "[A",
    ArrowDown: "[B",
    ArrowRight: "[C",
    ArrowLeft: "[D",
    Home: "[H",
    End: "[F",
    Insert: "[2~",
    Delete: "[3~",
    PageUp: "[5~",
    PageDown: "[6~",
    F1: "OP",
    F2: "OQ",
    F3: "OR",
    F4: "OS",
    F5: "[15~",
    F6: "[17~",
    F7: "[18~",
    F8: "[19~",
    F9: "[20~",
    F10: "[21~",
    F11: "[23~",
    F12: "[24~",
  }).map(([key, text]) => /** @type {const} */ ([key, ESC + text])),
]);

/** Text itself comes as input, which also serves a phone's keyboard. @param {KeyboardEvent} event */
function sequenceOf({ key, ctrlKey, shiftKey, altKey, metaKey }) {
  if (altKey || metaKey || (shiftKey && (ctrlKey || key === "Tab"))) return undefined;
  if (!ctrlKey) return KEYS.get(key);
  return /^[a-uw-z[\\\]]$/.test(key) ? String.fromCodePoint(key.charCodeAt(0) & 0x1f) : undefined;
}

/** A browser can give a WebSocket no header, so the login is offered as a subprotocol. */
function protocols() {
  const login = authorization();
  const encoded = login && base64(login).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  return encoded ? ["ironlease", `authorization.${encoded}`] : ["ironlease"];
}

/**
 * @param {string} id
 * @returns {Page}
 */
export function serialPage(id) {
  const url = path`/fleet/v1/nodes/${id}/console`;
  /** @type {WebSocket | undefined} */
  let socket;
  const [top, notice] = [h("div"), h("p", { role: "status", class: "caption" })];
  const [earlier, rows] = [h("div"), h("div")];
  const screen = h(
    "pre",
    { class: "screen", tabindex: "0", role: "log", "aria-label": "Screen", "aria-live": "off" },
    earlier,
    rows,
  );
  const keyboard = h("textarea", {
    rows: "1",
    disabled: true,
    "aria-label": "Keyboard",
    placeholder: "Type here. Shift-Tab leaves this field.",
    autocapitalize: "off",
    autocomplete: "off",
    spellcheck: "false",
    keydown(event) {
      const sequence = sequenceOf(event);
      if (sequence === undefined) return;
      event.preventDefault();
      type(sequence);
    },
    input({ isComposing }) {
      if (!isComposing) flush();
    },
    compositionend: () => flush(),
  });
  const button = h("button", {
    type: "button",
    class: "primary",
    click: () => (socket ? socket.close() : connect()),
  });

  /** @param {string} text */
  function type(text) {
    const characters = [...text];
    while (characters.length && socket?.readyState === WebSocket.OPEN)
      socket.send(characters.splice(0, PASTED_CHARS).join(""));
  }

  function flush() {
    type(keyboard.value.replaceAll("\n", "\r"));
    keyboard.value = "";
  }

  /** @param {Picture} picture */
  function show(picture) {
    const isAtEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 20;
    const runs = (/** @type {Picture["rows"][0]} */ row) =>
      row.map(([text, ink, paper]) => h("span", { class: `ink-${ink} paper-${paper}` }, text));
    fill(earlier, picture.earlier.join("\n"));
    fill(
      rows,
      picture.rows.map((row) => h("div", {}, runs(row))),
    );
    if (isAtEnd) screen.scrollTop = screen.scrollHeight;
  }

  /** A browser does not tell why a WebSocket was refused. A plain request that is let in gets 400. */
  const refusal = () =>
    get(url).catch((error) =>
      error instanceof Refused && error.status === 400 && /WebSocket/.test(error.message)
        ? "The WebSocket could not be opened. A proxy in between may not pass it on."
        : messageOf(error),
    );

  function connect() {
    let [hasOpened, farewell] = [false, ""];
    socket = new WebSocket(`${location.origin.replace("http", "ws")}${url}?screen=true`, protocols());
    fill(notice, "Connecting…");
    socket.addEventListener("open", () => {
      hasOpened = true;
      render();
      keyboard.focus();
    });
    socket.addEventListener("message", ({ data }) => {
      const { screen: picture, message } = JSON.parse(data);
      if (picture) show(picture);
      else fill(notice, (farewell = message));
    });
    socket.addEventListener("close", async () => {
      socket = undefined;
      render();
      fill(
        notice,
        hasOpened ? `Disconnected. ${farewell === "Connected." ? "" : farewell}` : await refusal(),
      );
    });
    render();
  }

  function render() {
    fill(top, heading("Serial console of", nodeLink(id), null));
    fill(button, socket ? "Disconnect" : "Connect");
    keyboard.disabled = socket?.readyState !== WebSocket.OPEN;
  }
  fill(notice, "Connecting takes the console from whoever has it.");
  const element = h(
    "div",
    { class: "stacked" },
    top,
    h("div", { class: "tools" }, button, notice),
    screen,
    keyboard,
  );
  return { title: "Serial console", element, render, close: () => socket?.close() };
}
