//! Invariants 4, 8 and 10 once the faults have ceased: everything ends, and nothing is left.

use std::time::Duration;

use ironlease_model::{Key, Kind};

use super::{Findings, Rule};
use crate::chaos::Fault;
use crate::chaos::history::{Ending, History};
use crate::chaos::records::{Record, State};

pub(super) fn check(
    history: &History,
    baseline: &State,
    state: &State,
    at: Duration,
    findings: &mut Findings,
) {
    let ending = &history.ending;
    let mut add = |rule, detail| findings.add(rule, at, detail);
    if state.revision == ending.calm {
        state.unfinished().for_each(|what| add(Rule::Stuck, format!("long after the last fault {what}")));
        ending.differences.iter().for_each(|what| add(Rule::MachineDiffers, what.clone()));
        ending
            .missing
            .iter()
            .for_each(|name| add(Rule::BystanderHarmed, format!("{name} is needed and gone")));
    }
    if state.revision != ending.cleared {
        return;
    }
    for node in state.out_of_service() {
        add(Rule::Stuck, format!("{} cannot be returned to service: it is in {}", node.name, node.state));
    }
    state.added_since(baseline).for_each(|key| add(Rule::Leak, format!("{key} is left in the store")));
    ending
        .with_media
        .iter()
        .for_each(|name| add(Rule::Leak, format!("{name} still has an image in a drive")));
    // A clock that was ahead has put the sweep off.
    let has_jumped = history.faults.iter().any(|episode| episode.fault == Fault::ClockJump);
    let is_due_for_sweep = |object: &str| {
        let mut tombstones =
            state.all(Kind::Upload).filter(|(_, record)| matches!(record, Record::Tombstone));
        has_jumped && tombstones.any(|(uuid, _)| object.contains(&uuid.to_string()))
    };
    for object in ending.objects.iter().filter(|name| *name != Ending::BYSTANDER && !is_due_for_sweep(name)) {
        add(Rule::Leak, format!("{object} is left in the image store"));
    }
    // A conductor's stay moves to another key when it ends.
    let may_go = |key: Key| key.kind.is_leased() || key.kind == Kind::Membership;
    let lasting = baseline.records.keys().filter(|key| !Key::parse(key).is_some_and(may_go));
    let gone = lasting.filter(|key| !state.records.contains_key(*key)).map(String::as_str);
    let bystander =
        Some(Ending::BYSTANDER).filter(|name| !ending.objects.iter().any(|object| object == name));
    gone.chain(bystander).for_each(|name| add(Rule::BystanderHarmed, format!("{name} is gone")));
}
