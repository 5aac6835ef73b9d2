//! How a node's operation advances: what to do next, and what each outcome changes.

use ironlease_types::agent::Answer;
use ironlease_types::hardware::{BootOverride, Management, Observation, Power};
use ironlease_types::{Cause, Evidence, Id, Logs, Timestamp};
use serde_json::json;

use super::effect::{Decision, Effect, Need, Outcome, need};
use super::ending::{cut_short, succeed, tidy_up};
use super::takeover::take_over;
use super::{capture, deploy, ipxe, netboot};
use crate::cache::Fleet;
use crate::decisions::inspection::{self, Inspected, Inspector};
use crate::decisions::reconcile::{Ended, Next, Reconciled};
use crate::decisions::{faults, instance, port};
use crate::records::{Custody, Goal, Node, Record, Step, Subject, Work};
use crate::transaction::Draft;

impl Reconciled for Node {
    type Effect = Effect;
    type Outcome = Outcome;
    const SUBJECT: fn(Id<Self>) -> Subject = Subject::Node;

    fn next(&self, fleet: &Fleet, now: Timestamp) -> Next<Effect> {
        if self.is_observed() {
            return Next::Idle;
        }
        let Some(work) = &self.work else {
            let times = [self.review_time(), self.time_for_new_server(fleet), fleet.time_to_dismiss(self)];
            return match times.into_iter().flatten().min() {
                _ if self.needs_review(fleet, now)
                    || self.should_return_to_pool()
                    || self.is_being_taken_in()
                    || self.due_complaint().is_some()
                    || self.needs_new_server(fleet, now)
                    || self.must_dismiss(fleet, now) =>
                {
                    Next::Decide
                }
                _ if self.awaits_its_turn(fleet) => Next::look_again_soon(now),
                Some(time) => Next::At(time),
                None => Next::Idle,
            };
        };
        let Some(step) = work.steps.front() else { return Next::Decide };
        match need(step, self, work, fleet) {
            Ok(Need::Effect(effect)) => Next::perform(work.id.uuid(), work.steps.len(), step.into(), effect),
            Ok(Need::Unhold) => Next::Idle,
            Ok(Need::Decision(_)) | Err(_) => Next::Decide,
        }
    }

    fn step(mut self, draft: &mut Draft, ended: Option<Ended<Self>>) {
        if let Some(Err(evidence)) =
            ended.as_ref().filter(|_| self.work.as_ref().is_some_and(|work| work.awaits_judgement()))
        {
            return self.give_up(draft, evidence.clone());
        }
        match self.work.take() {
            Some(mut work) => {
                let taken = ended.map_or(Ok(()), |ended| take(draft, &mut self, &mut work, ended));
                carry_on(draft, &mut self, work, taken);
            }
            None if self.needs_new_server(draft.fleet, draft.now) => self.serve_anew(draft),
            None if self.due_complaint().is_some() => self.hold_for_complaint(draft),
            None if self.is_being_taken_in() && !self.should_return_to_pool() => self.advance_intake(draft),
            None if self.must_dismiss(draft.fleet, draft.now) && !self.should_return_to_pool() => {
                self.dismiss_idle_agent(draft)
            }
            None => self.return_to_pool_if_due(draft),
        }
        draft.put(self);
    }

    fn give_up(mut self, draft: &mut Draft, evidence: Evidence) {
        if let Some(work) = self.work.take() {
            self.put_off_dismissal();
            cut_short(draft, &mut self, work, evidence);
            draft.put(self);
        }
    }

    fn is_at_work(&self) -> bool {
        self.work.is_some()
    }

    fn custody(&self) -> Custody {
        self.work.as_ref().map_or(Custody::Unclaimed, |work| work.custody)
    }

    /// Only while a boot is being prepared, and the machine's power has not changed.
    fn may_lag_behind(&self, later: &Self) -> bool {
        let Some((work, ahead)) = self.work.as_ref().zip(later.work.as_ref()) else { return false };
        let taken = work.steps.len().saturating_sub(ahead.steps.len());
        let mut steps = work.steps.iter().take(taken + 1);
        steps.next().is_some_and(|first| *first == Step::PowerOff || first.prepares_boot())
            && steps.all(Step::prepares_boot)
            && (work.id, &ahead.failure) == (ahead.id, &None)
            && work.steps.iter().skip(taken).eq(&ahead.steps)
            && (&self.machine, self.summary()) == (&later.machine, later.summary())
    }

