//! Judges a history by the invariants of docs/architecture.md.

mod commands;
mod effects;
mod ending;
mod fleet;
mod ownership;
mod register;

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::history::{Answer, History};
use super::records::State;

/// The number in each name is that of the invariant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
pub enum Rule {
    #[strum(serialize = "1 two holders")]
    TwoHolders,
    #[strum(serialize = "1 fenced write")]
    FencedWrite,
    #[strum(serialize = "2 command without a permit")]
    CommandWithoutPermit,
    #[strum(serialize = "2 overlapping permits")]
    OverlappingPermits,
    #[strum(serialize = "3 lost write")]
    LostWrite,
    #[strum(serialize = "3 refused or repeated write")]
    PhantomWrite,
    #[strum(serialize = "3 not linearizable")]
    NotLinearizable,
    #[strum(serialize = "4 reservation outlives its lease")]
    ReservationOutlivesLease,
    #[strum(serialize = "4 stuck")]
    Stuck,
    #[strum(serialize = "5 double assignment")]
    DoubleAssignment,
    #[strum(serialize = "5 shared address")]
    SharedAddress,
    #[strum(serialize = "6 held node chosen")]
    HeldNodeChosen,
    #[strum(serialize = "6 held for a client's fault")]
    HeldForClientFault,
    #[strum(serialize = "7 failure without a hint")]
    FailureWithoutHint,
    #[strum(serialize = "7 holds and tickets differ")]
    HoldsAndTicketsDiffer,
    #[strum(serialize = "8 leak")]
    Leak,
    #[strum(serialize = "8 bystander harmed")]
    BystanderHarmed,
    #[strum(serialize = "9 healthy host confirmed")]
    HealthyHostConfirmed,
    #[strum(serialize = "10 machine differs from its record")]
    MachineDiffers,
    #[strum(serialize = "11 part of a group")]
    PartOfGroup,
    #[strum(serialize = "11 more than a batch")]
    MoreThanBatch,
    #[strum(serialize = "deploy failed needlessly")]
    NeedlessFailure,
    #[strum(serialize = "conductor broke")]
    ConductorBroke,
}

#[derive(Clone, Debug, Serialize)]
pub struct Violation {
    pub rule: Rule,
    pub at: Duration,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] at {:.3} s: {}", self.rule, self.at.as_secs_f64(), self.detail)
    }
}

/// A broken state is seen again at every revision, and the first few sightings say it all.
const MAX_PER_RULE: usize = 5;

#[derive(Default)]
struct Findings(Vec<Violation>);

impl Findings {
    fn add(&mut self, rule: Rule, at: Duration, detail: String) {
        if self.0.iter().filter(|found| found.rule == rule).count() < MAX_PER_RULE {
            self.0.push(Violation { rule, at, detail });
        }
    }
}

/// Oldest first.
pub fn check(history: &History) -> Vec<Violation> {
    let (mut findings, mut state, mut baseline) = (Findings::default(), State::default(), State::default());
    let mut transitions = fleet::Transitions::new(history);
    for commit in &history.commits {
        ownership::check_writers(&state, commit, &mut findings);
        transitions.check(&state, commit, &mut findings);
        state.apply(commit);
        ownership::check_leases(&state, commit.at, &mut findings);
        fleet::check_state(&state, commit, &mut findings);
        if commit.revision == history.ending.baseline {
            baseline = state.clone();
        }
        ending::check(history, &baseline, &state, commit.at, &mut findings);
    }
    // These need the revisions that the harness had yet to hear of.
    if history.cut_short.is_none() {
        commands::check(history, &mut findings);
        register::check(history, &mut findings);
        effects::check(history, &mut findings);
    }
    for call in &history.calls {
        if call.lacks_hint {
            let detail = format!("a client saw {} in deploy failed with no last_error", call.subject);
            findings.add(Rule::FailureWithoutHint, call.ended, detail);
        }
        if let Answer::Broken(body) = &call.answer {
            findings.add(Rule::ConductorBroke, call.ended, format!("{} got 500: {body}", call.operation));
        }
    }
    history.exits.iter().for_each(|(at, how)| findings.add(Rule::ConductorBroke, *at, how.clone()));
    findings.0.sort_by_key(|violation| violation.at);
    findings.0
}
