//! How a node's operation advances: what to do next, and what each outcome changes.

use std::time::Duration;

use serde_json::json;

use super::{BootRequest, Claim, Goal, Node, State, Step, Work, capture, start_undeploy};
use crate::faults::{self, HoldKind};
use crate::hardware::{Action, Power};
use crate::secret::{Guarded, Sealed};
use crate::subject::{Effect, Next, Outcome, Patience, Task};
use crate::verdict::{Cause, Certainty, Evidence};
use crate::{Draft, Fleet, Id, Timestamp, after, instance};

/// How long after a takeover polls restore the intended power.
const POWER_GUARD: Duration = Duration::from_mins(2);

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
        (Some(step), Ok(Some(effect))) => Next::Perform(Box::new(Task {
            operation: work.id.uuid(),
            steps_left: work.steps.len(),
            step: step.into(),
            effect,
        })),
        _ => Next::Decide,
    }
}

/// `Ok(None)` if the current step needs only a decision, and `Err` if it cannot be run at all.
fn effect(node: &Node, work: &Work, fleet: &Fleet) -> Result<Option<Effect>, Evidence> {
    if work.abort && work.failure.is_none() {
        return Err(Evidence::new(
            Cause::Aborted,
            format!("The {} operation was aborted.", work.goal.name()),
        ));
    }
    let image = || BootRequest::parse(&node.settings).map(|request| request.image);
    let (driver, driver_info) = (node.settings.driver, node.settings.driver_info.clone());
    let action = match (work.steps.front(), &work.failure) {
        (Some(Step::Judge), Some(evidence)) if evidence.cause.verdict().certainty == Certainty::Suspected => {
            return Ok(image().ok().map(|image| Effect::Probe { evidence: evidence.clone(), image }));
        }
        (None | Some(Step::Judge), _) => return Ok(None),
        (Some(Step::CheckImage), _) => {
            return Ok(work.image.is_none().then_some(Effect::CheckImage(image()?)));
        }
        (Some(Step::CaptureDisk), _) => {
            let Goal::Capture { upload, .. } = work.goal else { return Ok(None) };
            let (seed, object) = (node.fake_disk.unwrap_or_default(), fleet.object_name(upload));
            return Ok(Some(Effect::CaptureDisk { driver, driver_info, seed, object }));
        }
        (Some(Step::RestoreDisk), _) => {
            let Some(disk) = &work.disk else { return Ok(None) };
            let (object, sha256) = (fleet.object_name(disk.upload), disk.sha256.clone());
            return Ok(Some(Effect::RestoreDisk { driver, driver_info, object, sha256 }));
        }
        (Some(Step::InsertConfigDrive), _) => Action::InsertConfigDrive(node.config_drive_url(fleet)?),
        (Some(Step::EjectConfigDrive), _) => Action::EjectConfigDrive,
        (Some(Step::CheckBmc), _) => Action::ReadPower,
        (Some(Step::PowerOff), _) => Action::SetPower(Power::Off),
        (Some(Step::SoftPowerOff), _) => Action::SoftPowerOff,
        (Some(Step::PowerOn), _) => Action::SetPower(Power::On),
        (Some(Step::InsertMedia), _) => Action::InsertMedia(image()?.url),
        (Some(Step::FindMediaDrive), _) => Action::FindMediaDrive,
        (Some(Step::EjectMedia), _) => Action::EjectMedia,
        (Some(&Step::SetBootDevice { device, persistent }), _) => {
            Action::SetBootDevice { device, persistent }
        }
        (Some(&Step::SetBootMode(mode)), _) => Action::SetBootMode(mode),
        (Some(Step::AwaitBoot), _) => Action::AwaitBoot,
        (Some(Step::Manage(change)), _) => Action::Manage(change.clone()),
        (Some(Step::Job(_) | Step::Pause { .. }), _) => {
            return Err(Evidence::new(Cause::Unsupported, "No operation runs jobs."));
        }
    };
    let is_check = matches!(work.goal, Goal::Repair { .. } | Goal::Recheck | Goal::BootSettings);
    Ok(Some(Effect::Act {
        driver,
        driver_info,
        action,
        timeout: work.timeout_secs.map(|secs| Duration::from_secs(secs.into())),
        patience: if is_check || work.failure.is_some() { Patience::Brief } else { Patience::Full },
    }))
}

