//! Resolving tickets: a node returns to service only after it has been checked.

use ironlease_types::fleet::Resolution;
use ironlease_types::names::{MAX_TEXT_CHARS, check_length};
use ironlease_types::{Cause, Evidence, Fault, Id, Refusal, State};

use super::check::{BOOT_OF_AGENT, check_steps};
use super::judgement::hosts_instance;
use crate::records::{
    Common, Cooling, Goal, Hold, HoldKind, Node, Occupancy, Quarantine, Step, Ticket, TicketEvent,
};
use crate::transaction::Draft;

/// Resolves an incident's ticket at once, which has its nodes checked, and starts the check of a node's. Asking again changes nothing.
pub fn resolve(draft: &mut Draft, ident: &str, resolution: Resolution) -> Result<Id<Ticket>, Refusal> {
    let Resolution { note, inspected } = resolution;
    check_length("note", note.as_deref(), MAX_TEXT_CHARS)?;
    let ticket = draft.require::<Ticket>(ident)?;
    if !ticket.is_open() {
        return Ok(ticket.id);
    }
    let Some(id) = ticket.node else {
        if ticket.incident.as_ref().is_none_or(|incident| incident.shared == Common::Cap) {
            Quarantine::accept_holds(draft, &ticket.conductor_group);
        }
        Ticket::record(draft, ticket.id, TicketEvent::Resolved, note);
        return Ok(ticket.id);
    };
    let mut node = draft.get(id).ok_or_else(|| Refusal::not_found("Node", id))?;
    if node.is_checking(ticket.id) {
        return Ok(ticket.id);
    }
    if ticket.needs_person && !inspected {
        return Err(Refusal::conflict(format!(
            "Node {} keeps coming back broken, so this ticket needs a person. Look at the machine, then \
             resolve it with \"inspected\": true.",
            node.label()
        )));
    }
    node.require_ready(draft)?;
    if ticket.evidence.cause == Cause::PropertiesInvalid {
        let checked = node.settings.check_properties(None).and_then(|_| node.check_network_data());
        checked.map_err(|evidence| Refusal::conflict(evidence.detail))?;
    }
    let cause = ticket.evidence.cause;
    if node.automatic_hold().is_some_and(|hold| hold.ticket() != Some(ticket.id)) {
        return Err(Refusal::conflict(format!(
            "Node {} is held for another fault. Resolve this ticket when that hold has been lifted.",
            node.label()
        )));
    }
    if node.check_by_intake(draft, ticket.id, cause, note.clone()) {
        draft.put(node);
        Ticket::record(draft, ticket.id, TicketEvent::CheckStarted, note);
        return Ok(ticket.id);
    }
    let is_of_work = node.is_held_for_work();
    // An instance that failed here may not have let go yet, and has put no tenant on the machine.
    let is_idle = matches!(
        node.state,
        State::CleanFailed | State::DeployFailed | State::Error | State::Available | State::Manageable
    );
    let is_empty = is_of_work && is_idle && !node.is_occupied();
    // Under an operator's hold no disk is erased.
    let may_go_on =
        is_of_work && node.has_failed_empty() && !(node.has_operator_hold() && node.needs_cleaning(draft));
    let returns_to_pool = may_go_on && node.may_lose_its_claim();
    let cleans = may_go_on && node.needs_cleaning(draft);
    let is_of_start = cause == Cause::PowerOnFailed || cause.is_suspected();
    let obstacle = match cause {
        Cause::DiskFailed if !cleans => Some("is not due a cleaning, so no check may write to its disk"),
        Cause::NotAsOrdered | Cause::BurnInFailed | Cause::HostReported => Some(
            "is not free, is under an operator's hold or has no agent, so no check may inspect it and burn it in",
        ),
        _ if is_of_start
            && node.is_occupied()
            && node.state == State::DeployFailed
            && !node.owes_restart(draft.fleet) =>
        {
            Some("has a tenant, so no check may start it")
        }
        _ => None,
    };
    if let Some(obstacle) = obstacle.filter(|_| !inspected) {
        return Err(Refusal::conflict(format!(
            "Node {} {obstacle}. Look at the machine, then resolve the ticket with \"inspected\": true.",
            node.label()
        )));
    }
    let goal = Goal::Repair { ticket: ticket.id, note: note.clone(), returns_to_pool, cleans };
    let iso = node.automatic_hold().and_then(|hold| hold.iso.as_deref()).filter(|_| !inspected);
    let mut steps = check_steps(draft, &node, cause, is_empty, iso);
    if cleans && !steps.contains(&Step::NeedAgent) {
        steps.extend(BOOT_OF_AGENT);
    }
    if node.owes_restart(draft.fleet) {
        steps.extend(Node::restart_steps());
    }
    let work = node.start(draft, goal, &steps);
    (work.takes_agent_steps, work.minds_alarm) = (cleans, cause == Cause::HealthCritical && !inspected);
    draft.put(node);
    Ticket::record(draft, ticket.id, TicketEvent::CheckStarted, note);
    Ok(ticket.id)
}

