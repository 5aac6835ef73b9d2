//! From evidence to a hint, and to a hold or a place in an incident.

use ironlease_types::{Cause, Certainty, Evidence, Fault, Hint, Id, QuarantineOn, Unknown, after};

use super::trial::{FEW_WITNESSES, MANY_WITNESSES, blame_request};
use crate::records::{
    BootRequest, Claim, Common, Cooling, Failure, Hold, HoldBasis, HoldKind, Inquiry, Location, Node,
    Quarantine, Suspicion, Ticket, Trial,
};
use crate::transaction::Draft;

/// What the fault supervisor found when it looked into a failure. It adds to the evidence, and replaces none.
#[derive(Clone, Default)]
pub struct Probed {
    /// Why the tenant's image, or the agent's, cannot be fetched now.
    pub image: Option<Evidence>,
    /// The neighbours whose BMCs cannot be reached either.
    pub dark: Option<Common>,
    /// Its own BMC answers again.
    pub is_back: bool,
}

impl Probed {
    /// Of a ticket. A BMC that answers again may have been cut off by an outage that is over.
    pub(super) fn certainty(&self, otherwise: Certainty) -> Certainty {
        if self.is_back { Certainty::Suspected } else { otherwise }
    }
}

/// A failure that is to be judged.
pub(crate) struct Case {
    pub evidence: Evidence,
    /// The hold that the node gets if it is at fault. `None` leaves it in service.
    pub kind: Option<HoldKind>,
    pub trial: Option<Id<Trial>>,
    /// Set if it was a boot check that failed, or an agent on the tenant's network.
    pub check_trial: Option<Id<Trial>>,
    /// Its BMC saw a system start.
    pub has_booted: bool,
    /// See [`Hold::iso`].
    pub iso: Option<Box<Location>>,
    /// What else could explain it.
    pub probed: Probed,
    /// False if the machine must be left as it is, as while a job may be running.
    pub may_be_remedied: bool,
}

impl Case {
    pub fn new(kind: Option<HoldKind>, evidence: Evidence) -> Self {
        let (trial, check_trial, has_booted, iso, probed) = Default::default();
        Self { evidence, kind, trial, check_trial, has_booted, iso, probed, may_be_remedied: false }
    }
}

/// Publishes the hint, and takes the node out of service if it may be at fault or is part of an incident.
pub(crate) fn judge(draft: &mut Draft, node: &mut Node, mut case: Case) {
    let console = case.evidence.logs.as_ref().and_then(|logs| logs.console.clone());
    let (suspicion, explanation) = weigh(draft, node, &mut case);
    let (cause, trial) =
        (case.evidence.cause, suspicion.as_ref().filter(|it| it.has_trial()).map(|it| it.trial));
    let mut hint = hint_for(draft, node, explanation.as_ref().unwrap_or(&case.evidence));
    let holds_regardless = draft.policy.quarantine_on == QuarantineOn::Any
        && case.kind == Some(HoldKind::DeployFault)
        && cause != Cause::Aborted;
    // A node that is already held for a fault keeps its one hold and its one ticket.
    let kind = case.kind.filter(|_| node.automatic_hold().is_none());
    // What fails under that hold is begun again after it.
    if kind.is_none() && cause.verdict().fault == Fault::Host {
        case.kind.into_iter().for_each(|kind| node.resume_later(kind));
    }
    let shared = node.shares(draft, &case, explanation.is_some()).filter(|_| !holds_regardless);
    match (kind, shared) {
        (_, Some(shared)) => {
            let evidence = explanation.unwrap_or_else(|| shared.explain(&case.evidence));
            hint = hint_for(draft, node, &evidence);
            kind.into_iter()
                .for_each(|kind| node.join_incident(draft, kind, cause, shared.clone(), &evidence));
        }
        (Some(kind), None) if holds_regardless => {
            hint = hold(draft, node, kind, Case { may_be_remedied: false, ..case }, None, hint)
        }
        (Some(kind), None) if cause.verdict().fault == Fault::Host => {
            hint = hold(draft, node, kind, case, suspicion, hint)
        }
        // Nobody would ask for this cleaning again.
        (Some(kind @ HoldKind::CleanFault), None)
            if matches!(
                cause,
                Cause::ConductorFailed | Cause::AgentImageMissing | Cause::NetworkServiceFailed
            ) =>
        {
            _ = node.cool_off(draft, kind, cause, None, None)
        }
        _ => {}
    }
    draft.publish(&hint);
    node.failure = Some(Box::new(Failure { hint, cause, trial, console, unknown: Unknown::new() }));
}

