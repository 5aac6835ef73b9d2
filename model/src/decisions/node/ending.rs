//! How a node's operation ends.

mod tenant;

use ironlease_types::hardware::{Job, Power};
use ironlease_types::{Cause, Evidence, Fault, Guarded, State};
use uuid::Uuid;

use super::verbs::start_cleaning;
use super::{capture, start_undeploy};
use crate::decisions::faults::{self, Case, Probed};
use crate::decisions::instance;
use crate::decisions::port::vif;
use crate::records::{
    BootRequest, Claim, Goal, HoldKind, Instance, InstanceState, Node, Occupancy, Step, Stop, Vif, Work,
};
use crate::transaction::Draft;

/// Replaces the steps of an operation that has failed with those that collect evidence and leave the
/// machine safe. A step after `Judge` is never taken: it says what could not be done.
pub(super) fn tidy_up(node: &Node, work: &mut Work, evidence: Evidence) {
    // A setting that a start has not applied is no job that may still run.
    work.job
        .take_if(|it| matches!(it.job, Job::ApplyStaged(_)) && evidence.cause == Cause::BootSettingIgnored);
    let mut undone = work.left_undone(node, evidence.cause);
    // Tidying up is not worth a second failure: the first is the one to judge, unless the second is what
    // keeps a tenant down.
    if let Some(first) = &mut work.failure {
        if matches!(work.goal, Goal::Capture { .. }) {
            let again = if first.detail == evidence.detail { "" } else { &evidence.detail };
            let detail = format!("The server could not be started again. {} {again}", first.detail);
            let logs = first.logs.take();
            *first = Evidence::new(evidence.cause, detail.trim_end());
            first.logs = logs;
        }
        work.steps = [Step::Judge].into_iter().chain(undone).collect();
        return;
    }
    let cause = evidence.cause;
    if !matches!(work.steps.front(), Some(Step::AwaitPhoneHome | Step::AwaitPort(_))) {
        work.check_trial = None;
    }
    let has_touched = match work.goal {
        Goal::Deploy => work.trial.is_some(),
        Goal::Capture { .. } => undone.is_some(),
        Goal::Repair { .. } | Goal::Recheck if cause.is_suspected() => true,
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
    match work.goal {
        _ if !has_touched || work.job_may_be_running() => {}
        // A running server is worth another try, even of a BMC that has just failed.
        Goal::Capture { .. } => {
            steps.extend(Step::BACK_TO_TENANT);
            undone = None;
        }
        // The tenant's machine stays as it is, for an operator to look at.
        Goal::Service | Goal::Rescue => {}
        _ if bmc_still_obeys(cause) => {
            steps.extend(Step::SHUT_DOWN);
            undone.take_if(|step| *step == Step::PowerOff && !node.settings.disable_power_off);
        }
        _ => {}
    }
    if cause.is_of_agents_boot() || (cause == Cause::AgentStepFailed && work.trial.is_none()) {
        work.trial = node.netboot.as_ref().map(|netboot| netboot.trial());
    }
    work.steps = steps.into_iter().chain([Step::Judge]).chain(undone).collect();
    work.failure = Some(evidence);
}

/// Whether even a poll would fail.
pub(crate) fn bmc_is_silent(cause: Cause) -> bool {
    use Cause::*;
    matches!(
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
            | WrongMachine
    )
}

fn bmc_still_obeys(cause: Cause) -> bool {
    use Cause::*;
    !bmc_is_silent(cause)
        && !matches!(cause, BmcCommandRefused | VirtualMediaMissing | PowerOffFailed | JobFailed | JobInDoubt)
}

pub(super) fn succeed(draft: &mut Draft, node: &mut Node, work: Work) {
    let is_verified = work.has_booted || work.check_trial.is_some();
    let record = if work.goal == Goal::Deploy && !is_verified {
        faults::record_unwatched_boot
    } else {
        faults::record_success
    };
    work.trial.into_iter().chain(work.check_trial).for_each(|trial| record(draft, trial));
    node.unreached = None;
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
}

/// Drops what an operation has gathered, leaves its machine as it is, and goes on to the judgement. If it is that
/// which cannot be made, the operation ends with the least that is true.
pub(super) fn cut_short(draft: &mut Draft, node: &mut Node, mut work: Box<Work>, evidence: Evidence) {
    if !(work.awaits_judgement() && work.failure.as_ref().is_some_and(|it| it.cause == evidence.cause)) {
        let undone = if work.awaits_judgement() {
            work.steps.get(1).cloned()
        } else {
            work.left_undone(node, evidence.cause)
        };
        work.steps = [Step::Judge].into_iter().chain(undone).collect();
        (work.requested, work.running, work.job, work.failure) = (Vec::new(), None, None, Some(evidence));
        node.work = Some(work);
        return;
    }
    match (&work.goal, node.instance(draft.fleet)) {
        (&Goal::Capture { image, upload }, _) => capture::fail(draft, image, upload),
        (Goal::Deploy, Some(instance)) => instance.leave_addresses_on(draft, node),
        (Goal::Recheck, _) => {
            node.cooling = None;
            node.await_control(draft, "");
        }
        _ => {}
    }
    node.netboot.take_if(|netboot| netboot.agent.is_some());
    if work.stop == Stop::Undeploy {
        return start_undeploy(draft, node);
    }
    node.occupancy.end(Occupancy::Abandoned);
    node.set_state(node.state.on_failure(), draft.now);
    faults::judge(draft, node, Case::new(None, evidence));
    if work.has_left_tenant_down() {
        instance::note_down(draft, node);
    }
}

impl Node {
    /// Ends the failed `operation`. The failed state, the hint, and any hold and ticket all go into this one draft.
    pub fn judge_failure(mut self, draft: &mut Draft, operation: Uuid, probed: Probed) {
        if let Some(work) = self.work.take_if(|work| work.id.uuid() == operation && work.awaits_judgement()) {
            fail(draft, &mut self, *work, probed);
            draft.put(self);
        }
    }

    pub(crate) fn return_to_pool_if_due(&mut self, draft: &mut Draft) {
        if self.should_return_to_pool() {
            start_undeploy(draft, self);
        }
    }
}

impl Work {
    /// For an operation that awaits its judgement.
    fn has_left_tenant_down(&self) -> bool {
        self.steps.get(1) == Some(&Step::StartTenant) || (self.goal == Goal::Deploy && self.trial.is_some())
    }
}

fn fail(draft: &mut Draft, node: &mut Node, mut work: Work, mut probed: Probed) {
    work.attach_console();
    let is_down = work.has_left_tenant_down();
    let Some(evidence) = work.failure else { return };
    node.unreached = None;
    node.netboot.take_if(|netboot| netboot.agent.is_some());
    let undone = work.steps.get(1);
    // The last command about the power may or may not have landed.
    if undone == Some(&Step::PowerOff) {
        node.power = None;
    }
    if work.stop == Stop::Undeploy {
        return start_undeploy(draft, node);
    }
    let instance = node.instance(draft.fleet);
    let is_refused = work.goal == Goal::Deploy && work.trial.is_none();

    if let Some(instance) = instance.filter(|_| work.goal == Goal::Deploy && !is_refused) {
        if undone.is_some() {
            instance.leave_addresses_on(draft, node);
        } else {
            Vif::free_lingering(draft, node.id, &[]);
        }
    }
    // An instance abandons a node on which its own deploy has failed, and the node is then erased. One
    // whose machine was not touched goes on running. Ironic's clients take `active` for success.
    if is_refused && node.is_occupied() && instance.is_some_and(Instance::is_deploying) {
        node.set_state(State::Active, draft.now);
    } else if node.state.on_failure() != node.state {
        node.set_state(node.state.on_failure(), draft.now);
    }
    // An abandoned node would otherwise start the same undeploy again at once.
    if matches!(evidence.cause, Cause::Aborted | Cause::InternalError) {
        node.occupancy.end(Occupancy::Abandoned);
    }
    let (kind, evidence) = match &work.goal {
        Goal::Repair { ticket, .. } => return faults::fail_repair(draft, node, *ticket, &evidence),
        Goal::Deploy => {
            probed.image = probed.image.map(|evidence| BootRequest::locate(&node.settings, evidence));
            (Some(HoldKind::DeployFault), BootRequest::attribute(&node.settings, evidence))
        }
        Goal::Provide | Goal::Undeploy => (Some(HoldKind::CleanFault), evidence),
        Goal::Clean => (Some(HoldKind::CleanFault), evidence.in_field("clean_steps")),
        Goal::Service => (None, evidence.in_field("service_steps")),
        Goal::Recheck
        | Goal::Verify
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
    if matches!(work.goal, Goal::Power(_))
        && instance.is_some_and(|it| it.state == InstanceState::Active)
        && is_down
    {
        node.forget_refused_rebuild(draft);
    }
    // No failed state shows that this tenant is down, so a hold and a ticket must.
    let is_stranded = is_down
        && node.state == State::Active
        && instance.is_some_and(|it| it.state != InstanceState::Deleting);
    let kind = kind.or(is_stranded.then(|| tenant::hold_for(evidence.cause)));
    let conceal = |evidence| match instance {
        Some(instance) => instance.payload.conceal(evidence),
        None => evidence,
    };
    let is_isos = matches!(evidence.cause, Cause::BootSilent | Cause::MediaRefused)
        && work.goal == Goal::Deploy
        && work.check_trial.is_none();
    let case = Case {
        iso: is_isos.then(|| node.iso_to_repeat(draft.fleet, evidence.cause)).flatten().map(Box::new),
        trial: work.trial,
        check_trial: work.check_trial,
        has_booted: work.has_booted,
        probed: Probed { image: probed.image.map(conceal), ..probed },
        may_be_remedied: matches!(work.goal, Goal::Deploy | Goal::Provide | Goal::Undeploy)
            && work.job.is_none(),
        ..Case::new(kind, conceal(evidence))
    };
    if work.goal == Goal::Recheck {
        return faults::fail_recheck(draft, node, case);
    }
    faults::judge(draft, node, case);
    if is_down {
        instance::note_down(draft, node);
    } else if is_refused {
        instance::note_refusal(draft, node);
    }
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
        self.settings.instance_name = None;
        if std::mem::take(&mut self.is_leased_to_tenant) {
            self.settings.lessee = None;
        }
        self.settings.instance_info = Guarded::default();
    }
}
