// One node: what it is, what can be done to it, and what has happened to it.

import { breakButton, maintenanceButtons, powerButtons } from "./actions.js";
import { get, ifAllowed, list, path } from "./api.js";
import { fill, h } from "./dom.js";
import { ticketTable } from "./lists.js";
import { ago, badge, clock, hintText, labelOf, panel, stateBadge, table } from "./parts.js";

const MAX_EVENTS = 200;

/**
 * What an update changed, given the one before it.
 * @param {any} now
 * @param {any} before
 * @returns {Content}
 */
function changes(now, before = {}) {
  const changed = (/** @type {string} */ field) => (now[field] ?? null) !== (before[field] ?? null);
  const found = [
    changed("provision_state") && stateBadge(now.provision_state),
    changed("target_power_state") && now.target_power_state && `${now.target_power_state} requested`,
    changed("power_state") && (now.power_state ?? "power unknown"),
    now.maintenance !== Boolean(before.maintenance) &&
      (now.maintenance ? badge("maintenance", "held") : "maintenance ended"),
    changed("instance_uuid") && (now.instance_uuid ? `claimed by ${now.instance_uuid}` : "released"),
    changed("name") && "name" in before && `renamed to ${now.name}`,
  ].filter(Boolean);
  return found.length
    ? found.map((change, index) => [index > 0 && " · ", change])
    : h("span", { class: "dim" }, "updated");
}

/** @param {LoggedEvent[]} events Newest first. */
function entriesOf(events) {
  /** @type {any} */
  let before;
  return events.toReversed().map(({ type, at, by, data }) => {
    /** @type {Content} */
    let what = type.replace("node.", "").replaceAll("_", " ");
    if (type === "hint.published") what = hintText(data);
    else if (type === "node.taken_over") what = `another conductor took over the ${data.operation}`;
    else if (type === "node.reservation_broken")
      what = `the reservation of ${data.holder ?? "nobody"} was broken`;
    else if ("provision_state" in data)
      [what, before] = [[type === "node.created" && "created · ", changes(data, before)], data];
    return { at, what: [what, by ? h("span", { class: "dim" }, ` by ${by}`) : null] };
  });
}

/**
 * @param {Machine} node
 * @param {any} details As Ironic's API shows it.
 */
function facts(node, details) {
  const operation = node.operation_started_at && [
    node.operation,
    node.step && [", at ", h("code", {}, node.step)],
    ", begun ",
    ago(node.operation_started_at),
  ];
  /** @type {Record<string, Content>} */
  const known = {
    "Last failure": node.hint && hintText(node.hint),
    Holds:
      node.holds.length > 0 &&
      node.holds.map(({ kind, since, reason }) =>
        h("div", {}, badge(kind, "held"), " ", ago(since), h("div", { class: "prose" }, reason)),
      ),
    "Cools off until": node.cooling_off_until && clock(node.cooling_off_until),
    Operation: operation,
    Reservation: node.reserved_since && [`${node.reservation}, taken `, ago(node.reserved_since)],
    Owner: node.owner ?? badge("no owner", "bad"),
    Power: node.power_state ?? "unknown",
    Description: details.description && h("div", { class: "prose" }, details.description),
    Driver: details.driver,
    "Resource class": details.resource_class,
    "Conductor group": details.conductor_group,
    "Serial number": node.serial_number,
    Instance: node.instance_uuid,
    UUID: h("code", {}, node.uuid),
  };
  const shown = Object.entries(known).filter(([, value]) => value);
  return h(
    "dl",
    {},
    shown.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/**
 * @param {string} id
 * @returns {Page}
 */
export function nodePage(id) {
  const element = h("div", { class: "stacked" });
  /** @type {[Machine, any, LoggedEvent[], Ticket[]] | undefined} */
  let read;
  return {
    title: "Node",
    element,
    async load() {
      read = await Promise.all([
        get(path`/fleet/v1/nodes/${id}`),
        get(path`/v1/nodes/${id}`),
        ifAllowed(get(path`/fleet/v1/nodes/${id}/events?limit=${MAX_EVENTS}`).then((page) => page.events)),
        list("tickets", path`?node=${id}`),
      ]);
    },
    render() {
      if (!read) return;
      const [node, details, events, tickets] = read;
      const ticketEntries = tickets.flatMap(({ history }) =>
        history.map(({ at, event, note }) => ({
          at,
          what: [`ticket ${event.replace("_", " ")}`, h("div", { class: "prose" }, note)],
        })),
      );
      const timeline = [...entriesOf(events), ...ticketEntries].sort(
        (one, other) => Date.parse(one.at) - Date.parse(other.at),
      );
      const open = tickets.filter((ticket) => ticket.state === "open");
      const actions = h(
        "div",
        { class: "tools" },
        powerButtons(node),
        maintenanceButtons(node),
        breakButton(node),
      );
      this.title = labelOf(node);
      fill(
        element,
        h("div", { class: "heading" }, h("h1", {}, labelOf(node)), stateBadge(node.provision_state), actions),
        open.length > 0 && panel("Open tickets", ticketTable(open)),
        h(
          "div",
          { class: "halves" },
          panel("Now", facts(node, details)),
          panel(
            "Timeline",
            table(
              timeline.reverse(),
              { When: ({ at }) => clock(at), What: ({ what }) => what },
              "There is no event to show.",
            ),
          ),
        ),
      );
    },
  };
}
