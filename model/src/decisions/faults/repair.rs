//! Resolving tickets: a node returns to service only after it has been checked.

use ironlease_types::fleet::Resolution;
use ironlease_types::names::{MAX_TEXT_CHARS, check_length};
use ironlease_types::{Cause, Evidence, Id, Refusal, State};

use super::judgement::hosts_instance;
use crate::records::{Goal, Hold, Node, Occupancy, Quarantine, Step, Ticket, TicketEvent};
use crate::transaction::Draft;

/// Resolves a group's ticket at once, and starts the check of a node's. Asking again changes nothing.
pub fn resolve(draft: &mut Draft, ident: &str, resolution: Resolution) -> Result<Id<Ticket>, Refusal> {
    let Resolution { note, inspected } = resolution;
    check_length("note", note.as_deref(), MAX_TEXT_CHARS)?;
    let ticket = draft.require::<Ticket>(ident)?;
    if !ticket.is_open() {
        return Ok(ticket.id);
    }
    let Some(id) = ticket.node else {
        Quarantine::accept_holds(draft, &ticket.conductor_group);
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
    let returns_to_pool = matches!(node.state, State::CleanFailed | State::DeployFailed | State::Error)
        && !node.is_claimed()
        && node.occupancy != Occupancy::KeptBack;
    // An instance that failed here may not have let go yet, and has put no tenant on the machine.
    let is_empty =
        returns_to_pool || (node.state.is_failed() && hosts_instance(&node) && !node.is_occupied());
    let goal = Goal::Repair { ticket: ticket.id, note: note.clone(), returns_to_pool };
    let mut steps = check_steps(ticket.evidence.cause, is_empty);
    if node.owes_restart(draft.fleet) {
        steps.extend(Node::restart_steps());
    }
    node.start(draft, goal, &steps);
    draft.put(node);
    Ticket::record(draft, ticket.id, TicketEvent::CheckStarted, note);
    Ok(ticket.id)
}

impl Node {
    pub fn is_checking(&self, id: Id<Ticket>) -> bool {
        self.work
            .as_ref()
            .is_some_and(|work| matches!(work.goal, Goal::Repair { ticket, .. } if ticket == id))
    }
}

/// A machine that may hold a tenant is only read. An empty one is shut down, and must show that it
/// can do what it failed at, as far as that needs no image.
pub(super) fn check_steps(cause: Cause, is_empty: bool) -> Vec<Step> {
    let mut steps = vec![Step::CheckBmc];
    steps.extend((cause == Cause::VirtualMediaMissing).then_some(Step::FindMediaDrive));
    if is_empty {
        steps.extend(Step::SHUT_DOWN);
        match cause {
            Cause::PowerOnFailed => steps.extend([Step::PowerOn, Step::PowerOff]),
            Cause::BmcCommandRefused | Cause::BootSettingIgnored => steps.push(Step::BOOT_FROM_CD),
            _ => {}
        }
    }
    steps
}

pub(crate) fn finish_repair(draft: &mut Draft, node: &mut Node, id: Id<Ticket>, note: Option<String>) {
    if draft.get(id).is_some_and(|ticket| ticket.needs_person) {
        node.ticket_times.clear();
    }
    let note = note.as_deref().unwrap_or("The node passed its check.");
    if lift_holds(draft, node, note, |hold| hold.ticket() == Some(id)) && !node.state.is_failed() {
        node.failure = None;
    }
}

pub(crate) fn fail_repair(draft: &mut Draft, node: &Node, id: Id<Ticket>, evidence: &Evidence) {
    let note = format!("Node {} is still broken ({}): {}", node.label(), evidence.cause, evidence.detail);
    Ticket::record(draft, id, TicketEvent::CheckFailed, Some(note));
}

/// For a node whose BMC answers again. Returns whether there was a hold to lift.
pub(crate) fn lift_power_fault(draft: &mut Draft, node: &mut Node) -> bool {
    let fleet = draft.fleet;
    let needs_person = |ticket| fleet.get::<Ticket>(ticket).is_some_and(|ticket| ticket.needs_person);
    let lifted = lift_holds(draft, node, "The BMC answers again.", |hold| {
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
