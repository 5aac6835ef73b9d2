// Modal questions. The browser's own dialog keeps the focus inside and gives it back.

import { fill, h } from "./dom.js";

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/**
 * Stays open, showing the error, for as long as `submit` throws.
 * @param {object} question
 * @param {string} question.title
 * @param {Content} question.body
 * @param {string} [question.verb] Without one it only informs.
 * @param {boolean} [question.isDangerous]
 * @param {boolean} [question.isRequired] Whether it cannot be cancelled.
 * @param {(values: Record<string, string>) => Promise<void>} [question.submit]
 * @returns {Promise<void>}
 */
export function ask({ title, body, verb, isDangerous = false, isRequired = false, submit }) {
  const dialog = h("dialog", { "aria-label": title });
  const error = h("p", { class: "error", role: "alert" });
  const confirm = h("button", { type: "submit", class: isDangerous ? "danger" : "primary" }, verb);
  const cancel = h("button", { type: "button", click: () => dialog.close() }, verb ? "Cancel" : "Close");
  // Cancel comes first and so has the focus: a second Enter must not power a machine off.
  const buttons = h("footer", {}, !isRequired && cancel, verb ? confirm : null);
  const form = h("form", {}, h("h2", {}, title), body, error, buttons);
  let isAnswered = false;

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    fill(error);
    try {
      await submit?.(
        Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)])),
      );
      isAnswered = true;
      dialog.close();
    } catch (failure) {
      fill(error, failure instanceof Error ? failure.message : String(failure));
    }
    form.ariaBusy = null;
  });
  // The body may be that of an earlier question, with its answers still in it.
  form.reset();
  dialog.append(form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      if (isRequired && !isAnswered) return dialog.showModal();
      dialog.remove();
      resolve();
    });
  });
}
