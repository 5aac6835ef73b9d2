//! This conductor's copy of the live records, fed by one watch.

mod listing;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use ironlease_model::{DecodeError, Fleet, Identity, Key, Kind, Node, Row, Subject};
use ironlease_types::Policy;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc};

use crate::events::Recent;
use crate::rollback::{Condition, examine, recover};
use crate::store::{Change, Changes, Revision, StoreError};
use crate::{Cluster, HEAD, Past, Watermark};

const RELOAD_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub enum Changed {
    /// Their keys, and the subjects that they name as concerned.
    Records(Vec<Key>, Vec<Subject>),
    /// The replica was listed anew, so anything may have changed.
    Everything,
}

pub(crate) struct State {
    pub fleet: Fleet,
    pub recent: Recent,
    /// Follows the store, and outlasts a reload.
    pub past: Past,
}

pub(crate) struct Replica {
    /// At revision 0 until it has loaded.
    pub state: RwLock<State>,
    /// For short waits: it wakes them all at every revision.
    pub advanced: Notify,
    /// For long waits, each on one record.
    watchers: Mutex<BTreeMap<Key, Arc<Notify>>>,
    subscribers: Mutex<Vec<mpsc::UnboundedSender<Changed>>>,
    /// Why this conductor cannot use the store at all.
    pub fatal: OnceLock<String>,
}

/// Asks `ready` now and after each notification, without missing one in between.
pub(crate) async fn wait_on<T>(notify: &Notify, mut ready: impl FnMut() -> Option<T>) -> T {
    loop {
        let notified = pin!(notify.notified());
        if let Some(value) = ready() {
            return value;
        }
        notified.await;
    }
}

impl Replica {
    pub fn new(policy: &Policy, past: Past) -> Self {
        Self {
            state: RwLock::new(State { fleet: Fleet::new(policy), recent: Recent::after(0), past }),
            advanced: Notify::new(),
            watchers: Mutex::default(),
            subscribers: Mutex::default(),
            fatal: OnceLock::new(),
        }
    }

    pub async fn until(&self, holds: impl Fn(&Fleet) -> bool) {
        let holds = |fleet: &Fleet| fleet.revision > 0 && holds(fleet);
        wait_on(&self.advanced, || holds(&self.state.read().fleet).then_some(())).await;
    }

    /// The first reason stands.
    pub fn fail(&self, why: String) {
        self.fatal.get_or_init(|| why);
        self.advanced.notify_waiters();
    }

    fn announce(&self, changed: &Changed) {
        self.advanced.notify_waiters();
        let watchers = self.watchers.lock();
        match changed {
            Changed::Records(keys, _) => {
                keys.iter().filter_map(|key| watchers.get(key)).for_each(|n| n.notify_waiters())
            }
            Changed::Everything => watchers.values().for_each(|notify| notify.notify_waiters()),
        }
        self.subscribers.lock().retain(|subscriber| subscriber.send(changed.clone()).is_ok());
    }
}

