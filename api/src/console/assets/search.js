// One search of every kind of record.

import { parameters, refine } from "./address.js";
import { some } from "./api.js";
import { h } from "./dom.js";
import { GROUP_COLUMNS } from "./groups.js";
import { INSTANCE_COLUMNS } from "./instances.js";
import { NODE_COLUMNS } from "./nodes.js";
import { hrefOf, listLink, panel, searchField, table } from "./parts.js";
import { page, reading } from "./reading.js";
import { ROLLOUT_COLUMNS } from "./rollouts.js";
import { STACK_COLUMNS } from "./stacks.js";
import { TICKET_COLUMNS } from "./tickets.js";

const ROWS_OF_EACH = 5;

/** @type {{title: string, plural: string, columns: Columns<any>, query?: Record<string, string>}[]} */
const KINDS = [
  { title: "Nodes", plural: "nodes", columns: NODE_COLUMNS },
  { title: "Instances", plural: "instances", columns: INSTANCE_COLUMNS },
  { title: "Groups", plural: "groups", columns: GROUP_COLUMNS },
  { title: "Rollouts", plural: "rollouts", columns: ROLLOUT_COLUMNS },
  { title: "Stacks", plural: "stacks", columns: STACK_COLUMNS },
  {
    title: "Open tickets",
    plural: "tickets",
    columns: TICKET_COLUMNS,
    query: { state: "open", incident: "false" },
  },
];

const text = () => parameters().get("for") ?? "";

/** @param {string} search */
async function findAll(search) {
  if (!search.trim()) return [];
  const find = async (/** @type {(typeof KINDS)[0]} */ kind) => ({
    ...kind,
    ...(await some(kind.plural, { ...kind.query, search }, ROWS_OF_EACH)),
  });
  return (await Promise.all(KINDS.map(find))).filter(({ total }) => total > 0);
}

/** @param {Awaited<ReturnType<typeof findAll>>} found */
const draw = (found) =>
  found.length
    ? found.map(({ title, plural, columns, items, total }) =>
        panel(
          title,
          table(items, columns, ""),
          total > items.length && listLink(plural, { search: text() }, "All ", total),
        ),
      )
    : text().trim() && h("p", { class: "empty" }, "Nothing matches.");

/** Opens the only record of that name or UUID, or else the only match. */
async function openMatch() {
  const search = text().trim();
  // The list below tells of a failure.
  const found = await findAll(search).catch(() => []);
  const all = found.flatMap(({ plural, items }) => items.map((item) => ({ plural, ...item })));
  const exact = all.filter(({ name, uuid }) => name === search || uuid === search);
  const [only, other] = exact.length ? exact : all;
  if (only && !other && search === text().trim()) location.hash = hrefOf(only.plural, only.uuid);
}

export function searchPage() {
  const field = searchField("Name, UUID, serial number or fault code", (value) =>
    refine({ for: value || null }),
  );
  field.addEventListener("keydown", ({ key }) => key === "Enter" && void openMatch());
  const render = () => field.value !== text() && (field.value = text());
  const about =
    "Finds nodes, instances, groups, rollouts, stacks and open tickets. Enter opens the only match.";
  return page(
    "Search",
    about,
    { element: h("div", { class: "tools" }, field), render },
    reading(text, draw, findAll),
  );
}
