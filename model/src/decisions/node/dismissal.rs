//! The end of an idle agent: when its time is up, or before an operation that expects a machine without one.
//!
//! Invariant: the machine is powered off only right after its agent has answered, since another system may have taken
//! its place. Until then the agent stays on record, so a dismissal that is cut short is made again.

use ironlease_types::Timestamp;
use ironlease_types::hardware::{Management, Power};

use crate::cache::Fleet;
use crate::records::{Goal, Node, Step, Work};
use crate::transaction::Draft;

const ONCE_IT_HAS_ANSWERED: [Step; 2] = [Step::PowerOff, Step::DropAgent];

impl Node {
    /// The steps that must come before `steps`. Whoever powers a machine on, or sets its boot device, means it to
    /// start anew.
    pub(super) fn dismissal_before(&mut self, goal: &Goal, steps: &[Step], now: Timestamp) -> Vec<Step> {
        let expects_no_agent =
            matches!(goal, Goal::Adopt | Goal::Power(_) | Goal::BootSettings | Goal::Clean)
                && !steps.iter().any(|step| *step == Step::NeedAgent || step.spares_idle_agent())
                && steps.first() != Some(&Step::PowerOff);
        let idle = self.idle_agent.take_if(|_| expects_no_agent);
        let is_identified = self.settings.checks_identity() && self.expected_machine().is_some();
        let Some(mut idle) = idle.filter(|idle| is_identified || self.is_machine_of(idle)) else {
            return Vec::new();
        };
        idle.agent.iter_mut().for_each(|agent| agent.dismissed_at = Some(now));
        self.netboot = Some(idle);
        [[Step::CheckBmc, Step::ListAgentSteps], ONCE_IT_HAS_ANSWERED].concat()
    }

    pub(super) fn must_dismiss(&self, fleet: &Fleet, now: Timestamp) -> bool {
        fleet.time_to_dismiss(self).is_some_and(|time| time <= now)
    }

    pub(super) fn dismiss_idle_agent(&mut self, draft: &mut Draft) {
        self.start(draft, Goal::Power(Power::Off), &[]).is_dismissal = true;
    }

    pub(super) fn is_dismissing(&self) -> bool {
        self.agent().is_some_and(|agent| agent.dismissed_at.is_some())
    }

    /// For an agent that has not answered.
    pub(super) fn leave_machine_on(&mut self, work: &mut Work) {
        self.netboot = None;
        work.steps.drain(..ONCE_IT_HAS_ANSWERED.len().min(work.steps.len()));
    }

    /// Ends an operation that nobody asked for, and leaves its machine as it is.
    pub(crate) fn give_way(&mut self) {
        if self.work.take_if(|work| work.gives_way()).is_some() {
            self.put_off_dismissal();
            self.netboot.take_if(|netboot| netboot.agent.is_some());
        }
    }

    pub(super) fn put_off_dismissal(&mut self) {
        if self.is_dismissing() {
            self.idle_agent = self.netboot.take().filter(|_| self.power != Some(Power::Off));
        }
    }

    /// An answer that a former owner had is too old.
    pub(super) fn take_dismissal_over(&self, work: &mut Work) {
        if self.is_dismissing() && work.steps.front() == Some(&Step::PowerOff) {
            work.insert([Step::CheckBmc, Step::ListAgentSteps]);
        }
    }
}

impl Step {
    pub(super) fn spares_idle_agent(&self) -> bool {
        matches!(self, Self::Manage(Management::SetIndicator { .. }))
    }
}
