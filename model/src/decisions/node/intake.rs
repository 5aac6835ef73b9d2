//! Takes a node through manage, inspect, burn-in and clean, each an operation like any other.
//!
//! Invariant: a stage begins only on a node that has no tenant, and any other verb, or a restore, ends the intake.

use ironlease_types::agent::{BurnIn, MAX_BURN_IN};
use ironlease_types::hardware::Interface;
use ironlease_types::ordered::Ordered;
use ironlease_types::{Cause, DriverStep, Evidence, Id, Object, Refusal, State, Verb};
use strum::IntoEnumIterator;

use super::{Order, netboot, provision};
use crate::decisions::faults::{self, Case};
use crate::records::{Goal, HoldKind, Intake, IntakeCheck, IntakeStage, Node, Ticket};
use crate::transaction::Draft;

/// Begins a node's intake, or has it go on from the stage that failed. For a node that is available, or whose intake
/// is running, it changes nothing.
pub fn take_in(draft: &mut Draft, mut node: Node, burn_in_secs: Option<u32>) -> Result<Node, Refusal> {
    if burn_in_secs.is_some_and(|secs| u64::from(secs) > MAX_BURN_IN.as_secs()) {
        return Err(Refusal::invalid(format!("burn_in_secs can be at most {}.", MAX_BURN_IN.as_secs())));
    }
    if node.state == State::Available || node.is_being_taken_in() {
        return Ok(node);
    }
    node.require_ready(draft)?;
    if let Some(why) = node.obstacle_to_intake() {
        return Err(Refusal::conflict(format!("Node {} {why}.", node.label())));
    }
    let intake = node.intake.get_or_insert_with(|| Intake::new(IntakeStage::Manage, IntakeStage::Clean));
    (intake.last, intake.burn_in_secs, intake.is_halted) = (IntakeStage::Clean, burn_in_secs, false);
    node.require_addressable()?;
    node.require_cleanable(draft)?;
    if node.burns_in() && node.intake.as_ref().is_some_and(|it| it.stage <= IntakeStage::BurnIn) {
        netboot::require_agent_image(draft, &node, &Goal::Clean).map_err(|refusal| {
            Refusal::invalid(format!("{refusal} Or leave the burn-in out, with a time of 0."))
        })?;
    }
    let has_order = Ordered::read(&node.settings.properties.to_map()) != Ok(Ordered::default());
    if has_order && node.settings.driver.has_machine {
        node.require_interface(Interface::Inspect)?;
    }
    let node = next_stage(draft, node)?;
    Ok(draft.put_announced(node))
}

/// Starts the first stage, from the intake's own, that has anything to do. The caller writes the node.
fn next_stage(draft: &mut Draft, mut node: Node) -> Result<Node, Refusal> {
    while let Some(stage) = node.intake.as_ref().map(|intake| intake.stage) {
        let mut order = Order { is_of_intake: true, ..Order::default() };
        let verb = match stage {
            IntakeStage::Manage if node.state == State::Enroll => Verb::Manage,
            IntakeStage::Inspect if !node.settings.lacks(Interface::Inspect) => Verb::Inspect,
            IntakeStage::BurnIn if node.burns_in() => Verb::Clean,
            IntakeStage::Clean => Verb::Provide,
            _ => {
                node.pass_stage(draft);
                continue;
            }
        };
        if verb == Verb::Clean {
            order.steps = node.burn_in_steps(draft);
        }
        if node.state.after(verb).is_none() {
            node = provision(draft, node, Verb::Manage, &order)?;
        }
        return provision(draft, node, verb, &order);
    }
    Ok(node)
}

impl Node {
    fn obstacle_to_intake(&self) -> Option<String> {
        if self.is_claimed() {
            Some("has a tenant or is reserved for one, and an intake would erase its disks".into())
        } else if !self.may_be_taken_in() {
            Some(format!("is in the state {}, from which no intake begins", self.state))
        } else if !self.intake.as_ref().is_some_and(|it| it.leads_to_pool())
            && self.may_have_system()
            && !self.in_maintenance()
        {
            Some("may have a system, being on or not yet cleaned. To erase it, provide it, or power a new machine off".into())
        } else if self.settings.retired {
            Some("is retired. Unset `retired` to take it in".into())
        } else if self.in_maintenance() {
            Some("is in maintenance. Resolve its ticket, or unset maintenance".into())
        } else {
            self.cooling.as_ref().map(|_| "is cooling off. Try again when it has passed its check".into())
        }
    }

    fn burns_in(&self) -> bool {
        self.settings.driver.has_machine && self.intake.as_ref().is_some_and(|it| it.burn_in_secs != Some(0))
    }

    /// Disks that are not to be erased are not written to.
    fn burn_in_steps(&self, draft: &Draft) -> Vec<DriverStep> {
        let parts = BurnIn::iter().filter(|part| *part != BurnIn::Disk || self.needs_cleaning(draft));
        let step = |part| DriverStep {
            interface: "deploy".into(),
            step: <&str>::from(part).into(),
            args: Default::default(),
            priority: 0,
        };
        parts.map(step).collect()
    }

