//! Opens repair tickets, and adds to their history.

use ironlease_types::{Evidence, Hint, Id, Unknown, after};

use crate::records::{Incident, Node, Occurrence, Ticket, TicketEntry, TicketEvent};
use crate::transaction::Draft;

/// The opening entry and the latest others.
const MAX_HISTORY: usize = 20;

impl Ticket {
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
            incident: None,
            unknown: Unknown::new(),
        }
    }

    pub(super) fn open_for_incident(
        draft: &mut Draft,
        group: &str,
        incident: Incident,
        hint: Hint,
        evidence: Evidence,
    ) -> Id<Self> {
        let ticket = Self { incident: Some(Box::new(incident)), ..Self::new(draft, group, hint, evidence) };
        ticket.write(draft, TicketEvent::Opened, None)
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
        ticket.write(draft, TicketEvent::Opened, None)
    }

    /// Adds to the history of a ticket that is still open.
    pub(super) fn record(draft: &mut Draft, id: Id<Self>, event: TicketEvent, note: Option<String>) {
        if let Some(ticket) = draft.get(id).filter(Self::is_open) {
            ticket.write(draft, event, note);
        }
    }

    fn write(mut self, draft: &mut Draft, event: TicketEvent, note: Option<String>) -> Id<Self> {
        let id = self.id;
        if self.history.len() >= MAX_HISTORY {
            self.history.remove(1);
        }
        self.history.push(TicketEntry { at: draft.now, event, note });
        self.resolved_at = (event == TicketEvent::Resolved).then_some(draft.now);
        let occurrence = match event {
            TicketEvent::Opened => Occurrence::TicketOpened,
            TicketEvent::CheckStarted => Occurrence::CheckStarted,
            TicketEvent::CheckFailed => Occurrence::CheckFailed,
            TicketEvent::Resolved => Occurrence::TicketResolved,
        };
        draft.emit(id, &occurrence(&self.published()));
        draft.put(self);
        id
    }
}
