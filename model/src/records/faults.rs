//! What is kept about faults: repair tickets, how requests have fared, and the cap on holds.

use ironlease_types::{Cause, Evidence, Hint, Id, Timestamp, Unknown};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::Display;

use super::{Node, Record, Tag};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub id: Id<Ticket>,
    /// `None` for the ticket of a conductor group that has reached its quarantine cap.
    pub node: Option<Id<Node>>,
    pub node_name: Option<String>,
    pub vendor: Option<String>,
    pub serial_number: Option<String>,
    pub conductor_group: String,
    pub hint: Hint,
    pub evidence: Evidence,
    /// The node keeps coming back broken, so automation may not resolve this.
    pub needs_person: bool,
    /// When the node's recent tickets before this one were opened.
    pub earlier_tickets: Vec<Timestamp>,
    pub opened_at: Timestamp,
    pub resolved_at: Option<Timestamp>,
    pub history: Vec<TicketEntry>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Ticket {
    fn id(&self) -> Id<Self> {
        self.id
    }

    fn tags(&self) -> Vec<Tag> {
        self.node.map(Tag::TicketOf).into_iter().chain(self.is_open().then_some(Tag::OpenTicket)).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TicketEntry {
    pub at: Timestamp,
    pub event: TicketEvent,
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TicketEvent {
    Opened,
    CheckStarted,
    CheckFailed,
    Resolved,
}

impl Ticket {
    pub fn is_open(&self) -> bool {
        self.resolved_at.is_none()
    }

    pub fn state(&self) -> &'static str {
        if self.is_open() { "open" } else { "resolved" }
    }

    /// The form in which it is both served and published.
    pub fn published(&self) -> Value {
        json!({
            "uuid": self.id,
            "state": self.state(),
            "node": self.node,
            "node_name": self.node_name,
            "vendor": self.vendor,
            "serial_number": self.serial_number,
            "conductor_group": self.conductor_group,
            "hint": self.hint,
            "evidence": {"code": self.evidence.cause, "detail": self.evidence.detail, "logs": self.evidence.logs},
            "needs_person": self.needs_person,
            "earlier_tickets": self.earlier_tickets,
            "opened_at": self.opened_at,
            "resolved_at": self.resolved_at,
            "history": self.history,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub(crate) id: Id<Trial>,
    pub worked: bool,
    /// A machine took the image and powered on, but could not tell whether it booted.
    pub(crate) attached: bool,
    /// How many doubts it has raised.
    pub(crate) failures: u64,
    /// The doubts up to this number were the request's fault.
    pub(crate) cleared_through: u64,
    /// Different nodes that it failed on.
    pub(crate) witnesses: Vec<Id<Node>>,
    /// The different ways in which it failed.
    pub(crate) causes: Vec<Cause>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Trial {
    fn id(&self) -> Id<Self> {
        self.id
    }
}

/// One for each conductor group. Every new automatic hold rewrites it, so two conductors cannot both
/// take the last place. The count itself is the replica's, and so cannot drift.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quarantine {
    pub(crate) conductor_group: String,
    /// Only holds of this generation count.
    pub(crate) generation: u64,
    pub(crate) ticket: Option<Id<Ticket>>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Quarantine {
    fn id(&self) -> Id<Self> {
        Self::id_for(&self.conductor_group)
    }
}

impl Quarantine {
    pub fn id_for(group: &str) -> Id<Self> {
        Id::derived(&[group.as_bytes()])
    }
}
