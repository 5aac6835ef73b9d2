// The pages that are mostly one table: conductors, tickets, hints and stacks.

import { breakButton, resolveButton } from "./actions.js";
import { get, list, path } from "./api.js";
import { fill, h } from "./dom.js";
import { STACKS, fleet } from "./fleet.js";
import {
  ago,
  badge,
  choice,
  clock,
  grouped,
  hintText,
  nodeLink,
  panel,
  stackLink,
  stateBadge,
  table,
} from "./parts.js";

const MAX_ROWS = 200;
/** Each takes a request, since a step leaves no event. */
const MAX_OPERATIONS = 20;

/**
 * @template Data
 * @param {string} title
 * @param {() => Promise<Data>} read
 * @param {(data: Data) => Content} draw
 * @param {Content} [tools]
 * @returns {Page}
 */
function page(title, read, draw, tools) {
  const body = h("div", { class: "stacked" });
  /** @type {Data | undefined} */
  let data;
  return {
    title,
    element: h(
      "div",
      { class: "stacked" },
      h("div", { class: "heading" }, h("h1", {}, title), h("div", { class: "tools" }, tools)),
      body,
    ),
    load: async () => void (data = await read()),
    render: () => void (data !== undefined && fill(body, draw(data))),
  };
}

/** @param {Content} content */
const boxed = (content) => h("section", { class: "panel" }, content);
const reload = () => dispatchEvent(new Event("changed"));

export function conductorsPage() {
  const running = () => [...fleet.nodes.values()].filter((node) => node.operation_started_at);
  const began = (/** @type {Machine} */ node) => Date.parse(node.operation_started_at ?? "");
  /** @returns {Promise<Machine[]>} */
  const readOldest = async () => {
    const oldest = running()
      .sort((one, other) => began(one) - began(other))
      .slice(0, MAX_OPERATIONS);
    return (await Promise.all(oldest.map(({ uuid }) => get(path`/fleet/v1/nodes/${uuid}`)))).filter(
      (node) => node.operation,
    );
  };
  return page("Conductors", readOldest, (oldest) => {
    const owned = new Map(grouped(fleet.nodes.values(), (node) => node.owner ?? ""));
    const members = table(
      fleet.conductors.toSorted((one, other) => one.name.localeCompare(other.name, "en", { numeric: true })),
      {
        Conductor: ({ name }) => h("a", { href: path`#/search/${name}` }, name),
        Lease: ({ evicted, lease_ttl_secs }) => [
          evicted ? badge("evicted", "bad") : badge("live", "good"),
          ` ${lease_ttl_secs} s`,
        ],
        Group: ({ conductor_group }) => conductor_group,
        Nodes: ({ name }) => owned.get(name)?.length ?? 0,
        Reservations: ({ reservations }) => reservations,
        Joined: ({ joined_at }) => ago(joined_at),
        Release: ({ version }) => version,
      },
      "No conductor holds a lease.",
    );
    const gone = [...fleet.gone].map(([name, since]) =>
      h("p", {}, badge("gone", "bad"), ` ${name} left `, ago(since)),
    );
    const operations = table(
      oldest,
      {
        Node: ({ uuid }) => nodeLink(uuid),
        Operation: ({ operation }) => operation,
        Step: ({ step }) => h("code", {}, step),
        "Reserved by": ({ reservation }) => reservation,
        Begun: ({ operation_started_at }) => operation_started_at && ago(operation_started_at),
        Action: breakButton,
      },
      "No operation is under way.",
    );
    const total = running().length;
    return [
      boxed([members, gone]),
      panel(total > MAX_OPERATIONS ? ["The oldest of ", total, " operations"] : "Operations", operations),
    ];
  });
}

