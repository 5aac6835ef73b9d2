//! How a node's operation advances: what to do next, and what each outcome changes.

use std::time::Duration;

use ironlease_types::agent::Answer;
use ironlease_types::hardware::{Management, Observation, Power};
use ironlease_types::{Cause, Evidence, Id, Logs, Object, Timestamp, after};
use serde_json::json;

use super::effect::effect;
use super::ending::{fail, succeed, tidy_up};
use super::{capture, deploy, ipxe, netboot, schedule, start_undeploy};
use crate::cache::Fleet;
use crate::decisions::inspection::{self, Report};
use crate::decisions::subject::{Next, Outcome, Task};
use crate::decisions::{faults, port};
use crate::records::{Goal, Node, Step, Work};
use crate::transaction::Draft;

/// How long after a takeover polls restore the intended power.
pub(super) const POWER_GUARD: Duration = Duration::from_mins(2);

pub(crate) fn next(node: &Node, fleet: &Fleet, now: Timestamp) -> Next {
    if node.observed {
        return Next::Idle;
    }
    let Some(work) = &node.work else {
        return match node.review_time() {
            _ if faults::needs_review(node, fleet, now) || node.should_return_to_pool() => Next::Decide,
            Some(time) => Next::At(time),
            None => Next::Idle,
        };
    };
    match (work.steps.front(), effect(node, work, fleet)) {
        (Some(Step::Hold), Ok(_)) => Next::Idle,
        (Some(step), Ok(Some(effect))) => Next::Perform(Box::new(Task {
            operation: work.id.uuid(),
            steps_left: work.steps.len(),
            step: step.into(),
            effect,
        })),
        _ => Next::Decide,
    }
}

pub(crate) fn claim(draft: &mut Draft, id: Id<Node>) -> bool {
    let Some(mut node) = draft.get(id) else { return false };
    let Some(mut work) = node.work.take() else { return false };
    work.handed_over = false;
    let takes_over = std::mem::replace(&mut work.claimed, true);
    if takes_over {
        draft.emit("node.taken_over", id.uuid(), json!({"uuid": id, "operation": work.goal.name()}));
        take_over(draft, &mut node, &mut work);
    }
    ipxe::prepare(&mut node, &work, draft.now);
    node.work = Some(work);
    draft.put(node);
    takes_over
}

fn take_over(draft: &mut Draft, node: &mut Node, work: &mut Work) {
    if !matches!(work.goal, Goal::Capture { .. }) || node.boots_from_disk() {
        node.guard_power_until = Some(after(draft.now, POWER_GUARD));
    }
    if work.steps.contains(&Step::CaptureDisk) {
        capture::take_over(draft, &mut work.goal);
    }
    work.take_job_over(node);
    work.owed_retry = node.netboot.is_some() || work.home_token.is_some();
    // The machine has yet to read what is in its drives, and the former owner may no longer serve it.
    let is_about_to_start = matches!(
        work.steps.front(),
        Some(
            Step::InsertConfigDrive
                | Step::EjectConfigDrive
                | Step::RestoreDisk
                | Step::SetBootDevice { .. }
                | Step::SetBootMode(_)
                | Step::PowerOn
        )
    );
    if is_about_to_start && node.boots_from_media() && work.job.is_none() && node.agent_address().is_none() {
        let has_config_drive = match node.agent() {
            Some(_) => node.settings.network_data != Object::default(),
            None => work.goal == Goal::Deploy && node.config_drive_token.is_some(),
        };
        let has_medium = node.netboot.is_some() && (node.agent().is_some() || work.goal == Goal::Deploy);
        let has_config_drive = has_config_drive && !work.steps.contains(&Step::InsertConfigDrive);
        work.insert(
            has_medium
                .then_some(Step::InsertBootMedium)
                .into_iter()
                .chain(has_config_drive.then_some(Step::InsertConfigDrive)),
        );
    }
}

pub(crate) fn step(draft: &mut Draft, id: Id<Node>, outcome: Option<Outcome>) {
    let Some(mut node) = draft.get(id) else { return };
    match node.work.take() {
        Some(work) if work.steps.front() == Some(&Step::Judge) => {
            let probed = if let Some(Outcome::Failed(probed)) = outcome { Some(probed) } else { None };
            fail(draft, &mut node, *work, probed);
        }
        Some(mut work) => {
            let taken = outcome.map_or(Ok(()), |outcome| take(draft, &mut node, &mut work, outcome));
            carry_on(draft, &mut node, work, taken);
        }
        None => {
            faults::review(draft, &mut node);
            if node.should_return_to_pool() {
                start_undeploy(draft, &mut node);
            }
        }
    }
    draft.put(node);
}

