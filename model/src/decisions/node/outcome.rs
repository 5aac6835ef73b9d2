//! What the outcome of a step changes in a node and its operation.

use ironlease_types::agent::Answer;
use ironlease_types::hardware::{BootOverride, Management, Observation, Power};
use ironlease_types::{Cause, Evidence, Logs};
use serde_json::json;

use super::capture;
use super::effect::Outcome;
use crate::decisions::faults;
use crate::decisions::inspection::{self, Inspected, Inspector};
use crate::decisions::reconcile::Ended;
use crate::records::{Custody, Goal, Node, Step, Subject, Work};
use crate::transaction::Draft;

/// Records how the current step ended.
pub(super) fn take(
    draft: &mut Draft,
    node: &mut Node,
    work: &mut Work,
    ended: Ended<Node>,
) -> Result<(), Evidence> {
    let is_of_agent_image = work.checks_agent_image(node);
    let Some(step) = work.steps.pop_front() else { return Ok(()) };
    if matches!(ended, Ok(Outcome::Observed(_) | Outcome::Answered(_))) {
        node.note_reached(draft);
        work.note_servers(&step, node, draft.fleet);
    }
    match ended {
        Err(_) if step.traits().is_optional && !is_of_agent_image => {}
        Ok(Outcome::PassedBootChain) => {
            work.has_passed_boot_chain = true;
            work.steps.push_front(step);
        }
        Ok(Outcome::FoundAgentImage(needs)) => {
            work.steps.push_front(step);
            node.plan_agents_network(draft, work, needs.is_own_agent)?;
            (work.has_agent_image, work.agent_architecture) = (true, needs.architecture);
        }
        Ok(Outcome::Unreached { evidence, is_blind }) => {
            node.hand_on(draft, evidence, is_blind);
            draft.delete(Subject::Node(node.id).reservation_id());
            work.custody = Custody::HandedOver;
            work.steps.push_front(step);
        }
        Err(evidence) => retry_or_fail(node, work, step, evidence)?,
        // The same step goes on to plan the deploy.
        Ok(Outcome::Checked(image)) => {
            work.image = Some(image);
            work.steps.push_front(step);
        }
        Ok(Outcome::Observed(seen)) => take_observation(draft, node, work, &step, *seen)?,
        Ok(Outcome::Answered(answer)) => take_answer(draft, node, work, &step, answer)?,
        Ok(Outcome::Captured(content)) => capture::succeed(draft, &work.goal, content),
        Ok(Outcome::Verified(digest)) => work.note_firmware(draft, &step, digest),
        Ok(Outcome::Restored(seed)) => node.fake_disk = Some(seed),
        Ok(Outcome::Connected(networks)) => node.note_connected(work, &networks),
        Ok(Outcome::Waited) => {}
    }
    Ok(())
}

