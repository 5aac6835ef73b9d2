//! What becomes of a node that is suspected or cooling off, as more is known or its time is up.

use ironlease_types::{Cause, Certainty, Evidence, Timestamp, after, is_from_the_future};

use super::check::check_steps;
use super::judgement::{ask_for_person, confirm_by_control, hosts_instance};
use super::repair::lift_holds;
use super::trial::Control;
use crate::cache::Fleet;
use crate::records::{Cooling, Goal, Hold, Inquiry, Node, Suspicion, Tag, Ticket, Trial};
use crate::transaction::Draft;

const NOT_BORNE_OUT: &str =
    "The same has worked on another machine, but no check of this one has borne that out.";

enum Finding {
    /// It is this node's turn for the remedies, or for its retest.
    Examine(Inquiry),
    /// It has a tenant or an operator's hold by now, or has waited too long for its turn.
    NoRemedy,
    /// The same has worked on another machine.
    Confirmed,
    /// A person should look, though the fault may be another's. The text says why.
    Unproven(&'static str),
    /// It was not this host's fault.
    Cleared,
    /// It starts, and was not alone in failing.
    Shared,
    Expired,
    CooledOff,
}

impl Node {
    fn finding(&self, fleet: &Fleet, now: Timestamp) -> Option<Finding> {
        let is_due = self.review_time().is_some_and(|time| time <= now);
        match (self.automatic_hold().and_then(Hold::suspicion), &self.cooling) {
            (Some(suspicion), _) => self.finding_for(suspicion, is_due, fleet, now),
            (None, Some(cooling)) => (is_due || cooling.is_over(fleet, now)).then_some(Finding::CooledOff),
            (None, None) => None,
        }
    }

    fn finding_for(
        &self,
        suspicion: &Suspicion,
        is_due: bool,
        fleet: &Fleet,
        now: Timestamp,
    ) -> Option<Finding> {
        let (trial, cause) = (fleet.get(suspicion.trial), suspicion.evidence.cause);
        let is_unexamined = self.automatic_hold().is_some_and(|hold| self.remedied_at < Some(hold.since));
        let may_be_retested = self.may_be_examined(fleet)
            && (matches!(suspicion.inquiry, Inquiry::AgentControl | Inquiry::ControlBoot)
                || (suspicion.inquiry == Inquiry::Control && cause == Cause::AgentSilent && is_unexamined));
        let has_started =
            suspicion.has_booted || (suspicion.inquiry == Inquiry::Unprovable && !cause.is_of_agents_boot());
        let examine = |inquiry| {
            let is_its_turn = fleet.count(&Tag::Remedying(self.quarantine_id())) < fleet.remedies_at_once;
            (is_its_turn && !hosts_instance(self)).then_some(Finding::Examine(inquiry))
        };
        match (suspicion.inquiry, trial.and_then(|trial| trial.control(suspicion, fleet, now))) {
            (Inquiry::Remedies | Inquiry::Retest, _) if is_due || !self.may_be_touched() => {
                Some(Finding::NoRemedy)
            }
            (inquiry @ (Inquiry::Remedies | Inquiry::Retest), _) => examine(inquiry),
            _ if !cause.is_suspected() => Some(Finding::NoRemedy),
            _ if trial.is_some_and(|trial| trial.clears(suspicion)) => Some(Finding::Cleared),
            // What kept the agent from starting here may have been mended in between.
            (_, Some(Control::Since)) if may_be_retested && !is_due => examine(Inquiry::Retest),
            // An agent that was silent on a tenant's network is tried on the operator's.
            (Inquiry::Control, None)
                if may_be_retested && !is_due && trial.is_some_and(Trial::is_of_network) =>
            {
                examine(Inquiry::Control)
            }
            // Or it may have begun since that success, which a boot of the agent here and a control boot will tell.
            (Inquiry::Control, Some(Control::Before)) if may_be_retested && !is_due => {
                examine(Inquiry::Control)
            }
            (_, Some(_)) if has_started && trial.is_some_and(|trial| trial.was_shared(suspicion)) => {
                Some(Finding::Shared)
            }
            // A success cannot tell such a failure from an outage that is over.
            (Inquiry::Unprovable, Some(_)) => Some(Finding::Unproven(NOT_BORNE_OUT)),
            (Inquiry::Control, Some(control))
                if has_started
                    || cause == Cause::AgentLost
                    || (cause == Cause::AgentSilent && control == Control::Before) =>
            {
                Some(Finding::Unproven(NOT_BORNE_OUT))
            }
            (Inquiry::AgentControl, None) | (Inquiry::ControlBoot, None | Some(Control::Before)) => {
                is_due.then_some(Finding::Unproven("No other machine has shown whether the agent starts."))
            }
            (_, Some(_)) => Some(Finding::Confirmed),
            (Inquiry::Control | Inquiry::Unprovable, None) => is_due.then_some(Finding::Expired),
        }
    }

