//! What follows from a node's record.

use ironlease_types::{Hint, Refusal, RefusalKind, State};

use crate::cache::Fleet;
use crate::records::{Node, Port, Subject, Tag, Ticket};

impl Node {
    /// What is wrong with it now, as far as the tickets that are seen tell. A failure that left it in service is past.
    pub fn problem(&self, fleet: &Fleet, is_seen: impl Fn(&Ticket) -> bool) -> Option<Hint> {
        let of_ticket = |id| fleet.get(id).filter(|ticket| is_seen(ticket)).map(|ticket| ticket.hint.clone());
        let is_stuck = self.state == State::Enroll || (self.intake.is_some() && !self.is_being_taken_in());
        let is_out =
            is_stuck || self.state.is_failed() || self.automatic_hold().is_some() || self.cooling.is_some();
        let failure = self.failure.as_ref().filter(|_| is_out);
        // A later operation may have replaced or cleared the failure that it is held for.
        let of_hold = self.automatic_hold().and_then(|hold| {
            let evidence = &hold.suspicion()?.evidence;
            let is_told = failure.is_some_and(|failure| failure.cause == evidence.cause);
            (!is_told).then(|| Hint::new(evidence, Some(self.id.uuid()), hold.since))
        });
        self.open_tickets()
            .find_map(of_ticket)
            .or(of_hold)
            .or_else(|| Some(failure?.hint.clone()))
            .or_else(|| of_ticket(self.incident()?))
    }

    pub fn ports<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Port> + use<'a> {
        fleet.listed(&Tag::PortOf(self.id))
    }

    pub(crate) fn require_idle(&self, fleet: &Fleet) -> Result<(), Refusal> {
        let Some(work) = self.work.as_ref().filter(|_| !self.takes_requests()) else { return Ok(()) };
        let host = fleet.owner(Subject::Node(self.id)).map_or("(none yet)", |owner| &owner.name);
        Err(Refusal::new(
            RefusalKind::Busy,
            format!(
                "Node {} is locked by host {host}, which is running its {} operation. Retry when that has ended.",
                self.label(),
                work.goal.name()
            ),
        ))
    }

    pub(crate) fn require_unprotected(&self) -> Result<(), Refusal> {
        if !self.settings.protected {
            return Ok(());
        }
        let message = format!(
            "Node {} is protected. Unset `protected` to undeploy, rebuild or delete it.",
            self.label()
        );
        Err(Refusal::new(RefusalKind::Forbidden, message))
    }
}
