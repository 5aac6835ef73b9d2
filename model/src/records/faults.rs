//! What is kept about faults: repair tickets, how requests have fared, and the cap on holds.

use ironlease_types::fleet::{EvidenceView, TicketView, Time};
pub use ironlease_types::fleet::{TicketEntry, TicketEvent};
use ironlease_types::{Cause, Evidence, Hint, Id, Timestamp, Unknown};
use serde::{Deserialize, Serialize};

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
    fn tags(&self) -> Vec<Tag> {
        self.node.map(Tag::TicketOf).into_iter().chain(self.is_open().then_some(Tag::OpenTicket)).collect()
    }
}

impl Ticket {
    pub fn is_open(&self) -> bool {
        self.resolved_at.is_none()
    }

    pub fn state(&self) -> &'static str {
        if self.is_open() { "open" } else { "resolved" }
    }

    /// The form in which it is both served and published.
    pub fn published(&self) -> TicketView {
        let Evidence { cause, detail, logs, .. } = self.evidence.clone();
        TicketView {
            uuid: self.id.uuid(),
            state: self.state().into(),
            node: self.node.map(Id::uuid),
            node_name: self.node_name.clone(),
            vendor: self.vendor.clone(),
            serial_number: self.serial_number.clone(),
            conductor_group: self.conductor_group.clone(),
            hint: self.hint.clone(),
            evidence: EvidenceView { code: cause.to_string(), detail, logs },
            needs_person: self.needs_person,
            earlier_tickets: self.earlier_tickets.iter().copied().map(Time).collect(),
            opened_at: Time(self.opened_at),
            resolved_at: self.resolved_at.map(Time),
            history: self.history.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trial {
    pub(crate) id: Id<Trial>,
    pub worked: bool,
    /// A machine took the image and powered on, but could not tell whether it booted.
    pub(crate) attached: bool,
    /// How many suspicions it has raised.
    pub(crate) failures: u64,
    /// The suspicions up to this number were the request's fault.
    pub(crate) cleared_through: u64,
    /// Different nodes that it failed on.
    pub(crate) witnesses: Vec<Id<Node>>,
    /// The different ways in which it failed.
    pub(crate) causes: Vec<Cause>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Trial {}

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

impl Record for Quarantine {}

impl Quarantine {
    pub fn id_for(group: &str) -> Id<Self> {
        Id::derived(&[group.as_bytes()])
    }
}
