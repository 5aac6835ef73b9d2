//! How a node's operation advances: what to do next, and the steps that need only a decision.

use ironlease_types::{Cause, Evidence, Id, Timestamp};

use super::effect::{Decision, Effect, Need, Outcome, need};
use super::ending::{cut_short, succeed, tidy_up};
use super::outcome::take;
use super::takeover::take_over;
use super::{deploy, ipxe, netboot};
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
                _ if self.needs_review(fleet, now) || self.idle_duty(fleet, now).is_some() => Next::Decide,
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
            None => {
                if let Some(duty) = self.idle_duty(draft.fleet, draft.now) {
                    duty(&mut self, draft);
                }
            }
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
        let former = std::mem::replace(&mut work.holder, self.holder(draft));
        if std::mem::replace(&mut work.custody, Custody::Claimed) != Custody::Unclaimed {
            take_over(draft, &mut self, &mut work, former.as_deref());
        }
        ipxe::prepare(&mut self, &work, draft.now);
        self.work = Some(work);
        draft.put(self);
    }
}

impl Node {
    /// The most urgent decision that is due for a node without an operation.
    fn idle_duty(&self, fleet: &Fleet, now: Timestamp) -> Option<fn(&mut Self, &mut Draft)> {
        Some(match () {
            () if self.needs_new_server(fleet, now) => Self::serve_anew,
            () if self.due_complaint().is_some() => Self::hold_for_complaint,
            () if self.should_return_to_pool() => Self::return_to_pool_if_due,
            () if self.is_being_taken_in() => Self::advance_intake,
            () if self.must_dismiss(fleet, now) => Self::dismiss_idle_agent,
            () => return None,
        })
    }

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
            if work.is_dismissal {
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