/// Drops what the operation has gathered, leaves the machine as it is, and goes on to the judgement.
pub(crate) fn give_up(draft: &mut Draft, id: Id<Node>, evidence: Evidence) {
    let Some(mut node) = draft.get(id) else { return };
    if let Some(work) = &mut node.work {
        (work.steps, work.requested, work.running, work.job) = ([Step::Judge].into(), Vec::new(), None, None);
        work.failure = Some(evidence);
        draft.put(node);
    }
}

/// An inventory is too large for the node's record, so the request that brings it takes this step.
pub(crate) fn inspected_by_agent(draft: &mut Draft, mut node: Node, report: Report) -> Node {
    if let Some(mut work) = node.work.take() {
        node.netboot.iter().for_each(|netboot| faults::record_success(draft, netboot.trial()));
        match report.apply(draft, &mut node) {
            Ok(ports) => work.steps[0] = Step::AddPorts(ports),
            Err(evidence) => tidy_up(&node, &mut work, evidence),
        }
        node.work = Some(work);
    }
    draft.put_announced(node)
}

/// Takes every step that needs only a decision, and puts the work back on the node unless it has ended.
fn carry_on(draft: &mut Draft, node: &mut Node, mut work: Box<Work>, mut progress: Result<(), Evidence>) {
    loop {
        if let Err(evidence) = progress {
            tidy_up(node, &mut work, evidence);
        }
        let Some(step) = work.steps.front() else {
            if work.ends_tenancy() && !port::vif::detach_all(draft, node.id) {
                break;
            }
            return succeed(draft, node, *work);
        };
        progress = match (step, effect(node, &work, draft.fleet)) {
            (Step::Judge, _) => break,
            (_, Err(evidence)) => Err(evidence),
            (Step::Hold, _) | (_, Ok(Some(_))) => break,
            // One batch fills a transaction, and the step that found them may have added one.
            (Step::AddPorts(ports), _) if !ports.is_empty() && draft.has_written() => break,
            (_, Ok(None)) => decide(draft, node, &mut work),
        };
    }
    let step = work.steps.front();
    node.disk_is_written |=
        work.goal == Goal::Deploy && matches!(step, Some(Step::WriteImage | Step::AgentStep));
    // Its reservation is given up, so the next claim is no takeover.
    work.claimed &= step != Some(&Step::Hold);
    let state = node.state.course().map(|course| match step {
        Some(Step::Hold) => course.held,
        Some(step) if step.waits() => course.waiting,
        _ => course.working,
    });
    if let Some(state) = state.filter(|&state| state != node.state) {
        node.set_state(state, draft.now);
    }
    ipxe::prepare(node, &work, draft.now);
    node.work = Some(work);
}

fn decide(draft: &mut Draft, node: &mut Node, work: &mut Work) -> Result<(), Evidence> {
    match work.steps.pop_front() {
        Some(Step::CheckImage) => deploy::plan(draft, node, work)?,
        Some(Step::Run(step)) => work.begin(step, node)?,
        Some(Step::Job(job)) => work.begin_job(job),
        Some(Step::NeedAgent) if node.agent_address().is_none() => netboot::boot_agent(draft, node, work)?,
        Some(Step::DropAgent) => _ = node.netboot.take_if(|netboot| netboot.agent.is_some()),
        Some(Step::StartTenant) => deploy::start_tenant(draft, node, work),
        Some(Step::AddPorts(ports)) if !ports.is_empty() => {
            work.insert([Step::AddPorts(inspection::add_ports(draft, node, ports))])
        }
        // What was waited for has come, or this machine leaves the step out.
        _ => {}
    }
    Ok(())
}

/// Records the outcome of the current step.
fn take(draft: &mut Draft, node: &mut Node, work: &mut Work, outcome: Outcome) -> Result<(), Evidence> {
    if let Outcome::Checked(image) = outcome {
        work.image = Some(image);
        return Ok(());
    }
    let Some(step) = work.steps.pop_front() else { return Ok(()) };
    match outcome {
        Outcome::Failed(_) if step.is_optional() => {}
        Outcome::Failed(evidence) => retry_or_fail(node, work, step, evidence)?,
        Outcome::Observed(seen) => take_observation(draft, node, work, &step, *seen)?,
        Outcome::Answered(answer) => take_answer(draft, node, work, &step, answer)?,
        Outcome::Captured(content) => capture::succeed(draft, &work.goal, content),
        Outcome::Verified(digest) => work.note_firmware(draft, &step, digest),
        Outcome::Restored(seed) => node.fake_disk = seed,
        Outcome::Checked(_) | Outcome::Compiled(_) | Outcome::Deleted => {}
    }
    Ok(())
}

