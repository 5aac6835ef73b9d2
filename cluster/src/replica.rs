//! This conductor's copy of the live records, fed by one watch.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use ironlease_model::node::Node;
use ironlease_model::subject::Subject;
use ironlease_model::{DecodeError, Fleet, Key, Policy, Row};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc};

use crate::Cluster;
use crate::events::Recent;
use crate::store::{Change, Changes, Entry, Revision, StoreError, Values};

const RELOAD_PAUSE: Duration = Duration::from_millis(200);
/// How many records are decoded before other tasks get a turn.
const LOAD_STRIDE: usize = 512;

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
}

pub(crate) struct Replica {
    /// At revision 0 until it has loaded.
    pub state: RwLock<State>,
    /// For short waits: it wakes them all at every revision.
    pub advanced: Notify,
    /// For long waits, each on one record.
    watchers: Mutex<BTreeMap<Key, Arc<Notify>>>,
    subscribers: Mutex<Vec<mpsc::UnboundedSender<Changed>>>,
    fatal: OnceLock<String>,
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
    pub fn new(policy: &Policy) -> Self {
        Self {
            state: RwLock::new(State { fleet: Fleet::new(policy), recent: Recent::after(0) }),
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

enum Interruption {
    Store(StoreError),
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
        let mut last_complaint = None;
        let fatal = loop {
            let has_loaded = self.peek(|fleet| fleet.revision > 0);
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
        self.0.replica.fatal.get_or_init(|| fatal);
        self.0.replica.advanced.notify_waiters();
    }

    async fn load_and_follow(&self) -> Result<(), Interruption> {
        let loaded_at = self.load().await?;
        let mut watch = self.0.store.watch(loaded_at);
        while let Some(changes) = watch.next().await {
            self.apply(changes.map_err(Interruption::Store)?)?;
        }
        Err(Interruption::Store(StoreError::Compacted))
    }

    /// The new replica takes the old one's place only when it is whole.
    async fn load(&self) -> Result<Revision, Interruption> {
        let (revision, entries) =
            self.0.store.scan(Key::PREFIX, Values::Include).await.map_err(Interruption::Store)?;
        let mut fleet = Fleet::new(&self.0.policy);
        for (count, entry) in entries.into_iter().enumerate() {
            if let Some((_, row)) = self.decode(&entry)? {
                fleet.apply(row);
            }
            if count % LOAD_STRIDE == LOAD_STRIDE - 1 {
                tokio::task::yield_now().await;
            }
        }
        fleet.revision = revision;
        let old = std::mem::replace(
            &mut *self.0.replica.state.write(),
            State { fleet, recent: Recent::after(revision) },
        );
        self.0.replica.announce(&Changed::Everything);
        drop(old);
        Ok(revision)
    }

    fn apply(&self, Changes { revision, changes }: Changes) -> Result<(), Interruption> {
        let (mut rows, mut events) = (Vec::new(), Vec::new());
        for change in changes {
            match change {
                Change::Delete { key } => rows.extend(Key::parse(&key).map(|key| (key, Row::deleted(key)))),
                Change::Put(entry) => match self.decode(&entry)? {
                    Some(row) => rows.push(row),
                    None => events.extend(Recent::read(&entry)),
                },
            }
        }
        let keys = rows.iter().map(|(key, _)| *key).collect();
        let mut state = self.0.replica.state.write();
        let mut concerned: Vec<_> = rows.into_iter().flat_map(|(_, row)| state.fleet.apply(row)).collect();
        state.fleet.revision = revision;
        let nodes = state.fleet.table::<Node>().len();
        state.recent.append(events, nodes);
        drop(state);
        concerned.sort_unstable();
        concerned.dedup();
        self.0.replica.announce(&Changed::Records(keys, concerned));
        Ok(())
    }

    /// `None` for a key that is not a live record's. A damaged record is left out, and harms no other.
    fn decode(&self, entry: &Entry) -> Result<Option<(Key, Row)>, Interruption> {
        let Some(key) = Key::parse(&entry.key) else { return Ok(None) };
        match Row::decode(key, &entry.value, entry.created, entry.modified) {
            Ok(row) => Ok(Some((key, row))),
            Err(error @ DecodeError::NewerFormat(_)) => Err(Interruption::Format(error)),
            Err(error) => {
                tracing::error!(%key, %error, "leaving out a record that cannot be read");
                self.0.metrics.damaged_records.inc();
                Ok(Some((key, Row::deleted(key))))
            }
        }
    }
}
