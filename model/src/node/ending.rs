//! How a node's operation ends.

use super::verbs::start_cleaning;
use super::{BootRequest, Claim, Goal, Node, State, Step, Work, capture, start_undeploy};
use crate::faults::{self, HoldKind};
use crate::hardware::Driver;
use crate::secret::Guarded;
use crate::verdict::{Cause, Evidence, Fault};
use crate::{Draft, instance, port};

/// Replaces the steps of an operation that has failed with those that collect evidence and leave the
/// machine safe.
pub(super) fn tidy_up(node: &Node, work: &mut Work, evidence: Evidence) {
    // Tidying up is not worth a second failure: the first is the one to judge.
    if work.failure.is_some() {
        work.steps = [Step::Judge].into();
        return;
    }
    let cause = evidence.cause;
    let has_touched = match work.goal {
        Goal::Deploy => work.trial.is_some(),
        Goal::Capture { .. } => node.boots_from_disk(),
        _ => node.agent().is_some(),
    };
    let mut steps = Vec::new();
    if cause != Cause::Aborted && cause != Cause::AgentLost {
        steps.extend(node.agent_address().map(|_| Step::CollectLogs));
    }
    if cause.verdict().fault == Fault::Host
        && (bmc_still_obeys(cause) || cause == Cause::JobFailed)
        && (has_touched || work.job.is_some())
    {
        steps.push(Step::ReadEventLog);
    }
    if has_touched && bmc_still_obeys(cause) && !work.job_may_be_running() {
        match work.goal {
            Goal::Capture { .. } => steps.extend(Step::BACK_TO_TENANT),
            // The tenant's machine stays as it is, for an operator to look at.
            Goal::Service | Goal::Rescue => {}
            _ => steps.extend(Step::SHUT_DOWN),
        }
    }
    if matches!(cause, Cause::AgentSilent | Cause::AgentLost)
        || (cause == Cause::AgentStepFailed && work.trial.is_none())
    {
        work.trial = node.netboot.as_ref().map(|netboot| netboot.trial());
    }
    work.steps = steps.into_iter().chain([Step::Judge]).collect();
    work.failure = Some(evidence);
}

fn bmc_still_obeys(cause: Cause) -> bool {
    use Cause::*;
    !matches!(
        cause,
        DriverInfoInvalid
            | BmcUnreachable
            | BmcTimeout
            | BmcTlsFailed
            | BmcLoginRefused
            | BmcSessionsFull
            | BmcError
            | BmcBadReply
            | BmcSystemNotFound
            | BmcCommandRefused
            | VirtualMediaMissing
            | PowerOffFailed
            | JobFailed
            | JobInDoubt
    )
}

pub(super) fn succeed(draft: &mut Draft, node: &mut Node, work: Work) {
    work.trial.into_iter().for_each(|trial| faults::record_success(draft, trial));
    match work.goal {
        // The undeploy had to wait for a step that turned out to be the last.
        _ if work.then_undeploy => start_undeploy(draft, node),
        Goal::Verify | Goal::Clean => node.set_state(State::Manageable, draft.now),
        Goal::Inspect => {
            node.set_state(State::Manageable, draft.now);
            node.inspection_finished_at = Some(draft.now);
        }
        Goal::Provide => {
            node.set_state(node.state_when_clean(), draft.now);
            node.disk_is_written = false;
        }
        Goal::Deploy | Goal::Adopt => {
            node.set_state(State::Active, draft.now);
            node.occupied = true;
            let request = BootRequest::parse(&node.settings).ok();
            node.disk_is_written |= node.settings.driver != Driver::FakeHardware
                && request.and_then(|request| request.ramdisk_files()).is_none();
            node.cooling = None;
        }
        Goal::Rescue => node.set_state(State::Rescue, draft.now),
        Goal::Unrescue | Goal::Service => node.set_state(State::Active, draft.now),
        Goal::Undeploy => return_to_pool(draft, node),
        Goal::Power(_) | Goal::BootSettings | Goal::Capture { .. } => {}
        Goal::Repair { ticket, note, returns_to_pool } => {
            faults::finish_repair(draft, node, ticket, note);
            if returns_to_pool {
                return_to_pool(draft, node);
            }
        }
        Goal::Recheck => {
            node.cooling = None;
            node.failure.take_if(|_| !node.state.is_failed());
        }
    }
}

/// The failed state, the hint, and any hold and ticket all go into this one draft. `probed` is what the
/// supervisor made of the evidence.
pub(super) fn fail(draft: &mut Draft, node: &mut Node, work: Work, probed: Option<Evidence>) {
    let Some(evidence) = probed.or(work.failure) else { return };
    node.netboot.take_if(|netboot| netboot.agent.is_some());
    if work.then_undeploy {
        return start_undeploy(draft, node);
    }
    // A rebuild that was refused before its machine was touched leaves the instance running. Its node
    // would otherwise be abandoned, and so erased.
    if work.goal == Goal::Deploy
        && work.trial.is_none()
        && node.occupied
        && matches!(node.claim, Some(Claim::Instance(_)))
    {
        node.set_state(State::Active, draft.now);
    } else if node.state.on_failure() != node.state {
        node.set_state(node.state.on_failure(), draft.now);
    }
    // An abandoned node would otherwise start the same undeploy again at once.
    if matches!(evidence.cause, Cause::Aborted | Cause::InternalError) {
        node.abandoned = false;
    }
    let (kind, evidence) = match &work.goal {
        Goal::Repair { ticket, .. } => return faults::fail_repair(draft, node, *ticket, &evidence),
        Goal::Deploy => (Some(HoldKind::DeployFault), BootRequest::attribute(&node.settings, evidence)),
        Goal::Provide | Goal::Undeploy => (Some(HoldKind::CleanFault), evidence),
        Goal::Clean => (Some(HoldKind::CleanFault), evidence.in_field("clean_steps")),
        Goal::Service => (None, evidence.in_field("service_steps")),
        Goal::Recheck => (node.cooling.take().map(|cooling| cooling.kind), evidence),
        Goal::Verify
        | Goal::Inspect
        | Goal::Adopt
        | Goal::Rescue
        | Goal::Unrescue
        | Goal::Power(_)
        | Goal::BootSettings => (None, evidence),
        &Goal::Capture { image, upload } => {
            capture::fail(draft, image, upload);
            (None, evidence.in_field("flavor"))
        }
    };
    faults::judge(draft, node, kind, evidence, work.trial);
}

/// Ends the tenancy of a machine that is off. It is available once its disks are clean.
fn return_to_pool(draft: &mut Draft, node: &mut Node) {
    match node.claim {
        Some(Claim::Allocation(allocation)) => draft.delete(allocation),
        Some(Claim::Instance(instance)) => instance::lose_node(draft, instance, node),
        None => {}
    }
    port::vif::detach_all(draft, node.id);
    node.forget_tenant();
    node.abandoned = false;
    node.failure = None;
    if node.needs_cleaning(draft) {
        start_cleaning(draft, node);
    } else {
        node.disk_is_written = false;
        node.set_state(node.state_when_clean(), draft.now);
    }
}

impl Node {
    pub(crate) fn forget_tenant(&mut self) {
        self.set_claim(None);
        self.occupied = false;
        self.config_drive_token = None;
        self.netboot = None;
        self.settings.instance_name = None;
        self.settings.instance_info = Guarded::default();
    }

    pub(super) fn should_return_to_pool(&self) -> bool {
        self.abandoned && self.work.is_none() && self.holds.is_empty() && self.cooling.is_none()
    }
}
