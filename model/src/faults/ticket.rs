//! Repair tickets.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::Display;

use super::Hint;
use crate::node::Node;
use crate::verdict::Evidence;
use crate::{Draft, Id, Record, Tag, Timestamp, Unknown, after};

/// The opening entry and the latest others.
const MAX_HISTORY: usize = 20;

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
    pub history: Vec<Entry>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub event: Happening,
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Happening {
    Opened,
    CheckStarted,
    CheckFailed,
    Resolved,
}

impl Record for Ticket {
    fn id(&self) -> Id<Self> {
        self.id
    }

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

    fn new(draft: &mut Draft, conductor_group: &str, hint: Hint, evidence: Evidence) -> Self {
        Self {
            id: draft.new_id(),
            node: None,
            node_name: None,
            vendor: None,
            serial_number: None,
            conductor_group: conductor_group.to_owned(),
            hint,
            evidence,
            needs_person: false,
            earlier_tickets: Vec::new(),
            opened_at: draft.now,
            resolved_at: None,
            history: Vec::new(),
            unknown: Unknown::new(),
        }
    }

    pub(super) fn open_for_group(draft: &mut Draft, group: &str, hint: Hint, evidence: Evidence) -> Id<Self> {
        Self::new(draft, group, hint, evidence).write(draft, Happening::Opened, None)
    }

    pub(super) fn open_for_node(
        draft: &mut Draft,
        node: &mut Node,
        hint: Hint,
        evidence: Evidence,
    ) -> Id<Self> {
        let policy = draft.policy;
        node.ticket_times.retain(|&time| after(time, policy.relapse_window) > draft.now);
        node.ticket_times.drain(..node.ticket_times.len().saturating_sub(policy.relapse_limit));
        let earlier_tickets = node.ticket_times.clone();
        node.ticket_times.push(draft.now);
        let ticket = Self {
            node: Some(node.id),
            node_name: node.settings.name.clone(),
            vendor: node.vendor.clone(),
            serial_number: node.serial_number.clone(),
            needs_person: node.ticket_times.len() >= policy.relapse_limit,
            earlier_tickets,
            ..Self::new(draft, &node.settings.conductor_group, hint, evidence)
        };
        ticket.write(draft, Happening::Opened, None)
    }

    /// Adds to the history of a ticket that is still open.
    pub(super) fn record(draft: &mut Draft, id: Id<Self>, event: Happening, note: Option<String>) {
        if let Some(ticket) = draft.get(id).filter(Self::is_open) {
            ticket.write(draft, event, note);
        }
    }

    fn write(mut self, draft: &mut Draft, event: Happening, note: Option<String>) -> Id<Self> {
        let id = self.id;
        if self.history.len() >= MAX_HISTORY {
            self.history.remove(1);
        }
        self.history.push(Entry { at: draft.now, event, note });
        self.resolved_at = (event == Happening::Resolved).then_some(draft.now);
        draft.emit(&format!("ticket.{event}"), id.uuid(), self.published());
        draft.put(self);
        id
    }
}
