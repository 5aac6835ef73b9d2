//! Nodes and their repair tickets.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;
use uuid::Uuid;

use super::Time;
use crate::hardware::Power;
use crate::{Hint, Logs, State, Timestamp};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NodeView<H = Hint> {
    pub uuid: Uuid,
    pub name: Option<String>,
    pub provision_state: State,
    pub power_state: Option<Power>,
    pub instance_uuid: Option<Uuid>,
    pub instance_name: Option<String>,
    /// Set if that instance is one of this API's, and not one of Nova's or an allocation.
    pub instance: Option<Uuid>,
    pub resource_class: Option<String>,
    /// Its rack and the like, by the property's name.
    #[serde(default)]
    pub failure_domains: BTreeMap<String, String>,
    pub serial_number: Option<String>,
    /// The project that Ironic's API calls its `owner`.
    pub project: Option<String>,
    pub lessee: Option<String>,
    pub conductor_group: String,
    pub observed: bool,
    #[serde(default)]
    pub restored: bool,
    pub waiting_for: Option<String>,
    /// The conductor that owns it.
    pub owner: Option<String>,
    pub reservation: Option<String>,
    pub reserved_since: Option<Time>,
    pub operation: Option<String>,
    #[serde(default)]
    pub operation_uuid: Option<Uuid>,
    pub operation_started_at: Option<Time>,
    pub step: Option<String>,
    /// Set until it has come to its end.
    pub intake: Option<IntakeView>,
    /// What its BMC shows of a critical state.
    pub alarm: Option<String>,
    /// Its open tickets, whether or not they hold it.
    #[serde(default)]
    pub tickets: Vec<Uuid>,
    pub holds: Vec<HoldView>,
    pub cooling_off_until: Option<Time>,
    /// The ticket of the incident that keeps it out of placement.
    pub incident: Option<Uuid>,
    /// Its BMC or a boot check has shown that its tenant's system started.
    #[serde(default)]
    pub boot_verified: bool,
    pub hint: Option<H>,
    /// The caller has it only as the tenant of a service such as Nova, and can neither command it nor read its tickets.
    #[serde(default)]
    pub is_only_shown: bool,
    /// What is wrong with it now: the hint of its open ticket, or of a failure that still keeps it out of service.
    pub problem: Option<H>,
    /// The end of the serial console's output in its last failure. Only an admin who asks for the one node gets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub console_output: Option<String>,
}

impl<H> NodeView<H> {
    /// What to call it in a message.
    pub fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.uuid.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum IntakeStage {
    Manage,
    Inspect,
    BurnIn,
    Clean,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct IntakeView {
    pub stage: IntakeStage,
    /// False if its stage has failed, or its node is held.
    pub is_running: bool,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewIntake {
    /// The least time for each of the CPUs, the memory and the disks. 0 leaves the burn-in out.
    pub burn_in_secs: Option<u32>,
}

/// That a machine is bad.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Report {
    pub reason: String,
}

/// One reason for maintenance.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct HoldView {
    pub kind: String,
    pub reason: Option<String>,
    pub since: Time,
    pub ticket: Option<Uuid>,
    pub expires: Option<Time>,
}

/// A repair ticket, as it is both served and published.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TicketView<H = Hint> {
    pub uuid: Uuid,
    #[schemars(extend("enum" = ["open", "resolved"]))]
    pub state: String,
    pub node: Option<Uuid>,
    pub node_name: Option<String>,
    pub vendor: Option<String>,
    pub serial_number: Option<String>,
    pub conductor_group: String,
    /// What the nodes of an incident have in common.
    pub shared: Option<SharedView>,
    pub hint: H,
    pub evidence: EvidenceView,
    pub needs_person: bool,
    pub earlier_tickets: Vec<Time>,
    pub opened_at: Time,
    pub resolved_at: Option<Time>,
    pub history: Vec<TicketEntry>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SharedView {
    /// `conductor_group`, `conductor`, `boot_file`, or a failure domain such as `rack`.
    pub kind: String,
    pub name: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EvidenceView {
    pub code: String,
    pub detail: String,
    pub logs: Option<Box<Logs>>,
}

/// An entry of a ticket's history. It is stored in this form too.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TicketEntry {
    #[schemars(with = "Time")]
    pub at: Timestamp,
    pub event: TicketEvent,
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TicketEvent {
    Opened,
    CheckStarted,
    CheckFailed,
    Resolved,
}

/// A request to resolve a ticket.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resolution {
    pub note: Option<String>,
    /// A person has looked at the machine, as is needed where it keeps breaking or no check can tell.
    #[serde(default)]
    pub inspected: bool,
}

/// What a serial console's WebSocket says in a text message. The machine's own bytes are in binary ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConsoleNotice {
    pub message: String,
    /// Set in the last notice of a console that is not worth opening again unasked.
    pub is_final: bool,
}

/// Reads a filter of nodes, such as `rack=r1,r2,resource_class=gpu`. A pattern with no name is another of the last one's.
pub fn parse_filter(text: &str) -> Result<Vec<(String, Vec<String>)>, &'static str> {
    let mut filters = Vec::<(String, Vec<String>)>::new();
    for part in text.split(',') {
        match (part.split_once('='), filters.last_mut()) {
            (Some((name, pattern)), _) => filters.push((name.trim().into(), vec![pattern.into()])),
            (None, Some((_, patterns))) => patterns.push(part.into()),
            (None, None) => return Err("Write a filter as NAME=PATTERN, such as rack=r1,r2 or name=web-*."),
        }
    }
    Ok(filters)
}