/// For a failure that could be either side's: the suspicion that it raises, and what the hint says instead of it.
fn weigh(draft: &mut Draft, node: &Node, case: &mut Case) -> (Option<Suspicion>, Option<Evidence>) {
    let cause = case.evidence.cause;
    if !cause.is_suspected() {
        return (None, None);
    }
    if let Some(probed) = case.probed.image.clone() {
        let both = probed.clone().and(format_args!("Before that: {}", case.evidence));
        // A machine that had only to fetch the image has shown nothing of its own.
        if cause != Cause::BootSilent && !cause.is_of_agents_boot() {
            case.evidence = both;
            return (None, None);
        }
        case.evidence = case.evidence.clone().and(format_args!("Afterwards: {probed}"));
        let explanation = (probed.cause.verdict().fault == Fault::Service).then_some(both);
        return (Some(Suspicion::without_trial(case.evidence.clone())), explanation);
    }
    let Some(trial) = case.check_trial.or(case.trial) else { return (None, None) };
    let is_last = !hosts_instance(node) && Trial::is_last_attempt(draft, trial, node);
    let mut suspicion =
        Suspicion::raise(draft, trial, case.check_trial.and(case.trial), node, &case.evidence);
    suspicion.has_booted = case.has_booted && case.check_trial.is_some() && draft.fleet.is_read_by_all(3);
    // An instance blames its request when it gives up. A client of Ironic's API never says when it does.
    let may_blame = cause.is_of_agents_boot() || !hosts_instance(node);
    let witnesses = if is_last { FEW_WITNESSES } else { MANY_WITNESSES };
    match may_blame.then(|| blame_request(draft, trial, witnesses)).flatten() {
        None => (Some(suspicion), None),
        Some(blamed) if cause.is_of_agents_boot() && case.check_trial.is_none() => {
            (Some(suspicion), Some(blamed))
        }
        Some(blamed) => {
            case.evidence = BootRequest::locate(&node.settings, blamed);
            (None, None)
        }
    }
}

/// Holds the node or, beyond the cap, lets it cool off. Returns the hint to publish.
fn hold(
    draft: &mut Draft,
    node: &mut Node,
    kind: HoldKind,
    case: Case,
    suspicion: Option<Suspicion>,
    mut hint: Hint,
) -> Hint {
    let (Case { evidence, iso, may_be_remedied, probed, .. }, group) =
        (case, node.settings.conductor_group.clone());
    // Such a node was not in the pool, so its hold drains nothing.
    let admitted = if kind == HoldKind::HardwareFault {
        Ok(Quarantine::UNCOUNTED)
    } else {
        Quarantine::admit(draft, &group)
    };
    let generation = match admitted {
        Ok(generation) => generation,
        Err(mut full) => {
            let incident =
                suspicion.is_none().then(|| Quarantine::report_full(draft, node, evidence.cause, &full));
            node.cool_off(draft, kind, evidence.cause, suspicion, incident);
            full.detail = format!("{evidence} {full}");
            return if (hint.fault, hint.certainty) == (Fault::Host, Certainty::Confirmed) {
                hint_for(draft, node, &full)
            } else {
                hint
            };
        }
    };
    let has_remedies =
        may_be_remedied && node.has_remedies(draft, evidence.cause, iso.as_deref(), probed.is_back);
    let suspicion = match suspicion {
        _ if !has_remedies => suspicion,
        known => Some(Suspicion {
            inquiry: Inquiry::Remedies,
            ..known.unwrap_or_else(|| Suspicion::without_trial(evidence.clone()))
        }),
    };
    let basis = match suspicion {
        Some(suspicion) => HoldBasis::Suspected {
            kind,
            generation,
            suspicion,
            expires: after(draft.now, draft.policy.suspect_for),
        },
        None => {
            if let Some(shared) = node.gather_neighbours(draft, kind, &evidence) {
                return hint_for(draft, node, &shared);
            }
            hint.certainty = probed.certainty(hint.certainty);
            HoldBasis::Confirmed {
                kind,
                generation,
                ticket: Ticket::open_for_node(draft, node, hint.clone(), evidence),
            }
        }
    };
    let mut hold = Hold::new(basis, Some(hint.one_line()), draft.now);
    hold.iso = iso;
    node.holds.push(hold);
    node.cooling = None;
    hint
}

