//! Gives a store its identity, and chooses the old records and events to drop.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use crate::cache::Fleet;
use crate::records::{
    DeadLetter, Event, Identity, Instance, Membership, Node, Receipt, Record, Revision, Stack, Sweep, Ticket,
    Trial,
};
use crate::transaction::Draft;

/// How many resolved tickets, trials and dead letters are kept, of each.
pub const KEPT_RECORDS: usize = 10_000;
const KEPT_STAYS: usize = 1000;
/// Fits one transaction, events included.
const DROPPED_AT_ONCE: usize = 24;

impl Identity {
    pub fn ensure(draft: &mut Draft) -> Self {
        draft.get(Self::ID).unwrap_or_else(|| {
            let epoch = draft.new_id::<Self>().uuid().as_fields().0;
            let identity = Self::new(draft.new_id(), epoch);
            draft.put(identity.clone());
            identity
        })
    }

    /// From now on a node that is enrolled is ours to command.
    pub fn accept_wipe(draft: &mut Draft) {
        if let Some(identity) = draft.get(Self::ID).filter(|identity| identity.store_wiped) {
            draft.put(Self { store_wiped: false, ..identity });
        }
    }
}

impl Sweep {
    /// Comes before these events are deleted, so that a reader who misses one can tell.
    pub fn record(draft: &mut Draft, old: &[(Revision, &str)]) {
        let mut sweep = draft.get(Self::ID).unwrap_or_default();
        (sweep.at, sweep.revision) = (draft.now, draft.fleet.revision);
        for (revision, topic) in
            old.iter().filter_map(|(revision, key)| Some((revision, Event::parse_key(key)?.0)))
        {
            let horizon = sweep.horizons.entry(topic.to_owned()).or_default();
            *horizon = *revision.max(horizon);
        }
        draft.put(sweep);
    }
}

impl Fleet {
    pub fn subjects_with_history(&self) -> BTreeSet<Uuid> {
        let nodes = self.table::<Node>().iter().map(|node| node.id.uuid());
        let instances = self.table::<Instance>().iter().map(|instance| instance.id.uuid());
        nodes.chain(instances).chain(self.table::<Stack>().iter().map(|stack| stack.id.uuid())).collect()
    }
}

/// The events that are past keeping, among the revisions and keys of `log`, which has the newest first.
///
/// Each topic keeps its newest `keep`. As many again are shared out evenly among `subjects`, so that a busy
/// one cannot push out the others' histories.
pub fn old_events<'a>(
    log: impl Iterator<Item = (Revision, &'a str)>,
    keep: usize,
    subjects: &BTreeSet<Uuid>,
) -> Vec<(Revision, &'a str)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    let mut counts = BTreeMap::<_, usize>::new();
    for (revision, key) in log {
        let Some(((topic, _), subject)) = Event::parse_key(key).zip(Event::subject_in(key)) else { continue };
        let newer = counts.entry((topic, subject)).and_modify(|count| *count += 1).or_default();
        topics.entry(topic).or_default().push((subjects.contains(&subject).then_some(*newer), revision, key));
    }
    let old_of_topic = |mut events: Vec<(Option<usize>, Revision, &'a str)>| {
        let mut older = events.split_off(keep.min(events.len()));
        older.sort_by_key(|(newer, ..)| newer.unwrap_or(usize::MAX));
        let kept = older.partition_point(|(newer, ..)| newer.is_some()).min(keep);
        older.into_iter().skip(kept).map(|(_, revision, key)| (revision, key))
    };
    topics.into_values().flat_map(old_of_topic).collect()
}

/// Deletes some of the records that are past keeping. Returns whether there were any.
pub fn drop_old_records(draft: &mut Draft) -> bool {
    let (fleet, now) = (draft.fleet, draft.now);
    drop_oldest::<Receipt>(draft, 0, |receipt| receipt.expires <= now)
        || drop_oldest::<Receipt>(draft, Receipt::KEPT, |_| true)
        || drop_oldest::<Ticket>(draft, KEPT_RECORDS, |ticket| !ticket.is_open())
        || drop_oldest::<Membership>(draft, KEPT_STAYS, |stay| {
            stay.departure.is_some() && !stay.is_missing(fleet)
        })
        || drop_oldest::<Trial>(draft, KEPT_RECORDS, |_| true)
        || drop_oldest::<DeadLetter>(draft, KEPT_RECORDS, |_| true)
}

fn drop_oldest<T: Record>(draft: &mut Draft, keep: usize, may_drop: impl Fn(&T) -> bool) -> bool {
    let table = draft.fleet.table::<T>();
    let excess = table.len().saturating_sub(keep).min(DROPPED_AT_ONCE);
    let old: Vec<_> = table.iter().filter(|record| may_drop(record)).take(excess).map(T::id).collect();
    old.iter().for_each(|&id| draft.delete(id));
    !old.is_empty()
}
