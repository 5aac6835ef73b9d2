//! The harmless remedies that are tried before a person is asked, and the boots that serve as controls.
//!
//! Invariant: only a machine with no tenant and no operator's hold is touched, and its disks never are.

use ironlease_types::{Cause, Certainty, State, after};

use super::check::{BOOT_OF_AGENT, check_steps};
use super::judgement::ask_for_person;
use crate::cache::Fleet;
use crate::decisions::node::{agent_image, names_agent_image};
use crate::records::{Goal, HoldBasis, Inquiry, Location, Node, Quarantine, Step, Suspicion, Tag};
use crate::transaction::Draft;

impl Node {
    pub(super) fn may_be_touched(&self) -> bool {
        !self.is_occupied() && !self.has_operator_hold() && !self.settings.disable_power_off
    }

    /// Whether the remedies could mend this failure, and a check that runs no tenant's system would then show it.
    pub(super) fn has_remedies(
        &self,
        draft: &Draft,
        cause: Cause,
        iso: Option<&Location>,
        is_back: bool,
    ) -> bool {
        use Cause::*;
        let can_tell = match cause {
            BmcError | BmcCommandRefused | BootSettingIgnored | PowerOnFailed | PowerOffFailed => true,
            BmcUnreachable | BmcTimeout => is_back,
            MediaRefused if iso.is_some() => true,
            MediaRefused | BootSilent | AgentSilent | AgentLost => names_agent_image(draft, self),
            _ => false,
        };
        let were_tried =
            self.remedied_at.is_some_and(|at| after(at, draft.policy.relapse_window) > draft.now);
        can_tell && !were_tried && self.may_be_examined(draft.fleet)
    }

    pub(super) fn may_be_examined(&self, fleet: &Fleet) -> bool {
        self.may_be_touched() && fleet.remedies_at_once > 0 && fleet.is_read_by_all(3)
    }

    pub(super) fn held_suspicion(&mut self) -> Option<&mut Suspicion> {
        self.holds.iter_mut().find_map(|hold| match &mut hold.basis {
            HoldBasis::Suspected { suspicion, .. } => Some(suspicion),
            _ => None,
        })
    }

    pub(super) fn start_examination(&mut self, draft: &mut Draft, inquiry: Inquiry) {
        let Some(suspicion) = self.held_suspicion() else { return };
        suspicion.inquiry = inquiry;
        // A BMC that answers reads again has yet to show that it takes commands.
        let cause = Some(suspicion.evidence.cause)
            .filter(|cause| !cause.is_out_of_reach())
            .unwrap_or(Cause::BmcError);
        let mut steps =
            check_steps(draft, self, cause, true, self.automatic_hold().and_then(|hold| hold.iso.as_deref()));
        if inquiry == Inquiry::Remedies {
            // A BMC cannot keep a system that has started from answering its boot check.
            steps.splice(..0, (cause != Cause::BootSilent).then_some(Step::ResetBmc));
        }
        self.remedied_at = Some(draft.now);
        Quarantine::take_turn(draft, &self.settings.conductor_group);
        self.start(draft, Goal::Recheck, &steps);
    }

    /// Has a free machine that is off boot the same agent, in the same way. Returns whether there is one.
    pub(super) fn start_control_boot(&self, draft: &mut Draft) -> bool {
        let agent_of = |node: &Node| agent_image(draft.policy, node, &Goal::Deploy).ok();
        let (fleet, agent) = (draft.fleet, agent_of(self));
        let is_fit = |other: &&Node| {
            other.state == State::Available
                && other.is_in_service()
                && other.work.is_none()
                && other.is_at_rest()
                && other.may_be_touched()
                && !(other.is_claimed() || other.is_observed())
                && other.settings.driver.has_machine
                && agent_of(other) == agent
        };
        let found = fleet.listed::<Node>(&Tag::InGroup(self.quarantine_id())).find(is_fit);
        let Some(mut other) = found.and_then(|other| draft.get(other.id)) else { return false };
        other.start(draft, Goal::Recheck, &BOOT_OF_AGENT);
        draft.put(other);
        true
    }

    /// For a suspicion that no examination has settled. Evidence that no request can cause needs no control.
    pub(crate) fn await_control(&mut self, draft: &mut Draft, why: &str) {
        let Some(suspicion) = self.held_suspicion() else { return };
        suspicion.inquiry = Inquiry::Control;
        if !suspicion.evidence.cause.is_suspected() {
            let mut evidence = suspicion.evidence.clone();
            evidence.detail.push_str(why);
            ask_for_person(draft, self, evidence, Certainty::Confirmed);
        }
    }

    /// For a machine that somebody has taken in hand: no remedy or retest is begun on it any more.
    pub(crate) fn end_examinations(&mut self) {
        self.give_way();
        let Some(suspicion) = self.held_suspicion() else { return };
        let needs_retest = suspicion.evidence.cause == Cause::AgentSilent
            || !matches!(suspicion.inquiry, Inquiry::Remedies | Inquiry::Control);
        suspicion.inquiry = if needs_retest { Inquiry::Unprovable } else { Inquiry::Control };
    }
}