    fn on_claim(mut self, draft: &mut Draft) {
        let Some(mut work) = self.work.take() else { return };
        if std::mem::replace(&mut work.custody, Custody::Claimed) != Custody::Unclaimed {
            take_over(draft, &mut self, &mut work);
        }
        ipxe::prepare(&mut self, &work, draft.now);
        self.work = Some(work);
        draft.put(self);
    }
}

impl Node {
    /// Whether its step, which has failed in this way, is to be tried by a second conductor.
    pub fn hands_step_on(&self, fleet: &Fleet, cause: Cause) -> bool {
        let work = self.work.as_deref().filter(|work| work.failure.is_none() && !work.is_aborted());
        // A restart or an interrupt may have arrived, and cannot be looked at.
        let is_pulse = |step: &Step| {
            matches!(step, Step::Manage(_)) || (*step == Step::PowerOn && self.settings.disable_power_off)
        };
        work.and_then(|work| work.steps.front())
            .is_some_and(|step| !step.traits().is_optional && !is_pulse(step))
            && self.needs_second_opinion(fleet, cause)
    }
}

/// An inventory is too large for the node's record, so the request that brings it takes this step.
pub(crate) fn inspected_by_agent(draft: &mut Draft, mut node: Node, report: Inspected) -> Node {
    if let Some(mut work) = node.work.take() {
        node.netboot.iter().for_each(|netboot| faults::record_success(draft, netboot.trial()));
        match report.apply(draft, &mut node, Inspector::Agent) {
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
            node.put_off_dismissal();
            // Polls report a BMC that has failed, and the node's last error stays that of a request.
            if work.gives_way {
                return;
            }
            tidy_up(node, &mut work, evidence);
        }
        let Some(step) = work.steps.front() else {
            if work.ends_tenancy()
                && !(port::vif::detach_all(draft, node.id) && super::edit::delete_volume_targets(draft, node))
            {
                break;
            }
            return succeed(draft, node, *work);
        };
        progress = match need(step, node, &work, draft.fleet) {
            Err(evidence) => Err(evidence),
            Ok(Need::Effect(_) | Need::Unhold) => break,
            // One batch fills a transaction, and the step that found them may have added one.
            Ok(Need::Decision(Decision::AddPorts(_))) if draft.has_written() => break,
            Ok(Need::Decision(decision)) => decide(draft, node, &mut work, decision),
        };
    }
    let step = work.steps.front();
    node.disk_is_written |=
        work.goal == Goal::Deploy && matches!(step, Some(Step::WriteImage | Step::AgentStep));
    // Its reservation is given up, so the next claim is no takeover.
    if step == Some(&Step::Hold) {
        work.custody = Custody::Unclaimed;
    }
    let state = node.state.course().map(|course| match step {
        Some(Step::Hold) => course.held,
        Some(step) if step.traits().waits => course.waiting,
        _ => course.working,
    });
    if let Some(state) = state.filter(|&state| state != node.state) {
        node.set_state(state, draft.now);
    }
    ipxe::prepare(node, &work, draft.now);
    node.work = Some(work);
}

fn decide(draft: &mut Draft, node: &mut Node, work: &mut Work, decision: Decision) -> Result<(), Evidence> {
    work.steps.pop_front();
    match decision {
        Decision::Skip => {}
        Decision::PlanDeploy => {
            deploy::plan(draft, node, work)?;
            if work.goal == Goal::Deploy {
                instance::plug(draft, node);
            }
        }
        Decision::Run(step) => {
            work.begin(step.clone(), node)?;
            node.apply_to_fake_bios(&step)?;
        }
        Decision::BeginJob(job) => work.begin_job(job),
        Decision::BootAgent => netboot::boot_agent(draft, node, work)?,
        Decision::BootAgain(wait) => {
            work.owed_retry = true;
            work.boot_again(node, wait)
        }
        Decision::DropAgent => node.drop_or_keep_agent(draft, work),
        Decision::Move(place) => node.begin_move(work, place),
        Decision::StartTenant => deploy::start_tenant(draft, node, work),
        Decision::AddPorts(ports) => work.insert([Step::AddPorts(inspection::add_ports(draft, node, ports))]),
    }
    Ok(())
}

/// Records how the current step ended.
fn take(draft: &mut Draft, node: &mut Node, work: &mut Work, ended: Ended<Node>) -> Result<(), Evidence> {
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
