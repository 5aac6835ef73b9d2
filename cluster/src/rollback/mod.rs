//! Notices a store that has lost writes: one that was put back from a snapshot or a copy, or wiped.
//!
//! Its records would send machines through operations that have long ended. The evidence is what this
//! conductor has seen of the store before, and etcd's own log, which starts anew at a restore.

mod recovery;

use ironlease_model::restore::decoded;
use ironlease_model::{Event, Identity, Key, Sweep};
use ironlease_types::{Id, Timestamp};
use serde::{Deserialize, Serialize};

pub(crate) use self::recovery::{BYTES_AT_ONCE, RECORDS_AT_ONCE, commit, recover};
use crate::store::{Entry, Guard, Revision, Select, Store, StoreError, Txn, Values, Write};
use crate::{Cluster, HEAD, RAFT_POSITION};

/// How far a conductor has seen its store get. A store that is not that far has lost writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watermark {
    cluster: Id<Identity>,
    epoch: u32,
    restored_at: Option<Timestamp>,
    pub(crate) head: Revision,
    /// The key and revision of the latest event. Other writes can move `head` past its old place.
    pub(crate) event: Option<(String, Revision)>,
}

/// What a conductor knows from before its start.
#[derive(Clone, Debug, Default)]
pub struct Past {
    pub watermark: Option<Watermark>,
    /// It was given another store then, so another cluster's is no surprise.
    pub was_elsewhere: bool,
    /// The store's file is a copy, of which the original may have gone on.
    pub is_copy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Loss {
    #[error("the store is empty or another cluster's, where this conductor has seen a fleet")]
    Wiped,
    #[error("the store lacks writes that this conductor has seen")]
    Writes,
    #[error("etcd has been restored from a snapshot")]
    Snapshot,
    #[error("the data directory is a copy")]
    Copy,
}

pub(crate) enum Condition {
    /// With no watermark if the store has no identity that can be read.
    Sound(Option<Watermark>),
    /// With the identity's entry.
    Lost(Loss, Option<Entry>),
    /// Some conductor has found it so, and has not finished.
    Recovering(Entry),
}

impl Watermark {
    fn of(identity: &Identity, head: Revision) -> Self {
        let Identity { cluster, epoch, restored_at, .. } = *identity;
        Self { cluster, epoch, restored_at, head, event: None }
    }

    pub(crate) fn is_of(&self, identity: &Identity) -> bool {
        (self.cluster, self.epoch) == (identity.cluster, identity.epoch)
    }

    fn has_lost_event(&self, found: Option<&Entry>, sweep: Option<&Entry>) -> bool {
        let Some((key, revision)) = &self.event else { return false };
        let sweep = sweep.and_then(|sweep| decoded::<Sweep>(&sweep.value).ok()).unwrap_or_default();
        let horizon = Event::parse_key(key).and_then(|(topic, _)| sweep.horizons.get(topic));
        found.is_none() && horizon.is_none_or(|horizon| horizon < revision)
    }
}

pub(crate) async fn examine(store: &dyn Store, past: &Past) -> Result<Condition, StoreError> {
    let event_key = past.watermark.as_ref().and_then(|mark| Some(mark.event.clone()?.0));
    let keys = [Key::of(Identity::ID).to_string(), Key::of(Sweep::ID).to_string()];
    let keys = keys.into_iter().chain([HEAD.into(), RAFT_POSITION.into()]).chain(event_key);
    let seen = store.read(&keys.map(Select::Key).collect::<Vec<_>>(), Values::Include).await?;
    let mut entries = seen.entries.into_iter().map(|entries| entries.into_iter().next());
    let [entry, sweep, head, position, event] = std::array::from_fn(|_| entries.next().flatten());

    let Some(entry) = entry else {
        let is_wiped = past.watermark.is_some() && !past.was_elsewhere;
        return Ok(if is_wiped { Condition::Lost(Loss::Wiped, None) } else { Condition::Sound(None) });
    };
    let Ok(identity) = decoded::<Identity>(&entry.value) else { return Ok(Condition::Sound(None)) };
    if identity.store_recovering {
        return Ok(Condition::Recovering(entry));
    }
    let mut now = Watermark::of(&identity, head.map_or(0, |head| head.modified));
    let loss = match &past.watermark {
        // A restore or a recovery has dealt with it since.
        Some(mark) if identity.restored_at > mark.restored_at => None,
        Some(mark) if mark.cluster != identity.cluster => (!past.was_elsewhere).then_some(Loss::Wiped),
        Some(mark) => {
            now.event.clone_from(&mark.event);
            let is_behind = !mark.is_of(&identity)
                || now.head < mark.head
                || mark.has_lost_event(event.as_ref(), sweep.as_ref());
            is_behind.then_some(Loss::Writes).or(past.is_copy.then_some(Loss::Copy))
        }
        None => None,
    };
    Ok(match (loss, store.etcd().zip(position)) {
        (Some(loss), _) => Condition::Lost(loss, Some(entry)),
        (None, Some((etcd, position))) if etcd.has_new_log(&position).await? => {
            Condition::Lost(Loss::Snapshot, Some(entry))
        }
        (None, _) => Condition::Sound(Some(now)),
    })
}

impl Cluster {
    /// Never over the evidence of a restore, which a watch that lost no write does not notice.
    pub(crate) async fn record_raft_position(&self) -> Result<(), StoreError> {
        let store = &*self.0.store;
        let Some(etcd) = store.etcd() else { return Ok(()) };
        let writes = vec![Write::put(RAFT_POSITION, etcd.raft_position().await?)];
        let at = store.get(RAFT_POSITION, Values::Omit).await?.map_or(0, |former| former.modified);
        let past = self.0.replica.state.read().past.clone();
        let condition = examine(store, &past).await?;
        if !matches!(condition, Condition::Sound(_)) {
            recover(store, &self.0.environment, &past, condition).await?;
            return Err(StoreError::Unavailable("it is recovering from a rollback".into()));
        }
        store.commit(&[Txn { guards: vec![Guard { key: RAFT_POSITION.into(), at }], writes }]).await.map(drop)
    }
}