pub(crate) fn claim(draft: &mut Draft, id: Id<Node>) -> bool {
    let Some(mut node) = draft.get(id) else { return false };
    let Some(work) = &mut node.work else { return false };
    work.handed_over = false;
    let takes_over = std::mem::replace(&mut work.claimed, true);
    if takes_over {
        draft.emit("node.taken_over", id.uuid(), json!({"uuid": id, "operation": work.goal.name()}));
        if matches!(work.goal, Goal::Capture { .. }) {
            capture::take_over(draft, &mut work.goal);
        } else {
            node.guard_power_until = Some(after(draft.now, POWER_GUARD));
        }
        // The machine has yet to read its config drive, and the former owner may no longer serve it.
        let has_inserted =
            node.config_drive_token.is_some() && !work.steps.contains(&Step::InsertConfigDrive);
        if work.goal == Goal::Deploy && has_inserted && work.steps.contains(&Step::PowerOn) {
            work.steps.push_front(Step::InsertConfigDrive);
        }
    }
    draft.put(node);
    takes_over
}

pub(crate) fn step(draft: &mut Draft, id: Id<Node>, outcome: Option<Outcome>) {
    let Some(mut node) = draft.get(id) else { return };
    match node.work.take() {
        Some(work) => advance(draft, &mut node, work, outcome),
        None => {
            faults::review(draft, &mut node);
            if node.should_return_to_pool() {
                start_undeploy(draft, &mut node);
            }
        }
    }
    draft.put(node);
}

/// Puts the work back on the node unless it has ended.
fn advance(draft: &mut Draft, node: &mut Node, mut work: Box<Work>, outcome: Option<Outcome>) {
    let current = work.steps.front().cloned();
    if let (Some(Step::Judge), Some(recorded)) = (current, work.failure.clone()) {
        let evidence = if let Some(Outcome::Failed(probed)) = outcome { probed } else { recorded };
        return fail(draft, node, &work, evidence);
    }
    let progress = match outcome {
        Some(Outcome::Failed(evidence)) => Err(evidence),
        Some(Outcome::Observed(seen)) => {
            let saw_nothing = seen.power.is_none();
            node.observe(seen);
            match work.steps.pop_front() {
                Some(Step::AwaitBoot) if saw_nothing && work.steps.is_empty() => {
                    work.trial
                        .take()
                        .into_iter()
                        .for_each(|trial| faults::record_unwatched_boot(draft, trial));
                }
                Some(Step::PowerOn) => node.intended_power = Some(Power::On),
                Some(Step::PowerOff | Step::SoftPowerOff) => node.intended_power = Some(Power::Off),
                _ => {}
            }
            Ok(())
        }
        Some(Outcome::Checked(image)) => {
            work.image = Some(image);
            plan_boot(draft, node, &mut work)
        }
        Some(Outcome::Captured(content)) => return capture::succeed(draft, &work.goal, content),
        Some(Outcome::Restored(seed)) => {
            node.fake_disk = seed;
            work.steps.pop_front();
            Ok(())
        }
        None | Some(Outcome::Compiled(_) | Outcome::Deleted) => {
            effect(node, &work, draft.fleet).and_then(|_| plan_boot(draft, node, &mut work))
        }
    };
    match progress {
        Ok(()) if work.steps.is_empty() => return succeed(draft, node, *work),
        Ok(()) => {}
        // Tidying up is not worth a second failure: the first is the one to judge.
        Err(_) if work.failure.is_some() => work.steps = [Step::Judge].into(),
        Err(evidence) => {
            let touched = work.goal == Goal::Deploy && work.trial.is_some();
            let tidy_up = Step::SHUT_DOWN.into_iter().filter(|_| touched && bmc_still_obeys(evidence.cause));
            work.steps = tidy_up.chain([Step::Judge]).collect();
            work.failure = Some(evidence);
        }
    }
    node.work = Some(work);
}