/// A failure that a conductor's death could explain is tried once more, at a conductor that lives.
fn retry_or_fail(
    node: &mut Node,
    work: &mut Work,
    step: Step,
    mut evidence: Evidence,
) -> Result<(), Evidence> {
    if node.gives_up_idle_agent(work, &step) {
        return Ok(());
    }
    let is_wait = matches!(step, Step::AwaitAgent | Step::AwaitInventory | Step::AwaitPhoneHome);
    let is_download = step == Step::WriteImage && evidence.cause == Cause::ImageServerUnreachable;
    evidence = node.with_network_in_mind(&step, evidence);
    if let Some(agent) = node.agent_mut() {
        // The agent lists a command that failed too.
        agent.commands_settled += usize::from(step == Step::WriteImage);
        // It is the agent's image that the BMC did not take, and not the tenant's.
        if evidence.cause == Cause::MediaRefused {
            evidence.cause = Cause::AgentSilent;
        }
    }
    // An agent that has never answered may be that of a boot which was begun again, whose call came late.
    let is_phantom = step == Step::ListAgentSteps
        && evidence.cause == Cause::AgentLost
        && node.agent().is_some_and(|agent| agent.commands_settled == 0);
    // One that has finished a rescue answers no more, and its last answer may have gone to the dead conductor.
    let is_gone = is_phantom || (matches!(step, Step::FinishRescue(_)) && evidence.cause == Cause::AgentLost);
    let is_retried = (is_wait || is_download || is_gone) && std::mem::take(&mut work.owed_retry);
    if is_retried && is_wait {
        work.boot_again(node, step);
    } else {
        // Whether a job may be running is read from the step.
        work.steps.push_front(step);
    }
    if is_retried && is_gone {
        node.agent_mut().into_iter().for_each(|agent| (agent.address, agent.commands_settled) = (None, 0));
        work.boot_again(node, Step::AwaitAgent);
    }
    if is_retried { Ok(()) } else { Err(evidence) }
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
    node.idle_agent.take_if(|_| step.traits().disturbs_machine && !step.spares_idle_agent());
    work.note_job(step, &seen);
    if work.note_staging(node, step, &seen)? {
        node.observe(seen);
        return Ok(());
    }
    if matches!(step, Step::PowerOn | Step::Manage(Management::Restart)) {
        node.forgotten_boot.take_if(|boot| !boot.persistent);
    }
    match (step, seen.inventory.take()) {
        (Step::AwaitBoot, _) => work.has_booted = seen.has_booted,
        (&Step::Manage(Management::SecureBoot(on)), _) => {
            // What was on before the tenant asked stays on after it.
            let was_off = node.is_secured_for_tenant || node.secure_boot != Some(true);
            node.is_secured_for_tenant = on && was_off && work.goal != Goal::BootSettings
        }
        (&Step::SetBootDevice { device, persistent }, _) => {
            let persistent = work.boot_device_stays(node, persistent);
            node.forgotten_boot = seen.forgets_boot_device.then_some(BootOverride { device, persistent });
        }
        (Step::CheckBmc, _) if work.minds_alarm => {
            node.alarm = seen.alarm.take().map(Into::into);
            node.alarm.as_deref().map_or(Ok(()), |alarm| Err(faults::alarm_evidence(alarm)))?;
        }
        (Step::PowerOn, _) => node.intended_power = Some(Power::On),
        (Step::PowerOff | Step::SoftPowerOff, _) => node.intended_power = Some(Power::Off),
        (Step::ReadEventLog, _) => work.attach(Logs { bmc: seen.event_log.take(), ..Logs::default() }),
        (Step::FindPorts, Some(inventory)) => {
            node.learn_architecture(&inventory);
            let ports = inspection::found_ports(&inventory);
            let has_none = node.ports(draft.fleet).next().is_none();
            if let Some(intake) = node.intake.as_mut().filter(|_| has_none) {
                intake.found_ports = ports.iter().map(|port| port.address.clone()).collect();
            }
            work.insert([Step::AddPorts(ports)])
        }
        (Step::Inspect, Some(inventory)) => {
            let ports = Inspected { inventory, plugin_data: json!({}) }.apply(draft, node, Inspector::Bmc)?;
            if node.intake.as_ref().is_some_and(|intake| !intake.doubts.is_empty()) {
                work.insert(faults::BOOT_OF_AGENT);
            }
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
    // An agent that was idle shows nothing about whether its image can be booted now.
    let has_booted = *step == Step::ListAgentSteps && !node.doubts_agent();
    if let Some(netboot) = node.netboot.as_ref().filter(|_| has_booted) {
        work.network_trial
            .into_iter()
            .chain([netboot.trial()])
            .for_each(|it| faults::record_success(draft, it));
    }
    work.attach(Logs { agent: answer.log, ..Logs::default() });
    node.largest_disk_bytes = answer.disk_bytes.or(node.largest_disk_bytes);
    let Some(agent) = node.agent_mut() else { return Ok(()) };
    (agent.commands_settled, agent.is_kept) = (answer.commands_settled, false);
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
    pub(super) fn attach(&mut self, new: Logs) {
        if let Some(evidence) = self.failure.as_mut().filter(|_| new != Logs::default()) {
            let old = evidence.logs.take().unwrap_or_default();
            let (agent, bmc, console) =
                (new.agent.or(old.agent), new.bmc.or(old.bmc), new.console.or(old.console));
            evidence.logs = Some(Logs { agent, bmc, console }.cut_to(Logs::TICKET_BYTES));
        }
    }
}
