//! How one request has fared across machines. That is the control for failures which could be either side's.
//!
//! A success proves only as much as was watched. So the image has one trial, and all that a boot check depends on
//! has another. So has an agent, and that agent on a tenant's network.

use std::time::Duration;

use ironlease_types::{Cause, Evidence, Id, Timestamp, after, is_from_the_future};

use crate::cache::Fleet;
use crate::decisions::placement::{Search, place};
use crate::records::{Inquiry, Instance, Needs, Node, Success, Suspicion, Tag, Trial};
use crate::transaction::Draft;

/// So many machines do not fail alike by chance.
pub(super) const MANY_WITNESSES: usize = 3;
/// So many must have failed alike before a request that has run out of attempts is blamed.
pub(crate) const FEW_WITNESSES: usize = 2;
/// A success is a control for the failures that follow within this time.
const SUCCESS_LASTS: Duration = Duration::from_hours(2);
/// A further success is recorded only after this long, so that deploys of one image do not contend.
const SUCCESS_STRIDE: Duration = Duration::from_mins(10);

/// When the request got past the failure on another machine.
#[derive(PartialEq)]
pub(super) enum Control {
    Before,
    Since,
}

impl Trial {
    fn load(draft: &mut Draft, id: Id<Self>) -> Self {
        draft.get(id).unwrap_or(Self { id, ..Self::default() })
    }

    /// A boot that nobody watched says nothing against a silent one.
    fn last_past(&self, cause: Cause) -> Option<Success> {
        let unwatched = self.last_attached.filter(|_| cause != Cause::BootSilent);
        self.last_worked.into_iter().chain(unwatched).max_by_key(|it| (it.after_failures, it.at))
    }

    fn was_ever_past(&self, cause: Cause) -> bool {
        self.worked || (self.attached && cause != Cause::BootSilent)
    }

    /// An earlier success counts only if it is the last word: nothing else has failed since, or is about to tell.
    pub(super) fn control(&self, suspicion: &Suspicion, fleet: &Fleet, now: Timestamp) -> Option<Control> {
        let success = self.last_past(suspicion.evidence.cause)?;
        if success.after_failures >= suspicion.number {
            return Some(Control::Since);
        }
        let is_retried = suspicion.instance.and_then(|id| fleet.get(id)).is_some_and(Instance::is_deploying);
        let is_last_word =
            self.witnesses.len() <= 1 && !is_retried && fleet.count(&Tag::Trying(self.id)) == 0;
        (is_last_word && now < after(success.at, SUCCESS_LASTS)).then_some(Control::Before)
    }

    /// Whether a client's instance has failed at this before, and no other node is left for it to try.
    pub(super) fn is_last_attempt(draft: &mut Draft, id: Id<Self>, node: &Node) -> bool {
        let instance = node.settings.instance_uuid;
        let trial = draft.fleet.get(id).filter(|trial| instance.is_some() && trial.last_instance == instance);
        trial.is_some_and(|trial| {
            let needs = &Needs { resource_class: node.settings.resource_class.clone(), ..Needs::default() };
            let tried = &trial.witnesses;
            place(draft, &Search { tried, ..Search::new(needs) }).is_err()
        })
    }

    pub(super) fn is_of_network(&self) -> bool {
        self.agent_failures.is_some()
    }

    pub(super) fn clears(&self, suspicion: &Suspicion) -> bool {
        suspicion.number <= self.cleared_through
    }

    /// Whether other machines failed alike until the request worked again, as they do in an outage.
    pub(super) fn was_shared(&self, suspicion: &Suspicion) -> bool {
        suspicion.number <= self.shared_through
    }
}

pub(crate) fn record_success(draft: &mut Draft, id: Id<Trial>) {
    record(draft, id, true);
}

/// For a deploy that ended at power on, which is no proof that the image boots.
pub(crate) fn record_unwatched_boot(draft: &mut Draft, id: Id<Trial>) {
    record(draft, id, false);
}

fn record(draft: &mut Draft, id: Id<Trial>, was_watched: bool) {
    let now = draft.now;
    let is_known = |trial: &Trial| {
        let last = if was_watched { trial.last_worked } else { trial.last_attached };
        last.is_some_and(|it| {
            it.after_failures == trial.failures
                && now < after(it.at, SUCCESS_STRIDE)
                && !is_from_the_future(it.at, now)
        })
    };
    if draft.fleet.get(id).is_some_and(is_known) {
        return;
    }
    let mut trial = Trial::load(draft, id);
    let success = Some(Success { at: now, after_failures: trial.failures });
    if was_watched {
        (trial.worked, trial.last_worked) = (true, success);
        if trial.witnesses.len() > 1 && trial.causes.len() == 1 && draft.fleet.is_read_by_all(3) {
            trial.shared_through = trial.failures;
        }
    } else {
        (trial.attached, trial.last_attached) = (true, success);
    }
    if was_watched || !trial.causes.contains(&Cause::BootSilent) {
        (trial.witnesses, trial.causes) = Default::default();
    }
    draft.put(trial);
}

