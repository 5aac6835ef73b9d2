//! How a node's operation ends when it has failed.

use ironlease_types::hardware::Job;
use ironlease_types::{Cause, Evidence, Fault, State};
use uuid::Uuid;

use super::tenant;
use crate::decisions::faults::{self, Case, Probed};
use crate::decisions::instance;
use crate::decisions::node::{capture, start_undeploy};
use crate::records::{
    BootRequest, Goal, HoldKind, Instance, InstanceState, Node, Occupancy, Step, Stop, Vif, Work,
};
use crate::transaction::Draft;

/// Replaces the steps of an operation that has failed with those that collect evidence and leave the
/// machine safe. A step after `Judge` is never taken: it says what could not be done.
pub(crate) fn tidy_up(node: &Node, work: &mut Work, mut evidence: Evidence) {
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
        Goal::Clean | Goal::Provide if node.idle_agent.is_some() => true,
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
    if cause.is_of_agents_boot() && work.network_trial.is_some() {
        work.check_trial = work.network_trial;
        evidence =
            evidence.and("It ran on the tenant's network, which must lead to the conductors and back.");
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

/// Drops what an operation has gathered, leaves its machine as it is, and goes on to the judgement. If it is that
/// which cannot be made, the operation ends with the least that is true.
pub(crate) fn cut_short(draft: &mut Draft, node: &mut Node, mut work: Box<Work>, evidence: Evidence) {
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
    node.halt_intake(draft, &evidence);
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
    if matches!(work.goal, Goal::Verify | Goal::Inspect | Goal::Clean | Goal::Provide) {
        node.halt_intake(draft, &evidence);
    }
    let kind = node
        .hold_for_hardware(&work.goal, evidence.cause)
        .or(kind)
        .or(is_stranded.then(|| tenant::hold_for(evidence.cause)));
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
