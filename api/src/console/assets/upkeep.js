// Webhooks, and the audit.

import { get } from "./api.js";
import { h } from "./dom.js";
import { listing } from "./listing.js";
import { badge, clock, code, counted, prose, table } from "./parts.js";
import { page, reading } from "./reading.js";

/** An audit lists the whole image store. */
const AUDIT_TIMEOUT_MS = 5 * 60_000;
const MAX_FINDINGS = 200;

export function webhooksPage() {
  const webhooks = listing({
    title: "Receivers",
    url: "/fleet/v1/webhooks",
    /** @type {Columns<{url: string, events: string[], conductors: string[], dead_letters: number}>} */
    columns: {
      URL: ({ url }) => url,
      Events: ({ events }) => code(events.join(", ")),
      "Delivered by": ({ conductors }) => conductors.join(", ") || badge("no conductor", "bad"),
      Undelivered: ({ dead_letters }) => dead_letters,
    },
    empty: [
      "There is no webhook. To have one, add ",
      code("[[webhooks]]"),
      " to each conductor's configuration.",
    ],
  });
  const letters = listing({
    title: "Undelivered events",
    url: "/fleet/v1/dead_letters",
    query: { sort_dir: "desc" },
    /** @type {Columns<{uuid: string, at: string, url: string | null, event: LoggedEvent | null, error: string}>} */
    columns: {
      When: ({ at }) => clock(at),
      Event: ({ event }) => code(event?.type) ?? "those that left the log",
      Receiver: ({ url }) => url,
      Error: ({ error }) => prose(error),
      "To send it again": ({ uuid }) => code(`ironlease webhook retry ${uuid}`),
    },
    empty: "No event has been given up.",
  });
  return page(
    "Webhooks",
    "A webhook sends events to another system, such as one that dispatches repairs.",
    webhooks,
    letters,
  );
}

/** @typedef {{kind: string, name: string, detail: string}} Finding */

/** @param {Record<string, Finding[] | undefined>} report */
function drawAudit(report) {
  const findings = ["leaks", "missing", "unreadable"].flatMap((list) =>
    (report[list] ?? []).map((it) => ({ list, ...it })),
  );
  /** @type {Columns<Finding & {list: string}>} */
  const columns = {
    Finding: ({ list }) => badge(list, "bad"),
    Kind: ({ kind }) => kind,
    Name: ({ name }) => code(name),
    Detail: ({ detail }) => prose(detail),
  };
  const more = findings.length > MAX_FINDINGS && [
    `These are the first ${MAX_FINDINGS} of ${counted(findings.length, "finding")}. `,
  ];
  return h(
    "section",
    { class: "panel" },
    table(findings.slice(0, MAX_FINDINGS), columns, "Nothing has leaked, and nothing is missing."),
    findings.length > 0 &&
      h("p", { class: "caption" }, more, code("ironlease audit"), " lists them all, and can delete leaks."),
  );
}

export function auditPage() {
  const audit = reading(
    () => "/fleet/v1/audit",
    drawAudit,
    (url) => get(url, AUDIT_TIMEOUT_MS),
  );
  /** @type {Promise<unknown> | undefined} */
  let once;
  const about =
    "The audit compares what exists with what is recorded. It runs once each time that this page is opened.";
  return page("Audit", about, { ...audit, load: async () => (once ??= audit.load?.()) });
}
