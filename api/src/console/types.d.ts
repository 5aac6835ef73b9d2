// What the console reads of the API's answers, for its JSDoc comments. This file is not served.

interface Login {
  user: string | null;
  role: "admin" | "member" | "reader";
  project: string | null;
}

interface Hint {
  fault: "client" | "host" | "service";
  certainty: string;
  code: string;
  message: string;
  node: string | null;
  instance: string | null;
  at: string;
}

interface Hold {
  kind: string;
  reason: string | null;
  since: string;
}

interface Machine {
  uuid: string;
  name: string | null;
  provision_state: string;
  power_state: string | null;
  instance_uuid: string | null;
  instance_name: string | null;
  instance: string | null;
  resource_class: string | null;
  failure_domains: Record<string, string>;
  serial_number: string | null;
  project: string | null;
  lessee: string | null;
  conductor_group: string;
  observed: boolean;
  waiting_for: string | null;
  owner: string | null;
  reservation: string | null;
  reserved_since: string | null;
  operation: string | null;
  operation_uuid: string | null;
  operation_started_at: string | null;
  step: string | null;
  intake: { stage: string; is_running: boolean } | null;
  alarm: string | null;
  tickets: string[];
  holds: Hold[];
  cooling_off_until: string | null;
  incident: string | null;
  hint: Hint | null;
  problem: Hint | null;
  is_only_shown: boolean;
  console_output?: string;
}

/** A node as Ironic's API shows it. */
interface IronicNode {
  description: string | null;
  driver: string;
  console_interface: string | null;
  traits: string[];
}

interface Conductor {
  name: string;
  conductor_group: string;
  version: string;
  joined_at: string;
  lease_ttl_secs: number;
  reservations: number;
  evicted: boolean;
}

interface Departure {
  uuid: string;
  name: string;
  conductor_group: string;
  joined_at: string;
  left_at: string;
  reason: string;
  is_missing: boolean;
}

interface Ticket {
  uuid: string;
  state: string;
  node: string | null;
  node_name: string | null;
  vendor: string | null;
  serial_number: string | null;
  conductor_group: string;
  shared?: { kind: string; name: string } | null;
  hint: Hint;
  evidence: { code: string; detail: string; logs?: Record<string, string | null> | null };
  needs_person: boolean;
  earlier_tickets: string[];
  opened_at: string;
  resolved_at: string | null;
  history: { at: string; event: string; note: string | null }[];
}

/** What instances, groups, rollouts and stacks have in common. */
interface Undertaking {
  uuid: string;
  name: string;
  hint: Hint | null;
  created_at: string;
  updated_at: string | null;
}

interface Instance extends Undertaking {
  state: string;
  step: string | null;
  waiting_for: string | null;
  node: string | null;
  node_name: string | null;
  attempts: { node: string; node_name: string | null; started_at: string; hint: Hint | null }[];
  max_attempts: number;
  image: string;
  addresses: string[];
  networks: string[];
  stack: string | null;
  group: string | null;
  resource_class: string | null;
  traits: string[];
  failure_domain: string | null;
  owner: string | null;
}

interface Group extends Undertaking {
  state: string;
  step: string | null;
  waiting_for: string | null;
  count: number;
  members: Record<string, number>;
  spread_over: string | null;
  failure_domains: Record<string, number>;
  image: string;
  resource_class: string | null;
  owner: string | null;
}

interface Rollout extends Undertaking {
  state: string;
  waiting_for: string | null;
  group: string | null;
  stack: string | null;
  image: string | null;
  runbook: string | null;
  batch: number;
  max_failures: number;
  counts: Record<string, number>;
}

interface Turn {
  node: string | null;
  node_name: string | null;
  instance: string | null;
  instance_name: string | null;
  resource: string | null;
  state: string;
  reason: string | null;
  hint: Hint | null;
}

interface Stack extends Undertaking {
  project: string;
  description: string;
  status: string;
  reason: string;
}

interface StackResource {
  path: string;
  type: string;
  status: string;
  reason: string;
  hint: Hint | null;
  instance: string | null;
}

interface Snapshot {
  uuid: string;
  name: string | null;
  status: string;
  reason: string;
  hint: Hint | null;
  created_at: string;
}

interface LoggedEvent {
  type: string;
  at: string;
  subject: string;
  by?: string | null;
  data: any;
}

/** The first items of a list, and how many it has. */
interface Some<Item> {
  items: Item[];
  total: number;
}

/** A serial console's screen. A run is text, and the numbers of its two colours. */
interface Picture {
  earlier: string[];
  rows: [string, number, number][][];
}

type Content = Node | string | number | null | undefined | false | Content[];
type Tone = "host" | "service" | "client" | "held" | "busy" | "good" | "free" | "idle" | "bad";
type Columns<Row> = Record<string, (row: Row) => Content>;

interface Part {
  element: HTMLElement;
  /** Draws what is known. */
  render(): void;
  /** Reads what it needs, and never fails: a failure is one of the things that it draws. */
  load?(): Promise<unknown>;
}

interface Page extends Part {
  title: string;
  close?(): void;
}