impl Node {
    /// Whether a deploy, a cleaning or an undeploy has failed on it, and nobody has a use for what is on its machine.
    pub(crate) fn has_failed_empty(&self) -> bool {
        matches!(self.state, State::CleanFailed | State::DeployFailed | State::Error)
            && matches!(self.occupancy, Occupancy::Vacant | Occupancy::Abandoned)
            && !hosts_instance(self)
    }

    /// A hold for its power or its hardware, in contrast, says nothing of what is on the machine.
    pub(crate) fn is_held_for_work(&self) -> bool {
        self.automatic_hold().is_some_and(|hold| !hold.is_power_fault()) && !self.has_hardware_fault()
    }

    /// A client's claim gives way only to the undeploy that this client asked for.
    fn may_lose_its_claim(&self) -> bool {
        !self.is_claimed() || self.state == State::Error
    }

    /// Has a cleaning or an undeploy that failed begun again, once nothing keeps the node out of service.
    pub(super) fn resume_later(&mut self, kind: HoldKind) {
        let has_failed =
            kind == HoldKind::CleanFault && matches!(self.state, State::CleanFailed | State::Error);
        if has_failed && self.occupancy == Occupancy::Vacant && self.may_lose_its_claim() {
            self.occupancy = Occupancy::Abandoned;
        }
    }

    pub fn is_checking(&self, id: Id<Ticket>) -> bool {
        let by_intake = self.intake.as_ref().and_then(|intake| intake.check.as_ref());
        by_intake.is_some_and(|check| check.ticket == id)
            || self
                .work
                .as_ref()
                .is_some_and(|work| matches!(work.goal, Goal::Repair { ticket, .. } if ticket == id))
    }
}

pub(crate) fn finish_repair(draft: &mut Draft, node: &mut Node, id: Id<Ticket>, note: Option<String>) {
    if draft.get(id).is_some_and(|ticket| ticket.needs_person) {
        node.ticket_times.clear();
    }
    let note = note.as_deref().unwrap_or("The node passed its check.");
    // A cleaning that an operator's hold has kept back follows when that is lifted.
    node.automatic_hold().map(Hold::kind).into_iter().for_each(|kind| node.resume_later(kind));
    node.close_complaints(draft, note, |ticket| ticket == id);
    if lift_holds(draft, node, note, |hold| hold.ticket() == Some(id)) && !node.state.is_failed() {
        node.failure = None;
    }
}

pub(crate) fn fail_repair(draft: &mut Draft, node: &Node, id: Id<Ticket>, evidence: &Evidence) {
    let is_hosts = evidence.cause.verdict().fault == Fault::Host;
    let outcome = if is_hosts { "is still broken" } else { "could not be checked" };
    let is_of_iso = node.automatic_hold().is_some_and(|hold| hold.iso.is_some())
        && (!is_hosts || evidence.cause == Cause::MediaRefused);
    let remedy = if is_of_iso {
        " If the ISO that it failed with cannot be had, look at the machine and resolve with \"inspected\": true."
    } else {
        ""
    };
    let note = format!("Node {} {outcome} ({}): {}{remedy}", node.label(), evidence.cause, evidence.detail);
    Ticket::record(draft, id, TicketEvent::CheckFailed, Some(note));
}

/// For a node whose BMC answers again. Returns whether that ended a hold or a cooling-off.
pub(crate) fn lift_power_fault(draft: &mut Draft, node: &mut Node) -> bool {
    let fleet = draft.fleet;
    let needs_person = |ticket| fleet.get::<Ticket>(ticket).is_some_and(|ticket| ticket.needs_person);
    let is_silent =
        |cooling: &mut Box<Cooling>| cooling.kind == HoldKind::PowerFault || cooling.cause.is_out_of_reach();
    let lifted = node.cooling.take_if(is_silent).is_some()
        | lift_holds(draft, node, "The BMC answers again.", |hold| {
            hold.is_power_fault() && !hold.ticket().is_some_and(needs_person)
        });
    if lifted && !node.state.is_failed() {
        node.failure = None;
    }
    lifted
}

/// Lifts the chosen holds and resolves their tickets. Returns whether there were any.
pub(crate) fn lift_holds(
    draft: &mut Draft,
    node: &mut Node,
    note: &str,
    chosen: impl Fn(&Hold) -> bool,
) -> bool {
    let lifted: Vec<_> = node.holds.extract_if(.., |hold| chosen(hold)).collect();
    for ticket in lifted.iter().filter_map(|hold| hold.ticket()) {
        Ticket::record(draft, ticket, TicketEvent::Resolved, Some(note.to_owned()));
    }
    !lifted.is_empty()
}