impl Node {
    /// Keeps it from being chosen, with no hold, until it has passed a check.
    pub(super) fn cool_off(
        &mut self,
        draft: &Draft,
        kind: HoldKind,
        cause: Cause,
        suspicion: Option<Suspicion>,
        incident: Option<Id<Ticket>>,
    ) -> &mut Cooling {
        self.resume_later(kind);
        let (since, until) = (Some(draft.now), after(draft.now, draft.policy.cool_off));
        self.cooling.insert(Box::new(Cooling {
            since,
            until,
            kind,
            cause,
            suspicion,
            incident,
            unknown: Unknown::new(),
        }))
    }
}

/// Turns the node's suspicion into a ticket.
pub(super) fn ask_for_person(draft: &mut Draft, node: &mut Node, evidence: Evidence, certainty: Certainty) {
    let Some(mut hold) = node.holds.extract_if(.., |hold| hold.suspicion().is_some()).next() else { return };
    let HoldBasis::Suspected { kind, generation, suspicion, .. } = hold.basis else { return };
    let shared = node.gather_neighbours(draft, kind, &evidence);
    let mut hint = hint_for(draft, node, shared.as_ref().unwrap_or(&evidence));
    hint.certainty = certainty;
    let published = node.failure.as_ref().map(|failure| &failure.hint);
    hint.instance = published.map_or(hint.instance, |it| it.instance);
    // Remedies that did not help are no news to a client.
    match published.filter(|it| it.code == hint.code && !suspicion.evidence.cause.is_suspected()) {
        Some(published) => hint = published.clone(),
        None => draft.publish(&hint),
    }
    if let Some(failure) = &mut node.failure {
        (failure.hint, failure.trial) = (hint.clone(), None);
    }
    if shared.is_none() {
        hold.reason = Some(hint.one_line());
        hold.basis = HoldBasis::Confirmed {
            kind,
            generation,
            ticket: Ticket::open_for_node(draft, node, hint, evidence),
        };
        node.holds.push(hold);
    }
}

pub(super) fn confirm_by_control(draft: &mut Draft, node: &mut Node, evidence: Evidence) {
    ask_for_person(
        draft,
        node,
        evidence.and("The same has worked on another machine."),
        Certainty::Confirmed,
    );
}

pub(super) fn hosts_instance(node: &Node) -> bool {
    matches!(node.claim, Some(Claim::Instance(_)))
}

pub(super) fn hint_for(draft: &Draft, node: &Node, evidence: &Evidence) -> Hint {
    let mut hint = Hint::new(evidence, Some(node.id.uuid()), draft.now);
    if hint.fault == Fault::Host {
        hint.message = format!("Node {}: {}", node.label(), hint.message);
    }
    if let Some(Claim::Instance(instance)) = node.claim {
        hint.instance = Some(instance.uuid());
    }
    hint
}
