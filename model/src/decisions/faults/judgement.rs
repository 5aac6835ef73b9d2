//! From evidence to a hint, a hold and a ticket; and the same again as more becomes known.

use ironlease_types::{
    Cause, Certainty, Evidence, Fault, Hint, Id, QuarantineOn, Timestamp, Unknown, after, is_from_the_future,
};

use super::repair::check_steps;
use super::trial::raise_suspicion;
use super::{blame_request, lift_holds};
use crate::cache::Fleet;
use crate::records::{
    BootRequest, Claim, Cooling, Failure, Goal, Hold, HoldBasis, HoldKind, Node, Quarantine, Ticket, Trial,
};
use crate::transaction::Draft;

/// A client of Ironic's API retries by itself and never says when it gives up, so its request is
/// blamed after as many machines as an instance would try.
const WITNESSES_WITHOUT_INSTANCE: usize = 3;

/// Publishes the hint, and quarantines the node if it is at fault and `kind` says as what.
pub(crate) fn judge(
    draft: &mut Draft,
    node: &mut Node,
    kind: Option<HoldKind>,
    mut evidence: Evidence,
    trial: Option<Id<Trial>>,
) {
    let is_suspected = evidence.cause.verdict().certainty == Certainty::Suspected;
    let mut suspicion =
        trial.filter(|_| is_suspected).and_then(|trial| raise_suspicion(draft, trial, node.id, &evidence));
    if let Some(trial) = suspicion.as_ref().filter(|_| !hosts_instance(node)).map(|suspicion| suspicion.trial)
        && let Some(against_request) = blame_request(draft, trial, WITNESSES_WITHOUT_INSTANCE)
    {
        (evidence, suspicion) = (BootRequest::locate(&node.settings, against_request), None);
    }
    let mut hint = hint_for(draft, node, &evidence, suspicion.is_some());
    let (cause, trial) = (evidence.cause, suspicion.as_ref().map(|suspicion| suspicion.trial));

    let holds_regardless = draft.policy.quarantine_on == QuarantineOn::Any
        && kind == Some(HoldKind::DeployFault)
        && cause != Cause::Aborted;
    if holds_regardless {
        suspicion = None;
    }
    // A node that is already held for a fault keeps its one hold and its one ticket.
    if let Some(kind) = kind.filter(|_| hint.fault == Fault::Host || holds_regardless)
        && node.automatic_hold().is_none()
    {
        match Quarantine::admit(draft, &node.settings.conductor_group) {
            Ok(generation) => {
                let expires = after(draft.now, draft.policy.suspect_for);
                let basis = match suspicion {
                    Some(suspicion) => HoldBasis::Suspected { kind, generation, suspicion, expires },
                    None => HoldBasis::Confirmed {
                        kind,
                        generation,
                        ticket: Ticket::open_for_node(draft, node, hint.clone(), evidence),
                    },
                };
                node.holds.push(Hold::new(basis, Some(hint.one_line()), draft.now));
                node.cooling = None;
            }
            Err(mut full) => {
                if suspicion.is_none() {
                    Quarantine::report_full(draft, &node.settings.conductor_group, &full);
                }
                if hint.fault == Fault::Host {
                    full.detail = format!("{} {}", evidence.detail, full.detail);
                    hint = hint_for(draft, node, &full, false);
                }
                let until = after(draft.now, draft.policy.cool_off);
                node.cooling = Some(Box::new(Cooling {
                    since: Some(draft.now),
                    until,
                    kind,
                    cause,
                    suspicion,
                    unknown: Unknown::new(),
                }));
            }
        }
    }
    draft.publish(&hint);
    node.failure = Some(Box::new(Failure { hint, cause, trial, unknown: Unknown::new() }));
}

pub(super) fn hosts_instance(node: &Node) -> bool {
    matches!(node.claim, Some(Claim::Instance(_)))
}

fn hint_for(draft: &Draft, node: &Node, evidence: &Evidence, is_suspected: bool) -> Hint {
    let mut hint = Hint::new(evidence, Some(node.id.uuid()), draft.now);
    hint.certainty = if is_suspected { Certainty::Suspected } else { Certainty::Confirmed };
    if hint.fault == Fault::Host {
        hint.message = format!("Node {}: {}", node.label(), hint.message);
    }
    if let Some(Claim::Instance(instance)) = node.claim {
        hint.instance = Some(instance.uuid());
    }
    hint
}

enum Finding {
    /// The request has since worked elsewhere.
    Confirmed,
    /// The request was to blame, or the suspicion has run out.
    Cleared,
    CooledOff,
}

fn finding(node: &Node, fleet: &Fleet, now: Timestamp) -> Option<Finding> {
    let cooling_since = node.cooling.as_ref().and_then(|cooling| cooling.since);
    let is_due = node.review_time().is_some_and(|time| time <= now)
        || cooling_since.is_some_and(|since| is_from_the_future(since, now));
    let is_held = node.automatic_hold().is_some();
    match node.suspicion().map(|suspicion| (suspicion, fleet.get(suspicion.trial))) {
        Some((suspicion, Some(trial))) if trial.clears(suspicion) => Some(Finding::Cleared),
        Some((suspicion, Some(trial))) if trial.convicts(suspicion.evidence.cause) && is_held => {
            Some(Finding::Confirmed)
        }
        Some(_) if is_due && is_held => Some(Finding::Cleared),
        _ => is_due.then_some(Finding::CooledOff),
    }
}

impl Node {
    pub fn needs_review(&self, fleet: &Fleet, now: Timestamp) -> bool {
        self.work.is_none() && !self.is_observed() && finding(self, fleet, now).is_some()
    }

    /// Acts on what has become known about its failure.
    pub fn review(mut self, draft: &mut Draft) {
        if self.needs_review(draft.fleet, draft.now) {
            review(draft, &mut self);
            self.return_to_pool_if_due(draft);
            draft.put(self);
        }
    }
}

fn review(draft: &mut Draft, node: &mut Node) {
    match finding(node, draft.fleet, draft.now) {
        None => {}
        Some(Finding::Cleared) => {
            lift_holds(draft, node, "", |hold| hold.suspicion().is_some());
            node.cooling = None;
        }
        Some(Finding::Confirmed) => {
            let Some(mut hold) = node.holds.extract_if(.., |hold| hold.suspicion().is_some()).next() else {
                return;
            };
            let HoldBasis::Suspected { kind, generation, suspicion, .. } = hold.basis else { return };
            let mut evidence = suspicion.evidence;
            evidence.detail.push_str(" The same image has since started on another machine.");
            let mut hint = hint_for(draft, node, &evidence, false);
            if let Some(failure) = &mut node.failure {
                hint.instance = failure.hint.instance;
                failure.hint = hint.clone();
                failure.trial = None;
            }
            draft.publish(&hint);
            hold.reason = Some(hint.one_line());
            hold.basis = HoldBasis::Confirmed {
                kind,
                generation,
                ticket: Ticket::open_for_node(draft, node, hint, evidence),
            };
            node.holds.push(hold);
            node.cooling = None;
        }
        Some(Finding::CooledOff) => {
            let Some(cause) = node.cooling.as_ref().map(|cooling| cooling.cause) else { return };
            node.start(draft, Goal::Recheck, &check_steps(cause, node.is_abandoned()));
        }
    }
}
