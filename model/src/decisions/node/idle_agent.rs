//! An agent that stays up after its operation, and spares the next one a boot.
//!
//! Invariant: only a node without a tenant has one, and it is believed in only once it has answered again. If it does
//! not, another is booted and nobody is blamed.

use ironlease_types::Id;
use ironlease_types::hardware::Power;

use crate::records::{Goal, Netboot, Node, Step, Work};
use crate::transaction::Draft;

impl Node {
    /// For a [`Step::DropAgent`] that has just been taken off `work`.
    pub(super) fn drop_or_keep_agent(&mut self, draft: &Draft, work: &mut Work) {
        if !self.may_idle(draft, work) {
            self.netboot.take_if(|netboot| netboot.agent.is_some());
        } else if self.agent_address().is_none() {
            // An inventory comes before the first heartbeat.
            work.served_by.clear();
            work.insert([Step::AwaitAgent, Step::DropAgent]);
        } else {
            self.agent_mut().into_iter().for_each(|agent| agent.is_kept = true);
            self.idle_agent = self.netboot.take();
            work.steps = [Step::EjectMedia].into();
        }
    }

    /// A network service moves a machine between its operations, and so cuts its agent off.
    fn may_idle(&self, draft: &Draft, work: &Work) -> bool {
        let policy = draft.policy.provisioning.idle_agents;
        (self.has_fast_track(policy) || !policy.stay_for.is_zero())
            && matches!(work.goal, Goal::Inspect | Goal::Clean | Goal::Provide)
            && work.steps == Step::SHUT_DOWN
            && work.failure.is_none()
            && self.netboot.as_ref().is_some_and(|netboot| self.is_machine_of(netboot))
            && self.is_in_service()
            && !(self.settings.retired || self.settings.disable_power_off || self.settings.uses_fabric())
            && draft.fleet.is_read_by_all(6)
    }

    /// A changed address may lead to another machine than the one that an agent runs on.
    pub(super) fn is_machine_of(&self, netboot: &Netboot) -> bool {
        netboot.agent.as_ref().is_some_and(|agent| agent.way_to_machine == Some(self.way_to_machine()))
    }

    pub(super) fn way_to_machine(&self) -> Id<Node> {
        Id::derived(&[
            self.settings.driver.name.as_bytes(),
            self.settings.driver_info.shown().text().as_bytes(),
        ])
    }

    /// Its idle agent, if that is what booting `wanted` would give. A check of a host always boots.
    pub(super) fn take_idle_agent(&mut self, wanted: &Netboot, goal: &Goal) -> Option<Box<Netboot>> {
        let idle = self.idle_agent.take()?;
        let fits = matches!(goal, Goal::Clean | Goal::Provide | Goal::Deploy)
            && !self.is_occupied()
            && self.is_machine_of(&idle)
            && idle.agent.as_ref().is_some_and(|agent| agent.dismissed_at.is_none())
            && (idle.trial(), &idle.network) == (wanted.trial(), &wanted.network)
            && self.wanted_boot_mode().is_none_or(|mode| self.boot_mode == Some(mode))
            && self.staged.is_none()
            && !self.settings.uses_fabric();
        fits.then_some(idle)
    }

    /// Whether its machine is known to run no system: it is off, or runs an idle agent.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.is_known_off()
            || self.idle_agent.is_some()
            || self.work.as_ref().is_some_and(|work| work.is_dismissal)
    }

    /// Whether its agent has been idle, and has not answered in this operation.
    pub(super) fn doubts_agent(&self) -> bool {
        self.agent().is_some_and(|agent| agent.is_kept)
    }

    pub(super) fn needs_other_agent(&self) -> bool {
        self.doubts_agent() && self.power != Some(Power::On)
    }

    /// Returns whether the failure of `step` is only that of an idle agent, and the operation goes on without.
    pub(super) fn gives_up_idle_agent(&mut self, work: &mut Work, step: &Step) -> bool {
        match step {
            Step::ListAgentSteps if self.is_dismissing() => self.leave_machine_on(work),
            Step::ListAgentSteps if self.doubts_agent() => {
                self.netboot = None;
                work.insert([Step::NeedAgent]);
            }
            // The inspection has its inventory.
            Step::AwaitAgent if work.goal == Goal::Inspect => self.netboot = None,
            // Some BMCs eject nothing while the machine runs.
            Step::EjectMedia if self.idle_agent.take().is_some() => work.insert(Step::SHUT_DOWN),
            _ => return false,
        }
        true
    }
}
