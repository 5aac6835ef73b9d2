//! The store's own records, and which old records to drop.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::faults::{Ticket, Trial};
use crate::outbox::DeadLetter;
use crate::receipt::Receipt;
use crate::{Draft, Id, Record, Revision, Timestamp, Unknown};

/// How many resolved tickets, trials and dead letters are kept, of each.
pub const KEPT_RECORDS: usize = 10_000;
/// Fits one transaction, events included.
const DROPPED_AT_ONCE: usize = 24;

/// Written once, by the first conductor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: Id<Identity>,
    /// Changes when the store is restored, after which old revisions mean nothing.
    pub epoch: u32,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Identity {
    pub const ID: Id<Self> = Id::new(Uuid::nil());

    pub fn ensure(draft: &mut Draft) -> Self {
        draft.get(Self::ID).unwrap_or_else(|| {
            let epoch = draft.new_id::<Self>().uuid().as_fields().0;
            let identity = Self { cluster: draft.new_id(), epoch, unknown: Unknown::new() };
            draft.put(identity.clone());
            identity
        })
    }
}

impl Record for Identity {
    fn id(&self) -> Id<Self> {
        Self::ID
    }
}

/// How far the store has been tidied.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sweep {
    pub at: Timestamp,
    pub revision: Revision,
    /// For each topic, the revision up to which events may have been dropped.
    pub horizons: BTreeMap<String, Revision>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Sweep {
    pub const ID: Id<Self> = Id::new(Uuid::nil());

    /// The revision up to which events of the types that `patterns` match may be missing.
    pub fn horizon(&self, patterns: &[String]) -> Revision {
        let concerns = |topic: &str, pattern: &String| match pattern.split_once('.') {
            Some((wanted, _)) => wanted == topic,
            None => topic.starts_with(pattern.trim_end_matches('*')),
        };
        let concerned = self.horizons.iter().filter(|(topic, _)| patterns.iter().any(|p| concerns(topic, p)));
        concerned.map(|(_, revision)| *revision).max().unwrap_or(0)
    }
}

impl Record for Sweep {
    fn id(&self) -> Id<Self> {
        Self::ID
    }
}

/// Deletes some of the records that are past keeping. Returns whether there were any.
pub fn drop_old_records(draft: &mut Draft) -> bool {
    let now = draft.now;
    drop_oldest::<Receipt>(draft, 0, |receipt| receipt.expires <= now)
        || drop_oldest::<Receipt>(draft, Receipt::KEPT, |_| true)
        || drop_oldest::<Ticket>(draft, KEPT_RECORDS, |ticket| !ticket.is_open())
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
