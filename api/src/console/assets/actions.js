// What the console can change. Each button asks first and says what will happen, and only a role that may use it gets it.

import { withQuery } from "./address.js";
import { change, get, path } from "./api.js";
import { ask, field } from "./dialog.js";
import { fill, find, h } from "./dom.js";
import { isAdmin, mayChange } from "./login.js";
import { labelOf } from "./parts.js";

const NOTICE_MS = 6000;
let noticeTimer = 0;

/** @param {string} text */
function report(text) {
  fill(find("#notice"), text);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => fill(find("#notice")), NOTICE_MS);
  dispatchEvent(new Event("changed"));
}

/**
 * @param {string} verb
 * @param {Omit<Parameters<typeof ask>[0], "verb">} question
 * @param {string} subject Tells this button from a namesake, so that an update never leaves it with a stale listener.
 */
const button = (verb, question, subject) =>
  h(
    "button",
    {
      type: "button",
      title: question.title,
      "data-subject": subject,
      click: () => ask({ ...question, verb }),
    },
    verb,
  );

/**
 * @param {string} name
 * @param {string} label
 */
const checkbox = (name, label) =>
  h("label", { class: "check" }, h("input", { type: "checkbox", name }), label);

/** @param {Machine} node */
const useOf = (node) => `${node.provision_state} ${node.instance_uuid}`;

/** @param {Machine} node */
export function powerButtons(node) {
  if (!mayChange() || node.is_only_shown) return null;
  const isInUse = node.provision_state === "active";
  const targets = { "Power on": "power on", "Power off": "power off", Reboot: "rebooting" };
  return Object.entries(targets).map(([verb, target]) => {
    const cuts = target !== "power on";
    const effect = cuts
      ? "The power is cut at once, with no shutdown."
      : "The machine starts from its boot device.";
    const question = {
      title: `${verb} ${labelOf(node)}?`,
      isDangerous: cuts,
      body: h("p", {}, effect, cuts && isInUse && h("strong", {}, " A tenant is deployed on it.")),
      async submit() {
        const now = await get(path`/fleet/v1/nodes/${node.uuid}`);
        if (cuts && useOf(now) !== useOf(node)) {
          throw new Error(
            `It has changed since you were asked, and is now ${now.provision_state}. Cancel, and look again.`,
          );
        }
        await change("PUT", path`/v1/nodes/${node.uuid}/states/power`, { target });
        report(`${verb} was accepted for ${labelOf(node)}.`);
      },
    };
    return button(verb, question, `${node.uuid} ${useOf(node)}`);
  });
}

/** @param {Machine} node */
export function maintenanceButtons(node) {
  if (!isAdmin()) return null;
  const url = path`/v1/nodes/${node.uuid}/maintenance`;
  const begin = {
    title: `Put ${labelOf(node)} in maintenance?`,
    body: [
      h("p", {}, "It is not chosen for new instances. What runs on it is left alone."),
      field("Reason", h("textarea", { name: "reason" })),
    ],
    async submit(/** @type {Record<string, string>} */ { reason }) {
      await change("PUT", url, { reason: reason || null });
      report(`${labelOf(node)} is in maintenance.`);
    },
  };
  const end = {
    title: `End the maintenance of ${labelOf(node)}?`,
    body: h(
      "p",
      {},
      "This lifts every hold and closes their tickets, with no check. To have a repair checked, resolve its ticket.",
    ),
    async submit() {
      await change("DELETE", url);
      report(`${labelOf(node)} is out of maintenance.`);
    },
  };
  return [
    !node.holds.some((hold) => hold.kind === "operator") && button("Start maintenance", begin, node.uuid),
    node.holds.length > 0 && button("End maintenance", end, node.uuid),
  ];
}

/** @param {Machine} node */
export function breakButton(node) {
  if (!isAdmin() || !node.operation_uuid || !node.reservation) return null;
  // The server refuses if these have changed, so that no later operation is hit.
  const seen = { operation: node.operation_uuid, holder: node.reservation };
  const question = {
    title: `Break the reservation of ${labelOf(node)}?`,
    isDangerous: true,
    body: [
      h(
        "p",
        {},
        "Its conductor loses the operation. Another resumes it after 2 s, or the same one if there is no other.",
      ),
      checkbox("abort", "Fail the operation instead"),
    ],
    async submit(/** @type {Record<string, string>} */ { abort }) {
      const query = { ...seen, abort: String(Boolean(abort)) };
      await change("DELETE", withQuery(path`/fleet/v1/nodes/${node.uuid}/reservation`, query));
      report(`The reservation of ${labelOf(node)} is broken.`);
    },
  };
  return button("Break reservation", question, JSON.stringify(seen));
}

/** @param {Ticket} ticket */
export function resolveButton(ticket) {
  const effect = ticket.node
    ? "The node is checked first, and one that is unclaimed and failed may be powered off and on. If it is still broken the ticket stays open."
    : "The incident ends, and each of its nodes is checked. If the cap on holds had been reached, the standing holds stay and no longer count against it.";
  const question = {
    title: `Resolve the ticket of ${ticket.node_name ?? ticket.node ?? "the fleet"}?`,
    body: [
      h("p", {}, effect),
      field("Note", h("textarea", { name: "note" })),
      ticket.needs_person && checkbox("inspected", "A person has inspected the machine"),
    ],
    async submit(/** @type {Record<string, string>} */ { note, inspected }) {
      const body = { note: note || null, inspected: Boolean(inspected) };
      const { status } = await change("POST", path`/fleet/v1/tickets/${ticket.uuid}/resolve`, body);
      report(
        status === 202 ? "The check goes on. The ticket will show how it ends." : "The ticket is resolved.",
      );
    },
  };
  return (
    isAdmin() &&
    ticket.state === "open" &&
    button("Resolve", question, `${ticket.uuid} ${ticket.needs_person}`)
  );
}

/** What each verb does, and the states that take it. */
const STEERING = {
  Pause: {
    effect: "It begins with no further machine until it is resumed.",
    states: ["running"],
    done: "paused",
  },
  Resume: { effect: "It goes on with its next machines.", states: ["paused", "failed"], done: "resumed" },
  Cancel: {
    effect: "It begins with no further machine, for good.",
    states: ["running", "paused", "failed"],
    done: "cancelled",
  },
};

/** @param {Rollout} rollout */
export const rolloutButtons = ({ uuid, name, state }) =>
  Object.entries(STEERING).map(([verb, { effect, states, done }]) => {
    const question = {
      title: `${verb} the rollout ${name}?`,
      isDangerous: verb === "Cancel",
      body: h("p", {}, effect),
      async submit() {
        await change("POST", path`/fleet/v1/rollouts/${uuid}/${verb.toLowerCase()}`);
        report(`The rollout ${name} is ${done}.`);
      },
    };
    return mayChange() && states.includes(state) && button(`${verb} rollout`, question, uuid);
  });

/** @param {Departure} departure */
export function acknowledgeButton({ uuid, name, is_missing }) {
  const question = {
    title: `Is ${name} gone for good?`,
    body: h("p", {}, "It no longer counts as a problem. Its departure stays on record."),
    async submit() {
      await change("POST", path`/fleet/v1/departures/${uuid}/acknowledge`);
      report(`${name} is no longer expected back.`);
    },
  };
  return isAdmin() && is_missing && button("Acknowledge", question, uuid);
}