    /// Without its secrets, and with the time that its intake gives each burn-in.
    pub(crate) fn driver_info_for_agent(&self) -> Object {
        let shown = self.settings.driver_info.shown();
        let timed = self.intake.as_ref().and_then(|intake| intake.burn_in_secs).and_then(|secs| {
            let mut info = shown.to_map();
            info.extend(BurnIn::iter().map(|part| (part.time_key().to_owned(), secs.into())));
            Object::new("driver_info", &info).ok()
        });
        timed.unwrap_or_else(|| shown.clone())
    }

    /// For a node that is idle.
    pub(super) fn advance_intake(&mut self, draft: &mut Draft) {
        let obstacle = if self.is_claimed() { self.obstacle_to_intake() } else { None };
        let started = match obstacle {
            Some(why) => Err(Refusal::conflict(format!("It {why}."))),
            None => draft.all_or_nothing(|draft| next_stage(draft, self.clone())),
        };
        match started {
            Ok(node) => *self = node,
            Err(refusal) => {
                let evidence =
                    Evidence::new(Cause::Unsupported, format!("Its intake cannot go on. {refusal}"));
                self.halt_intake(draft, &evidence);
                faults::judge(draft, self, Case::new(None, evidence));
            }
        }
    }

    /// For the commit in which an operation has succeeded.
    pub(super) fn note_success_for_intake(&mut self, draft: &mut Draft, goal: &Goal) {
        let stage = match goal {
            Goal::Verify => IntakeStage::Manage,
            Goal::Inspect => IntakeStage::Inspect,
            Goal::Clean => IntakeStage::BurnIn,
            Goal::Provide => IntakeStage::Clean,
            // A repair may have done the cleaning.
            Goal::Repair { .. } if self.state == State::Available => return self.intake = None,
            Goal::Repair { .. } => return self.intake.iter_mut().for_each(|it| it.is_halted = false),
            _ => return,
        };
        if self.intake.as_ref().is_some_and(|intake| intake.stage == stage) {
            self.pass_stage(draft);
        }
    }

    fn pass_stage(&mut self, draft: &mut Draft) {
        let Some(mut intake) = self.intake.take() else { return };
        if let Some(check) = intake.check.take_if(|check| check.through == intake.stage) {
            faults::finish_repair(draft, self, check.ticket, check.note);
        }
        intake.doubts.clear();
        intake.stage = match intake.stage {
            stage if stage == intake.last => return,
            IntakeStage::Manage => IntakeStage::Inspect,
            IntakeStage::Inspect => IntakeStage::BurnIn,
            IntakeStage::BurnIn | IntakeStage::Clean => IntakeStage::Clean,
        };
        self.intake = Some(intake);
    }

    /// For a stage that has failed.
    pub(super) fn halt_intake(&mut self, draft: &mut Draft, evidence: &Evidence) {
        let Some(intake) = &mut self.intake else { return };
        intake.is_halted = true;
        intake.doubts.clear();
        if let Some(check) = intake.check.take() {
            faults::fail_repair(draft, self, check.ticket, evidence);
        }
    }

    /// The hold for a machine that an inspection or a burn-in has shown to be bad.
    pub(super) fn hold_for_hardware(&self, goal: &Goal, cause: Cause) -> Option<HoldKind> {
        let is_bad = match cause {
            Cause::NotAsOrdered => true,
            Cause::BurnInFailed | Cause::DiskFailed | Cause::MachineRejected => self.intake.is_some(),
            _ => false,
        };
        (is_bad && matches!(goal, Goal::Inspect | Goal::Clean)).then_some(HoldKind::HardwareFault)
    }

    /// Has a node that is held for its hardware inspected again, and burnt in if that is where it failed or if it was
    /// reported. Returns false if nothing of the kind can be done to it.
    pub(crate) fn check_by_intake(
        &mut self,
        draft: &Draft,
        ticket: Id<Ticket>,
        cause: Cause,
        note: Option<String>,
    ) -> bool {
        use IntakeStage::*;
        if !self.has_hardware_fault() || self.has_operator_hold() || self.is_claimed() {
            return false;
        }
        let can_burn_in = self.settings.driver.has_machine && netboot::names_agent_image(draft, self);
        let mut intake = match (self.intake.clone(), cause) {
            (Some(intake), _) if self.may_be_taken_in() => intake,
            (None, Cause::NotAsOrdered) if self.may_be_taken_in() => Intake::new(Inspect, Inspect),
            (None, Cause::HostReported) if self.state == State::Available && can_burn_in => {
                Intake::new(Inspect, Clean)
            }
            _ => return false,
        };
        let through = if cause == Cause::HostReported { BurnIn } else { intake.stage.clamp(Inspect, BurnIn) };
        (intake.stage, intake.is_halted) = (Inspect, false);
        intake.check = Some(IntakeCheck { ticket, note, through });
        self.intake = Some(intake);
        true
    }
}
