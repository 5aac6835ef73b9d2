// What the console reads of the API's answers, for its JSDoc comments. This file is not served.

interface Hint {
  fault: string;
  certainty: string;
  code: string;
  message: string;
  node: string | null;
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
  serial_number: string | null;
  owner: string | null;
  reservation: string | null;
  reserved_since: string | null;
  operation: string | null;
  operation_started_at: string | null;
  step: string | null;
  holds: Hold[];
  cooling_off_until: string | null;
  hint: Hint | null;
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

interface Ticket {
  uuid: string;
  state: string;
  node: string | null;
  node_name: string | null;
  conductor_group: string;
  hint: Hint;
  needs_person: boolean;
  opened_at: string;
  history: { at: string; event: string; note: string | null }[];
}

interface Stack {
  id: string;
  project: string;
  stack_name: string;
  description: string;
  stack_status: string;
  stack_status_reason: string;
  creation_time: string;
  updated_time: string | null;
}

interface StackResource {
  path: string;
  resource_type: string;
  resource_status: string;
  resource_status_reason: string;
}

interface LoggedEvent {
  type: string;
  at: string;
  subject: string;
  by?: string | null;
  data: any;
}

type Content = Node | string | number | null | undefined | false | Content[];

interface Page {
  title: string;
  element: HTMLElement;
  /** Draws what is known. */
  render(): void;
  /** Reads what only this page needs. */
  load?(): Promise<void>;
}
