//! How a node's operation ends, when it has succeeded.

mod failure;
mod tenant;

use ironlease_types::hardware::Power;
use ironlease_types::{Guarded, State};

pub(crate) use self::failure::bmc_is_silent;
pub(super) use self::failure::{cut_short, tidy_up};
use super::start_undeploy;
use super::verbs::start_cleaning;
use crate::decisions::port::vif;
use crate::decisions::{faults, instance, rollout};
use crate::records::{Claim, Goal, Node, Occupancy, Stop, Vif, Work};
use crate::transaction::Draft;

pub(super) fn succeed(draft: &mut Draft, node: &mut Node, work: Work) {
    let is_verified = work.has_booted || work.check_trial.is_some();
    let record = if work.goal == Goal::Deploy && !is_verified {
        faults::record_unwatched_boot
    } else {
        faults::record_success
    };
    work.trial.into_iter().chain(work.check_trial).for_each(|trial| record(draft, trial));
    node.unreached = None;
    rollout::note_success(draft, node.id, work.id);
    let goal = work.goal.clone();
    match work.goal {
        // The undeploy had to wait for a step that turned out to be the last.
        _ if work.stop == Stop::Undeploy => start_undeploy(draft, node),
        Goal::Verify | Goal::Clean => node.set_state(State::Manageable, draft.now),
        Goal::Inspect => {
            node.set_state(State::Manageable, draft.now);
            node.inspection_finished_at = Some(draft.now);
        }
        Goal::Provide => {
            node.set_state(node.state_when_clean(), draft.now);
            if node.is_known_off() || node.needs_cleaning(draft) {
                Vif::free_lingering(draft, node.id, &[]);
            }
            node.disk_is_written = false;
        }
        Goal::Deploy | Goal::Adopt => {
            node.set_state(State::Active, draft.now);
            (node.occupancy, node.is_boot_verified) = (Occupancy::Occupied, is_verified);
            // A system that runs from a ramdisk can write to the disks too.
            node.disk_is_written |= node.settings.driver.has_machine;
            node.cooling = None;
            // Until it has VIFs, its record says nothing of how its tenant is connected.
            if work.goal == Goal::Adopt && !vif::attached(draft.fleet, node.id).is_empty() {
                node.rewire_later(draft);
            }
            if work.goal == Goal::Deploy {
                Vif::free_lingering(draft, node.id, &node.told_addresses().unwrap_or_default());
                instance::note_rebuilt(draft, node, work.image);
            }
        }
        Goal::Rescue => node.set_state(State::Rescue, draft.now),
        Goal::Unrescue | Goal::Service => {
            node.set_state(State::Active, draft.now);
            instance::note_running(draft, node);
        }
        Goal::Undeploy => return_to_pool(draft, node, false),
        Goal::Power(_) => node.announce_power(draft),
        Goal::BootSettings | Goal::Capture { .. } => {}
        Goal::Repair { ticket, note, returns_to_pool, cleans } => {
            let is_ready =
                node.is_held_for_work() && node.has_failed_empty() && (cleans || !node.needs_cleaning(draft));
            if returns_to_pool {
                return_to_pool(draft, node, cleans);
            } else if is_ready {
                // Its client's claim stays, and so does the request.
                node.disk_is_written = false;
                node.set_state(node.state_when_clean(), draft.now);
            } else if node.occupancy == Occupancy::KeptBack && node.state == State::CleanFailed {
                node.set_state(State::Manageable, draft.now);
            }
            faults::finish_repair(draft, node, ticket, note);
            if node.owes_restart(draft.fleet) && node.power == Some(Power::On) {
                instance::note_running(draft, node);
            }
        }
        Goal::Recheck => faults::finish_recheck(draft, node),
    }
    node.note_success_for_intake(draft, &goal);
    node.hold_for_complaint(draft);
}

/// Ends the tenancy of a machine that is off. It is available once its disks are clean.
fn return_to_pool(draft: &mut Draft, node: &mut Node, is_clean: bool) {
    if !node.settings.disable_power_off || is_clean {
        Vif::free_lingering(draft, node.id, &[]);
    } else if let Some(instance) = node.instance(draft.fleet) {
        // This machine runs on until it is cleaned.
        instance.leave_addresses_on(draft, node);
    }
    node.end_tenancy(draft);
    node.occupancy.end(Occupancy::Abandoned);
    node.failure = None;
    if node.needs_cleaning(draft) && !is_clean {
        start_cleaning(draft, node);
    } else {
        node.disk_is_written = false;
        node.set_state(node.state_when_clean(), draft.now);
    }
}

impl Node {
    pub(crate) fn return_to_pool_if_due(&mut self, draft: &mut Draft) {
        if self.should_return_to_pool() {
            start_undeploy(draft, self);
        }
    }

    pub(super) fn end_tenancy(&mut self, draft: &mut Draft) {
        match self.claim {
            Some(Claim::Allocation(allocation)) => draft.delete(allocation),
            Some(Claim::Instance(instance)) => instance::lose_node(draft, instance, self),
            None => {}
        }
        self.forget_tenant();
    }

    pub(crate) fn forget_tenant(&mut self) {
        self.set_claim(None);
        self.occupancy.end(Occupancy::Occupied);
        (self.config_drive_token, self.is_boot_verified) = (None, false);
        self.netboot = None;
        self.complaints.iter_mut().for_each(|complaint| complaint.is_spared = false);
        self.settings.instance_name = None;
        if std::mem::take(&mut self.is_leased_to_tenant) {
            self.settings.lessee = None;
        }
        self.settings.instance_info = Guarded::default();
    }
}
