//! Hosts that break while they run: a BMC's critical state, and a report by a tenant or a monitor.
//!
//! Invariant: a complaint never touches a tenant. Its node is held in the commit in which it becomes available.

use ironlease_types::names::{MAX_TEXT_CHARS, check_length};
use ironlease_types::{Cause, Evidence, Id, Refusal};

use super::judgement::hint_for;
use super::repair::lift_holds;
use crate::cache::Fleet;
use crate::records::{Complaint, Hold, HoldBasis, HoldKind, Node, Quarantine, Ticket, TicketEvent};
use crate::transaction::Draft;

/// Returns the ticket, which is the one that is open if the node has been reported before.
pub fn report(draft: &mut Draft, mut node: Node, reason: &str) -> Result<Id<Ticket>, Refusal> {
    let ticket = node.take_report(draft, reason)?;
    draft.put(node);
    Ok(ticket)
}

pub(crate) fn alarm_evidence(alarm: &str) -> Evidence {
    Evidence::new(Cause::HealthCritical, format!("The BMC shows {alarm}."))
}

impl Node {
    pub(crate) fn take_report(&mut self, draft: &mut Draft, reason: &str) -> Result<Id<Ticket>, Refusal> {
        check_length("reason", Some(reason), MAX_TEXT_CHARS)?;
        if reason.trim().is_empty() {
            return Err(Refusal::invalid("A report needs a reason. Say what is wrong with the machine."));
        }
        let by = draft.origin.user.as_ref().map(|user| format!(" by {user}")).unwrap_or_default();
        let detail = format!("It was reported{by}: {}.", reason.trim().trim_end_matches('.'));
        Ok(self.complain(draft, Evidence::new(Cause::HostReported, detail)))
    }

    fn ticket_for<'a>(&self, fleet: &'a Fleet, cause: Cause) -> Option<&'a Ticket> {
        self.open_tickets().filter_map(|id| fleet.get(id)).find(|ticket| ticket.evidence.cause == cause)
    }

    fn complain(&mut self, draft: &mut Draft, evidence: Evidence) -> Id<Ticket> {
        if let Some(open) = self.ticket_for(draft.fleet, evidence.cause) {
            return open.id;
        }
        let hint = hint_for(draft, self, &evidence);
        let ticket = Ticket::open_for_node(draft, self, hint, evidence);
        self.complaints.push(Complaint { ticket, is_spared: false });
        // A member sets no hold, so the node's own actor does.
        if draft.project().is_none() {
            self.hold_for_complaint(draft);
        }
        ticket
    }

    /// For a poll. A state that stays critical opens one ticket, so one that a person has accepted opens no other.
    /// Returns whether it was news.
    pub(crate) fn note_alarm(&mut self, draft: &mut Draft, alarm: Option<String>) -> bool {
        if self.is_observed() || self.alarm.is_some() == alarm.is_some() || !draft.fleet.is_read_by_all(6) {
            return false;
        }
        let ticket = self.ticket_for(draft.fleet, Cause::HealthCritical);
        match (&alarm, ticket.filter(|ticket| !ticket.needs_person)) {
            (Some(alarm), _) => _ = self.complain(draft, alarm_evidence(alarm)),
            (None, Some(ticket)) => {
                let note = "The BMC no longer shows a critical state.";
                lift_holds(draft, self, note, |hold| hold.ticket() == Some(ticket.id));
                self.close_complaints(draft, note, |id| id == ticket.id);
                self.hold_for_complaint(draft);
            }
            (None, None) => {}
        }
        self.alarm = alarm.map(Into::into);
        true
    }

    pub(crate) fn hold_for_complaint(&mut self, draft: &mut Draft) {
        let Some(place) = self.due_complaint() else { return };
        let Ok(generation) = Quarantine::admit(draft, &self.settings.conductor_group) else {
            return self.complaints.iter_mut().for_each(|complaint| complaint.is_spared = true);
        };
        let ticket = self.complaints.remove(place).ticket;
        let reason = draft.peek(ticket).map(|ticket| ticket.hint.one_line());
        let basis = HoldBasis::Confirmed { kind: HoldKind::HardwareFault, generation, ticket };
        self.holds.push(Hold::new(basis, reason, draft.now));
    }

    pub(crate) fn close_complaints(
        &mut self,
        draft: &mut Draft,
        note: &str,
        chosen: impl Fn(Id<Ticket>) -> bool,
    ) {
        for complaint in self.complaints.extract_if(.., |complaint| chosen(complaint.ticket)) {
            Ticket::record(draft, complaint.ticket, TicketEvent::Resolved, Some(note.to_owned()));
        }
    }
}