/// Takes its record out of the watchers when the last wait for it ends.
struct Watcher<'a> {
    replica: &'a Replica,
    key: Key,
    notify: Option<Arc<Notify>>,
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        let mut watchers = self.replica.watchers.lock();
        if self.notify.take().is_some_and(|notify| Arc::strong_count(&notify) == 2) {
            watchers.remove(&self.key);
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum Interruption {
    Store(#[from] StoreError),
    Format(DecodeError),
}

impl Cluster {
    /// The replica as it is, which may be behind. It is locked meanwhile, so `read` must be brief
    /// and must not come back to the cluster.
    pub fn peek<T>(&self, read: impl FnOnce(&Fleet) -> T) -> T {
        read(&self.0.replica.state.read().fleet)
    }

    /// Waits until `ready` gives a value. It is asked now, and whenever the record at `key` changes.
    pub async fn watch<T>(&self, key: Key, mut ready: impl FnMut(&Fleet) -> Option<T>) -> T {
        let replica = &self.0.replica;
        let watcher =
            Watcher { replica, key, notify: Some(replica.watchers.lock().entry(key).or_default().clone()) };
        let notify = watcher.notify.as_deref().unwrap_or(&replica.advanced);
        wait_on(notify, || self.peek(&mut ready)).await
    }

    /// Like [`watch`](Self::watch), for the few waits that concern more than one record.
    pub async fn watch_all<T>(&self, mut ready: impl FnMut(&Fleet) -> Option<T>) -> T {
        wait_on(&self.0.replica.advanced, || self.peek(&mut ready)).await
    }

    /// `None` while the replica has not been found sound.
    pub fn watermark(&self) -> Option<Watermark> {
        let state = self.0.replica.state.read();
        state.past.watermark.clone().filter(|_| state.fleet.get(Identity::ID).is_some())
    }

    /// Every change from now on.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Changed> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.0.replica.subscribers.lock().push(sender);
        receiver
    }

    /// Ends only if this conductor cannot use the store at all, and then says why.
    pub async fn failure(&self) -> String {
        wait_on(&self.0.replica.advanced, || self.0.replica.fatal.get().cloned()).await
    }

    pub(crate) async fn follow_store(self) {
        let (mut last_complaint, mut has_loaded) = (None, false);
        let fatal = loop {
            has_loaded |= self.peek(|fleet| fleet.revision > 0);
            let Err(interruption) = self.load_and_follow().await else { continue };
            match interruption {
                Interruption::Format(error) => break error.to_string(),
                Interruption::Store(StoreError::Rejected(why)) if !has_loaded => break why,
                Interruption::Store(error) if last_complaint.as_ref() != Some(&error) => {
                    tracing::warn!(%error, "cannot follow the store; listing it again");
                    last_complaint = Some(error);
                }
                Interruption::Store(_) => {}
            }
            tokio::time::sleep(RELOAD_PAUSE).await;
        };
        self.0.replica.fail(fatal);
    }

    /// Returns when the store has to be listed again.
    async fn load_and_follow(&self) -> Result<(), Interruption> {
        let Some(loaded_at) = self.load().await? else { return Ok(()) };
        let mut watch = self.0.store.watch(loaded_at);
        while let Some(changes) = watch.next().await {
            if !self.apply(changes?)? {
                return Ok(());
            }
        }
        Err(StoreError::Compacted.into())
    }

    /// The new replica takes the old one's place only when it is whole, and the store has lost nothing.
    async fn load(&self) -> Result<Option<Revision>, Interruption> {
        let (store, past) = (&*self.0.store, self.0.replica.state.read().past.clone());
        let fleet = self.list().await?;
        match examine(store, &past).await? {
            Condition::Sound(watermark) => {
                let identity = fleet.get(Identity::ID);
                if watermark
                    .as_ref()
                    .is_some_and(|mark| !identity.is_some_and(|it| mark.is_of(it) && !it.store_recovering))
                {
                    return Ok(None);
                }
                let is_unknown = fleet.unreadable_record(Key::of(Identity::ID)).is_some();
                let revision = fleet.revision;
                self.replace(fleet, if is_unknown { past } else { Past { watermark, ..Past::default() } });
                Ok(Some(revision))
            }
            condition => {
                // Reads wait, and the session ends.
                self.replace(Fleet::new(&self.0.policy), past.clone());
                recover(store, &self.0.environment, &past, condition).await?;
                Ok(None)
            }
        }
    }

    fn replace(&self, fleet: Fleet, past: Past) {
        self.0.metrics.unreadable_records.set(fleet.unreadable().count() as i64);
        let new = State { recent: Recent::after(fleet.revision), fleet, past };
        let old = std::mem::replace(&mut *self.0.replica.state.write(), new);
        self.0.listings.clear();
        self.0.replica.announce(&Changed::Everything);
        drop(old);
    }

    /// Returns false, and changes nothing, for what only a new listing can take in: a record that cannot be
    /// read, or a change to the cluster's identity.
    fn apply(&self, Changes { revision, changes }: Changes) -> Result<bool, Interruption> {
        let (mut rows, mut events, mut last_event, mut moves_head) = (Vec::new(), Vec::new(), None, false);
        for change in changes {
            match (Key::parse(change.key()), change) {
                (Some(Key { kind: Kind::Identity, .. }), _) => return Ok(false),
                (Some(key), Change::Delete { .. }) => rows.push((key, Row::deleted(key))),
                (Some(key), Change::Put(entry)) => {
                    match Row::decode(key, &entry.value, entry.created, entry.modified) {
                        Ok(row) => rows.push((key, row)),
                        Err(error @ DecodeError::NewerFormat(_)) => return Err(Interruption::Format(error)),
                        Err(_) => return Ok(false),
                    }
                }
                (None, Change::Delete { key }) if key == HEAD => return Ok(false),
                (None, Change::Delete { .. }) => {}
                (None, Change::Put(entry)) => {
                    moves_head |= entry.key == HEAD;
                    if let Some(event) = Recent::read(&entry) {
                        events.push(event);
                        last_event = Some((entry.key, revision));
                    }
                }
            }
        }
        let keys = rows.iter().map(|(key, _)| *key).collect();
        let mut state = self.0.replica.state.write();
        let mut concerned: Vec<_> = rows.into_iter().flat_map(|(_, row)| state.fleet.apply(row)).collect();
        state.fleet.revision = revision;
        if let Some(watermark) = state.past.watermark.as_mut().filter(|_| moves_head) {
            watermark.head = watermark.head.max(revision);
            watermark.event = last_event.or(watermark.event.take());
        }
        let nodes = state.fleet.table::<Node>().len();
        state.recent.append(events, nodes);
        self.0.metrics.unreadable_records.set(state.fleet.unreadable().count() as i64);
        drop(state);
        concerned.sort_unstable();
        concerned.dedup();
        self.0.replica.announce(&Changed::Records(keys, concerned));
        Ok(true)
    }
}