/** @param {Ticket[]} tickets */
export const ticketTable = (tickets) =>
  table(
    tickets.toReversed(),
    {
      Node: ({ node, node_name, conductor_group }) =>
        node ? nodeLink(node, node_name) : `the fleet ${conductor_group}`,
      Opened: ({ opened_at }) => ago(opened_at),
      Fault: ({ hint, needs_person }) => [
        needs_person && [badge("needs a person", "held"), " "],
        hintText(hint),
      ],
      Latest: ({ history }) =>
        history
          .slice(-1)
          .map(({ event, note }) => [event.replace("_", " "), h("div", { class: "prose" }, note)]),
      Action: resolveButton,
    },
    "There is no such ticket.",
  );

export function ticketsPage() {
  let state = "open";
  /** Up to 10,000 are kept, so they are listed only once. @type {Promise<Ticket[]> | null} */
  let resolved = null;
  const read = async () => (state === "open" ? null : (resolved ??= list("tickets", "?state=resolved")));
  const states = choice("Show", { open: "open", resolved: "resolved" }, (chosen) => {
    [state, resolved] = [chosen, null];
    reload();
  });
  return page("Tickets", read, (tickets) => boxed(ticketTable(tickets ?? fleet.tickets)), states);
}

export function hintsPage() {
  let filter = "";
  /** @returns {Promise<Hint[]>} */
  const read = async () => (await get(`/fleet/v1/hints?limit=${MAX_ROWS}${filter}`)).hints;
  const faults = choice(
    "Fault",
    { "": "any", host: "host", service: "service", client: "client" },
    (fault) => {
      filter = fault && `&fault=${fault}`;
      reload();
    },
  );
  const draw = (/** @type {Hint[]} */ hints) =>
    boxed(
      table(
        hints,
        { When: ({ at }) => clock(at), Node: ({ node }) => node && nodeLink(node), Hint: hintText },
        "Nothing has failed.",
      ),
    );
  return page("Hints", read, draw, faults);
}

export function stacksPage() {
  // A login that is confined to a project cannot list them all.
  const project = h("input", { placeholder: "All projects", "aria-label": "Project", change: reload });
  const url = () => (project.value ? path`/heat/v1/${project.value}/stacks?` : `${STACKS}&`);
  /** @returns {Promise<Stack[]>} */
  const read = async () => (await get(`${url()}limit=${MAX_ROWS}`)).stacks;
  const draw = (/** @type {Stack[]} */ stacks) =>
    boxed(
      table(
        stacks,
        {
          Stack: stackLink,
          Project: (stack) => stack.project,
          Status: ({ stack_status }) => stateBadge(stack_status),
          Reason: ({ stack_status_reason }) => h("div", { class: "prose" }, stack_status_reason),
          Changed: ({ updated_time, creation_time }) => ago(updated_time ?? creation_time),
        },
        "There is no stack.",
      ),
    );
  return page("Stacks", read, draw, project);
}

export function stackPage(project = "", name = "", id = "") {
  const url = path`/heat/v1/${project}/stacks/${name}/${id}`;
  /** @returns {Promise<[{stack: Stack}, {resources: StackResource[]}]>} */
  const read = () => Promise.all([get(url), get(`${url}/resources?nested_depth=MAX`)]);
  const hasFailed = (/** @type {StackResource} */ resource) =>
    Number(resource.resource_status.endsWith("FAILED"));
  return page(name, read, ([{ stack }, { resources }]) => [
    boxed([
      stateBadge(stack.stack_status),
      h("p", { class: "prose" }, stack.stack_status_reason),
      h("p", { class: "prose" }, stack.description),
    ]),
    panel(
      "Resources",
      table(
        resources.toSorted((one, other) => hasFailed(other) - hasFailed(one)),
        {
          Resource: (resource) => resource.path,
          Type: ({ resource_type }) => h("code", {}, resource_type),
          Status: ({ resource_status }) => stateBadge(resource_status),
          Reason: ({ resource_status_reason }) => h("div", { class: "prose" }, resource_status_reason),
        },
        "It has no resources.",
      ),
    ),
  ]);
}
