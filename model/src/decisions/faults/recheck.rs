//! What follows from a check that nobody asked for: after the remedies, as a retest, or at the end of a cooling-off.

use ironlease_types::{Cause, Certainty, Evidence, Fault};

use super::judgement::{Case, ask_for_person, confirm_by_control, judge};
use super::trial::{MANY_WITNESSES, blame_request};
use crate::records::{Hold, HoldKind, Inquiry, Node, Occurrence, Suspicion, Trial};
use crate::transaction::Draft;

/// For a node that has passed a check that nobody asked for.
pub(crate) fn finish_recheck(draft: &mut Draft, node: &mut Node) {
    let has_iso = node.automatic_hold().is_some_and(|hold| hold.iso.is_some());
    if let Some(evidence) = fails_only_tenants(draft, node) {
        let again = "That has happened before, and the agent starts on the cleaning network. Check the tenant's cable and switch port.";
        return ask_for_person(draft, node, evidence.and(again), Certainty::Suspected);
    }
    if let Some(suspicion) = node.held_suspicion() {
        let code = suspicion.evidence.cause;
        // The agent's boot does not prove that a tenant's would succeed.
        let is_unproven = code == Cause::BootSilent || (code == Cause::MediaRefused && !has_iso);
        if is_unproven && suspicion.has_trial() && suspicion.inquiry == Inquiry::Remedies {
            suspicion.inquiry = Inquiry::Unprovable;
            return;
        }
        node.release(draft);
        draft.emit(node.id, &Occurrence::Remedied { uuid: node.id, code });
    }
    node.leave_incident(draft);
    node.failure.take_if(|_| !node.state.is_failed() && node.holds.is_empty());
}

/// The evidence, if its agent has been silent once more on a tenant's network that serves other machines. The check
/// may have used another card.
fn fails_only_tenants(draft: &Draft, node: &mut Node) -> Option<Evidence> {
    let suspicion = node.held_suspicion()?;
    let trial = draft.fleet.get(suspicion.trial).filter(|trial| trial.is_of_network())?;
    let evidence = suspicion.evidence.clone();
    let was_excused = node.was_excused(draft);
    node.excused_at = Some(draft.now);
    (was_excused && trial.worked && trial.witnesses.iter().all(|id| *id == node.id)).then_some(evidence)
}

/// For a node that has failed one.
pub(crate) fn fail_recheck(draft: &mut Draft, node: &mut Node, mut case: Case) {
    let (kind, cause) = (node.automatic_hold().map(Hold::kind), case.evidence.cause);
    let Some(earlier) = node.held_suspicion().cloned() else {
        case.kind = Some(node.cooling.take().map_or(HoldKind::DeployFault, |cooling| cooling.kind));
        case.may_be_remedied = case.probed.is_back;
        return judge(draft, node, case);
    };
    if cause.verdict().fault != Fault::Host || case.probed.image.is_some() {
        node.await_control(draft, " The harmless remedies could not be tried.");
    } else if node.shares(draft, &case, false).is_some() {
        node.release(draft);
        judge(draft, node, Case { kind, ..case });
    } else if !cause.is_suspected() {
        let evidence = if cause == earlier.evidence.cause { earlier.evidence } else { case.evidence };
        ask_for_person(
            draft,
            node,
            evidence.and("The harmless remedies did not help."),
            case.probed.certainty(Certainty::Confirmed),
        );
    } else if earlier.inquiry == Inquiry::Retest {
        confirm_by_control(draft, node, earlier.evidence.and("It has failed once more since."));
    } else {
        suspect_again(draft, node, earlier, case);
    }
}

/// For a check after the remedies that failed in a way which may not be the host's.
fn suspect_again(draft: &mut Draft, node: &mut Node, earlier: Suspicion, case: Case) {
    // A machine that fails on any network says nothing of its tenant's.
    if let Some(mut trial) = draft.get(earlier.trial).filter(Trial::is_of_network) {
        trial.witnesses.retain(|id| *id != node.id);
        draft.put(trial);
    }
    let has_control = draft
        .fleet
        .get(earlier.trial)
        .is_some_and(|it| it.control(&earlier, draft.fleet, draft.now).is_some());
    let (was_agents, is_agents) =
        (earlier.evidence.cause.is_of_agents_boot(), case.evidence.cause.is_of_agents_boot());
    let again = earlier
        .evidence
        .and(format_args!("It failed a check after the harmless remedies: {}", case.evidence));
    // An earlier success does not rule out an outage that has begun since.
    let is_controlled = is_agents && node.start_control_boot(draft);
    if has_control && !is_controlled && !was_agents && !earlier.has_booted {
        return confirm_by_control(draft, node, again);
    }
    let Some(trial) = case.trial.filter(|_| is_agents) else { return node.await_control(draft, "") };
    let raised = Suspicion {
        inquiry: if is_controlled { Inquiry::ControlBoot } else { Inquiry::AgentControl },
        instance: earlier.instance,
        evidence: if has_control || was_agents { again } else { case.evidence.clone() },
        ..Suspicion::raise(draft, trial, None, node, &case.evidence)
    };
    node.held_suspicion().into_iter().for_each(|suspicion| *suspicion = raised.clone());
    if blame_request(draft, trial, MANY_WITNESSES).is_some() {
        node.clear_of(draft, &case.evidence);
    }
}
