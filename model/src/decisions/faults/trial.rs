//! How one request (an image and its boot inputs) has fared across machines. That settles failures
//! which could be either side's.

use ironlease_types::{Cause, Evidence, Id};

use crate::records::{Node, Suspicion, Trial};
use crate::transaction::Draft;

/// No rule asks for more witnesses than this.
const MAX_WITNESSES: usize = 3;

impl Trial {
    fn load(draft: &mut Draft, id: Id<Self>) -> Self {
        draft.get(id).unwrap_or(Self { id, ..Self::default() })
    }

    /// Whether the request has got past this kind of failure elsewhere.
    pub(super) fn convicts(&self, cause: Cause) -> bool {
        self.worked || (self.attached && cause == Cause::MediaRefused)
    }

    pub(super) fn clears(&self, suspicion: &Suspicion) -> bool {
        suspicion.number <= self.cleared_through
    }
}

/// Writes only the first time, so deploys of one image do not contend.
pub(crate) fn record_success(draft: &mut Draft, id: Id<Trial>) {
    if !draft.fleet.get(id).is_some_and(|trial| trial.worked) {
        let trial = Trial::load(draft, id);
        draft.put(Trial { worked: true, ..trial });
    }
}

/// For a deploy that ended at power on, which is no proof that the image boots.
pub(crate) fn record_unwatched_boot(draft: &mut Draft, id: Id<Trial>) {
    if !draft.fleet.get(id).is_some_and(|trial| trial.attached) {
        let trial = Trial::load(draft, id);
        draft.put(Trial { attached: true, ..trial });
    }
}

/// `None` if the request has worked elsewhere, which leaves no doubt that the host is at fault.
pub(super) fn raise_suspicion(
    draft: &mut Draft,
    id: Id<Trial>,
    node: Id<Node>,
    evidence: &Evidence,
) -> Option<Suspicion> {
    let mut trial = Trial::load(draft, id);
    if trial.convicts(evidence.cause) {
        return None;
    }
    trial.failures += 1;
    if !trial.witnesses.contains(&node) && trial.witnesses.len() < MAX_WITNESSES {
        trial.witnesses.push(node);
    }
    if !trial.causes.contains(&evidence.cause) {
        trial.causes.push(evidence.cause);
    }
    let suspicion = Suspicion { trial: id, number: trial.failures, evidence: evidence.clone() };
    draft.put(trial);
    Some(suspicion)
}

/// Finds against the request if it has never worked and has failed alike on `witnesses` machines.
/// That clears every host that it has put under suspicion so far.
pub(crate) fn blame_request(draft: &mut Draft, id: Id<Trial>, witnesses: usize) -> Option<Evidence> {
    let trial = draft.get(id).filter(|trial| trial.witnesses.len() >= witnesses)?;
    let [cause] = trial.causes[..] else { return None };
    if trial.convicts(cause) {
        return None;
    }
    let detail = format!(
        "The image has worked on no machine, and at least {} different ones failed with it as {cause}.",
        trial.witnesses.len()
    );
    draft.put(Trial { cleared_through: trial.failures, ..trial });
    let blamed = match cause {
        Cause::AgentSilent | Cause::AgentLost => Cause::AgentNeverWorks,
        Cause::AgentStepFailed => Cause::StepInvalid,
        _ => Cause::ImageNeverBoots,
    };
    Some(Evidence::new(blamed, detail))
}