    pub fn needs_review(&self, fleet: &Fleet, now: Timestamp) -> bool {
        self.work.is_none() && !self.is_observed() && self.finding(fleet, now).is_some()
    }

    /// Whether it may be waiting for its turn to be examined, which no change of its own record announces.
    pub(crate) fn awaits_its_turn(&self, fleet: &Fleet) -> bool {
        self.automatic_hold()
            .and_then(Hold::suspicion)
            .is_some_and(|it| it.inquiry != Inquiry::Control || it.evidence.cause == Cause::AgentSilent)
            && fleet.count(&Tag::Remedying(self.quarantine_id())) >= fleet.remedies_at_once
    }

    /// Acts on what has become known about its failure.
    pub fn review(mut self, draft: &mut Draft) {
        let finding = self.needs_review(draft.fleet, draft.now).then(|| self.finding(draft.fleet, draft.now));
        let Some(finding) = finding.flatten() else { return };
        let evidence = self.suspicion().map(|suspicion| suspicion.evidence.clone());
        let was_excused = self.was_excused(draft);
        match (finding, evidence) {
            (Finding::CooledOff, _) | (_, None) => {
                let Some(cause) = self.cooling.as_ref().map(|cooling| cooling.cause) else { return };
                let steps =
                    check_steps(draft, &self, cause, self.has_failed_empty() && self.may_be_touched(), None);
                self.start(draft, Goal::Recheck, &steps);
            }
            (Finding::Examine(inquiry), _) => self.start_examination(draft, inquiry),
            (Finding::NoRemedy, _) => self.await_control(draft, ""),
            (Finding::Confirmed, Some(evidence)) => confirm_by_control(draft, &mut self, evidence),
            (Finding::Unproven(why), Some(evidence)) => {
                ask_for_person(draft, &mut self, evidence.and(why), Certainty::Suspected)
            }
            (Finding::Shared, Some(evidence)) if was_excused => ask_for_person(
                draft,
                &mut self,
                evidence.and("That has happened before."),
                Certainty::Suspected,
            ),
            (Finding::Shared, Some(evidence)) => {
                self.clear_of(draft, &evidence);
                self.excused_at = Some(draft.now);
            }
            (Finding::Cleared, Some(evidence)) => self.clear_of(draft, &evidence),
            (Finding::Expired, _) => self.release(draft),
        }
        self.return_to_pool_if_due(draft);
        draft.put(self);
    }

    pub(super) fn was_excused(&self, draft: &Draft) -> bool {
        self.excused_at.is_some_and(|at| after(at, draft.policy.relapse_window) > draft.now)
    }

    /// A node whose agent does not start is of no use yet, whoever is at fault.
    pub(super) fn clear_of(&mut self, draft: &mut Draft, evidence: &Evidence) {
        let kind = self.automatic_hold().map(Hold::kind);
        let trial = self.suspicion().and_then(|suspicion| draft.fleet.get(suspicion.trial));
        let was_on_tenants_network = trial.is_some_and(Trial::is_of_network);
        let file =
            self.boot_file(draft).filter(|_| evidence.cause.is_of_agents_boot() && !was_on_tenants_network);
        self.release(draft);
        self.remedied_at = None;
        if let Some((kind, file)) = kind.zip(file) {
            self.join_incident(draft, kind, evidence.cause, file.clone(), &file.explain(evidence));
        }
    }

    /// Lifts its suspicion, with no ticket.
    pub(super) fn release(&mut self, draft: &mut Draft) {
        self.automatic_hold().map(Hold::kind).into_iter().for_each(|kind| self.resume_later(kind));
        lift_holds(draft, self, "", |hold| hold.suspicion().is_some());
    }
}

impl Cooling {
    fn is_over(&self, fleet: &Fleet, now: Timestamp) -> bool {
        let has_ended = |id| {
            fleet
                .get::<Ticket>(id)
                .is_none_or(|it| !it.is_open() || it.incident.as_ref().is_some_and(|it| it.has_recovered))
        };
        let is_cleared = |it: &Suspicion| fleet.get(it.trial).is_some_and(|trial| trial.clears(it));
        self.incident.is_some_and(has_ended)
            || self.suspicion.as_ref().is_some_and(is_cleared)
            || self.since.is_some_and(|since| is_from_the_future(since, now))
    }
}