impl Suspicion {
    /// One that no request elsewhere can settle.
    pub(super) fn without_trial(evidence: Evidence) -> Self {
        Self {
            trial: Id::default(),
            number: 0,
            evidence,
            inquiry: Inquiry::Control,
            has_booted: false,
            instance: None,
        }
    }

    pub(super) fn has_trial(&self) -> bool {
        self.trial != Id::default()
    }

    /// `of_image` is for the trial of a boot check.
    pub(super) fn raise(
        draft: &mut Draft,
        id: Id<Trial>,
        of_image: Option<Id<Trial>>,
        node: &Node,
        evidence: &Evidence,
    ) -> Self {
        let mut trial = Trial::load(draft, id);
        (trial.failures, trial.of_image) = (trial.failures + 1, of_image);
        if let Some(id) =
            of_image.filter(|_| evidence.cause.is_of_agents_boot() && trial.witnesses.is_empty())
        {
            // The agent's next success is then known to be later than this.
            let mut agent = Trial::load(draft, id);
            agent.failures += 1;
            trial.agent_failures = Some(agent.failures);
            draft.put(agent);
        }
        trial.last_instance = node.settings.instance_uuid;
        if !trial.witnesses.contains(&node.id) && trial.witnesses.len() < MANY_WITNESSES {
            trial.witnesses.push(node.id);
        }
        if !trial.causes.contains(&evidence.cause) {
            trial.causes.push(evidence.cause);
        }
        let (number, instance) = (trial.failures, node.instance(draft.fleet).map(|instance| instance.id));
        draft.put(trial);
        Self { trial: id, number, instance, ..Self::without_trial(evidence.clone()) }
    }
}

/// Finds against the request if it has never worked and has failed alike on `witnesses` machines, and against the
/// service if it used to work and has failed on many. That clears every host that it has put under suspicion so far.
pub(crate) fn blame_request(draft: &mut Draft, id: Id<Trial>, witnesses: usize) -> Option<Evidence> {
    let trial = draft.get(id)?;
    let (&[cause], count) = (&trial.causes[..], trial.witnesses.len()) else { return None };
    let of_image = trial.of_image.and_then(|id| draft.peek(id));
    let has_booted = of_image.is_some_and(|it| it.worked || it.attached);
    // Only an agent that has worked elsewhere meanwhile tells a tenant's network from an outage.
    let is_networks = (trial.agent_failures.zip(of_image.and_then(|agent| agent.last_worked)))
        .is_some_and(|(first, success)| success.after_failures >= first);
    let used_to_work = trial.was_ever_past(cause) || (trial.is_of_network() && has_booted && !is_networks);
    if count < if used_to_work { MANY_WITNESSES } else { witnesses } {
        return None;
    }
    let (blamed, parts) = match cause {
        _ if is_networks => {
            (Cause::NetworkUnusable, "the tenant's network, from which an agent must reach the conductors")
        }
        _ if cause.is_of_agents_boot() => (Cause::AgentNeverWorks, "the agent's image, or its network"),
        Cause::AgentStepFailed => (Cause::StepInvalid, "a step, or the image"),
        _ if has_booted && draft.fleet.is_read_by_all(3) => {
            (Cause::BootCheckFailed, "the boot_check, the user_data, the networks or the image")
        }
        _ if trial.of_image.is_some() => {
            (Cause::ImageNeverBoots, "the image, the boot_check, the user_data or the networks")
        }
        _ => (Cause::ImageNeverBoots, "the image, its server, or the boot mode"),
    };
    draft.put(Trial { cleared_through: trial.failures, ..trial });
    let failures = format!("at least {count} different machines have failed with it as {cause}");
    Some(if used_to_work {
        Evidence::new(
            Cause::ManyHostsFailing,
            format!("The same used to work, and since then {failures}. Something has changed in {parts}."),
        )
    } else if blamed == Cause::NetworkUnusable {
        let detail =
            format!("Choose another network: the agent works elsewhere, and {failures} on this one.");
        Evidence::new(blamed, detail)
    } else {
        Evidence::new(
            blamed,
            format!("It has worked on no machine, and {failures}. The cause may be {parts}."),
        )
    })
}