/// A failure that a conductor's death explains is tried once more, at a conductor that lives.
fn retry_or_fail(
    node: &mut Node,
    work: &mut Work,
    step: Step,
    mut evidence: Evidence,
) -> Result<(), Evidence> {
    let again = match (&step, evidence.cause) {
        (Step::AwaitAgent | Step::AwaitInventory, _) => [node.steps_to_agent(), vec![step.clone()]].concat(),
        (Step::WriteImage, Cause::ImageServerUnreachable) => vec![Step::WriteImage],
        (Step::AwaitPhoneHome, _) => vec![Step::CheckImage],
        _ => Vec::new(),
    };
    if let Some(agent) = node.agent_mut() {
        // The agent lists a command that failed too.
        agent.commands_settled += usize::from(step == Step::WriteImage);
        agent.token_is_out = agent.address.is_some();
        // It is the agent's image that the BMC did not take, and not the tenant's.
        if evidence.cause == Cause::MediaRefused {
            evidence.cause = Cause::AgentSilent;
        }
    }
    if again.is_empty() || !std::mem::take(&mut work.owed_retry) {
        // Whether a job may be running is read from the step.
        work.steps.push_front(step);
        return Err(evidence);
    }
    // The image is written again, for its config drive. What a BMC or an operator did stays done.
    if step == Step::AwaitPhoneHome {
        work.requested.retain(|step| schedule::needs_agent(step, &node.settings));
    }
    work.insert(again);
    Ok(())
}

fn take_observation(
    draft: &mut Draft,
    node: &mut Node,
    work: &mut Work,
    step: &Step,
    mut seen: Observation,
) -> Result<(), Evidence> {
    if let Some(config) = &seen.raid_config {
        node.note_volumes(config, work.root_volume())?;
    }
    work.note_job(step, &seen);
    match (step, seen.inventory.take()) {
        (Step::AwaitBoot, _) if seen.power.is_none() && work.steps.is_empty() => {
            work.trial.take().into_iter().for_each(|trial| faults::record_unwatched_boot(draft, trial));
        }
        (&Step::Manage(Management::SecureBoot(on)), _) => {
            node.is_secured_for_tenant = on && work.goal != Goal::BootSettings
        }
        (Step::PowerOn, _) => node.intended_power = Some(Power::On),
        (Step::PowerOff | Step::SoftPowerOff, _) => node.intended_power = Some(Power::Off),
        (Step::ReadEventLog, _) => work.attach(Logs { agent: None, bmc: seen.event_log.take() }),
        (Step::FindPorts, Some(inventory)) => {
            work.insert([Step::AddPorts(inspection::found_ports(&inventory))])
        }
        (Step::Inspect, Some(inventory)) => {
            let ports = Report { inventory, plugin_data: json!({}) }.apply(draft, node)?;
            work.insert([Step::AddPorts(ports)]);
        }
        _ => {}
    }
    node.observe(seen);
    if *step == Step::CheckBmc { node.require_no_twin(draft.fleet, &work.goal) } else { Ok(()) }
}

fn take_answer(
    draft: &mut Draft,
    node: &mut Node,
    work: &mut Work,
    step: &Step,
    answer: Answer,
) -> Result<(), Evidence> {
    node.netboot.iter().for_each(|netboot| faults::record_success(draft, netboot.trial()));

    work.attach(Logs { agent: answer.log, bmc: None });
    let Some(agent) = node.agent_mut() else { return Ok(()) };
    agent.commands_settled = answer.commands_settled;
    let ran = work.running.as_ref().filter(|_| *step == Step::AgentStep);
    if ran.and_then(|step| agent.catalogue.find(step)).is_some_and(|step| step.reboots) {
        work.insert([Step::DropAgent, Step::NeedAgent]);
    }
    if let Some(catalogue) = answer.catalogue {
        agent.catalogue = catalogue.clone();
        work.take_catalogue(draft, node, &catalogue)?;
    }
    Ok(())
}

impl Work {
    fn attach(&mut self, new: Logs) {
        if let Some(evidence) = self.failure.as_mut().filter(|_| new != Logs::default()) {
            let old = evidence.logs.take().unwrap_or_default();
            evidence.logs = Some(
                Logs { agent: new.agent.or(old.agent), bmc: new.bmc.or(old.bmc) }.cut_to(Logs::TICKET_BYTES),
            );
        }
    }
}