/// Turns a deploy whose image has been checked into its steps on the machine.
fn plan_boot(draft: &mut Draft, node: &mut Node, work: &mut Work) -> Result<(), Evidence> {
    if let (Some(Step::CheckImage), Some(image)) = (work.steps.front(), &work.image) {
        let request = BootRequest::parse(&node.settings)?;
        work.trial = Some(request.accept(image)?);
        let token =
            request.has_config_drive.then(|| Sealed::new(&draft.new_id::<()>().uuid().simple().to_string()));
        let config_drive =
            match (std::mem::replace(&mut node.config_drive_token, token), request.has_config_drive) {
                (_, true) => Some(Step::InsertConfigDrive),
                (Some(_), false) => Some(Step::EjectConfigDrive),
                (None, false) => None,
            };
        let restore = work.disk.is_some().then_some(Step::RestoreDisk);
        work.steps = Step::boot(config_drive.into_iter().chain(restore), request.mode());
    }
    Ok(())
}

fn bmc_still_obeys(cause: Cause) -> bool {
    use Cause::*;
    matches!(
        cause,
        Aborted
            | BootModeUnsupported
            | BootSettingIgnored
            | BootSilent
            | MediaRefused
            | PowerOnFailed
            | InternalError
            | UserDataUnsupported
            | CaptureUnsupported
            | ImageStoreFailed
            | SnapshotImageMissing
            | SnapshotImageCorrupt
    )
}

fn succeed(draft: &mut Draft, node: &mut Node, work: Work) {
    match work.goal {
        Goal::Verify => node.set_state(State::Manageable, draft.now),
        Goal::Provide => node.set_state(node.state_when_clean(), draft.now),
        Goal::Deploy => {
            node.set_state(State::Active, draft.now);
            node.occupied = true;
            node.cooling = None;
            work.trial.into_iter().for_each(|trial| faults::record_success(draft, trial));
        }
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

/// The failed state, the hint, and any hold and ticket all go into this one draft.
fn fail(draft: &mut Draft, node: &mut Node, work: &Work, evidence: Evidence) {
    if node.state.on_failure() != node.state {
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
        Goal::Recheck => (node.cooling.take().map(|cooling| cooling.kind), evidence),
        Goal::Verify | Goal::Power(_) | Goal::BootSettings => (None, evidence),
        &Goal::Capture { image, upload } => {
            capture::fail(draft, image, upload);
            (None, evidence.in_field("flavor"))
        }
    };
    faults::judge(draft, node, kind, evidence, work.trial);
}

/// Ends the tenancy of a machine that is off and empty.
fn return_to_pool(draft: &mut Draft, node: &mut Node) {
    match node.claim {
        Some(Claim::Allocation(allocation)) => draft.delete(allocation),
        Some(Claim::Instance(instance)) => instance::lose_node(draft, instance, node),
        None => {}
    }
    node.forget_tenant();
    node.abandoned = false;
    node.failure = None;
    node.set_state(node.state_when_clean(), draft.now);
}

impl Node {
    pub(crate) fn forget_tenant(&mut self) {
        self.set_claim(None);
        self.occupied = false;
        self.config_drive_token = None;
        self.settings.instance_name = None;
        self.settings.instance_info = Guarded::default();
    }

    pub(super) fn should_return_to_pool(&self) -> bool {
        self.abandoned && self.work.is_none() && self.holds.is_empty() && self.cooling.is_none()
    }
}
