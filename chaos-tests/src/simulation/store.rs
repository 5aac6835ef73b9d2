//! The store that all conductors share, and each one's link to it, where mishaps happen.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use ironlease_cluster::Cluster;
use ironlease_cluster::store::{
    BatchOutcome, Change, Changes, Entry, LeaseId, Revision, Select, Snapshot, Store, StoreError, Txn,
    Values, Write,
};
use ironlease_model::{Event, matches_pattern};
use ironlease_test_backends::MemoryStore;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::mishaps::{Mishap, Schedule};

pub struct SharedStore {
    pub(crate) store: MemoryStore,
    pub commits: Schedule,
    history: Mutex<Vec<Changes>>,
    latencies: Mutex<StdRng>,
}

impl SharedStore {
    pub(super) async fn start(seed: u64, contents: &BTreeMap<String, String>) -> Arc<Self> {
        let store = MemoryStore::default();
        let (empty_at, _) = store.scan("", Values::Omit).await.expect("a store in memory can be read");
        let mut watch = store.watch(empty_at);
        for (key, value) in contents {
            let put = Write::Put { key: key.clone(), value: value.clone().into(), lease: None };
            store
                .commit(&[Txn { guards: Vec::new(), writes: vec![put] }])
                .await
                .expect("a store in memory takes a put");
        }
        let shared = Arc::new(Self {
            store,
            commits: Schedule::default(),
            history: Mutex::default(),
            latencies: Mutex::new(StdRng::seed_from_u64(seed)),
        });
        let recorder = shared.clone();
        tokio::spawn(async move {
            while let Some(changes) = watch.next().await {
                recorder.history.lock().push(changes.expect("the recorder keeps up with the store"));
            }
        });
        shared
    }

    /// How many commits the conductors have sent. A batch is one.
    pub fn commits(&self) -> usize {
        self.commits.passed()
    }

    /// Lets `passing` more commits pass, and strikes at the next.
    pub fn schedule(&self, passing: usize, mishap: Mishap) {
        self.commits.add(passing, mishap);
    }

    /// Overwrites a record with what no conductor can read.
    pub async fn damage(&self, key: &str) {
        let put = Write::Put { key: key.into(), value: "damaged".into(), lease: None };
        let txn = Txn { guards: Vec::new(), writes: vec![put] };
        self.store.commit(&[txn]).await.expect("a store in memory takes a put");
    }

    /// Every revision so far, the ends of leases included.
    pub fn history(&self) -> Vec<Changes> {
        self.history.lock().clone()
    }

    /// The keys and values as they are now.
    pub fn contents(&self) -> BTreeMap<String, String> {
        let mut contents = BTreeMap::new();
        for change in self.history.lock().iter().flat_map(|changes| &changes.changes) {
            match change {
                Change::Put(entry) => {
                    contents.insert(entry.key.clone(), String::from_utf8_lossy(&entry.value).into())
                }
                Change::Delete { key } => contents.remove(key),
            };
        }
        contents
    }

    /// Every event of this type that was ever written, in the log's order. It may end in `*`.
    pub fn events(&self, pattern: &str) -> Vec<Event> {
        let topic = pattern.split(['.', '*']).next().unwrap_or_default();
        let (prefix, mut events) = (format!("{}{topic}", Event::PREFIX), Vec::new());
        for change in self.history.lock().iter().flat_map(|changes| &changes.changes) {
            if let Change::Put(entry) = change
                && entry.key.starts_with(&prefix)
            {
                events.push((entry.modified, Event::decode(&entry.value).expect("an event can be read")));
            }
        }
        events.sort_by_key(|(revision, event)| (*revision, event.id));
        events
            .into_iter()
            .map(|(_, event)| event)
            .filter(|event| matches_pattern(&event.event_type, pattern))
            .collect()
    }
}

/// One conductor's connection to the store.
pub(crate) struct Link {
    shared: Arc<SharedStore>,
    cluster: Mutex<Option<Cluster>>,
    pub crashed: CancellationToken,
}

impl Link {
    pub fn new(shared: Arc<SharedStore>) -> Self {
        Self { shared, cluster: Mutex::default(), crashed: CancellationToken::new() }
    }

    pub fn serve(&self, cluster: Cluster) {
        *self.cluster.lock() = Some(cluster);
    }

    /// Takes effect at once, so that no task of the conductor gets another word out.
    pub fn crash(&self) {
        self.crashed.cancel();
        self.cluster.lock().take().inspect(|cluster| cluster.stop());
    }

    /// Does something to which a mishap may be due. `None` if it is done and its answer is lost.
    pub(super) async fn risk<T>(&self, schedule: &Schedule, deed: impl Future<Output = T>) -> Option<T> {
        if self.crashed.is_cancelled() {
            return pending().await;
        }
        match schedule.next() {
            None => return Some(deed.await),
            Some(Mishap::LostReply) => return Some(deed.await).and(None),
            Some(Mishap::CrashAfter) => drop(deed.await),
            Some(Mishap::CrashBefore) => {}
        }
        self.crash();
        pending().await
    }

    /// One way over the network. It varies, so that conductors race and commits form batches.
    async fn travel(&self) {
        let millis = self.shared.latencies.lock().random_range(1..=3);
        sleep(Duration::from_millis(millis)).await;
    }

    async fn store(&self) -> &MemoryStore {
        if self.crashed.is_cancelled() { pending().await } else { &self.shared.store }
    }
}

#[async_trait]
impl Store for Link {
    async fn commit(&self, batch: &[Txn]) -> Result<BatchOutcome, StoreError> {
        self.travel().await;
        let store = self.store().await;
        let outcome = self.risk(&self.shared.commits, store.commit(batch)).await;
        self.travel().await;
        outcome.unwrap_or_else(|| Err(StoreError::Unavailable("the reply was lost".into())))
    }

    async fn read(&self, selections: &[Select], values: Values) -> Result<Snapshot, StoreError> {
        self.travel().await;
        self.store().await.read(selections, values).await
    }

    async fn scan(&self, prefix: &str, values: Values) -> Result<(Revision, Vec<Entry>), StoreError> {
        self.travel().await;
        self.store().await.scan(prefix, values).await
    }

    fn watch(&self, after: Revision) -> BoxStream<'static, Result<Changes, StoreError>> {
        self.shared.store.watch(after)
    }

    async fn grant_lease(&self, ttl: Duration) -> Result<LeaseId, StoreError> {
        self.store().await.grant_lease(ttl).await
    }

    async fn renew_lease(&self, lease: LeaseId) -> Result<Duration, StoreError> {
        self.store().await.renew_lease(lease).await
    }

    async fn lease_remaining(&self, lease: LeaseId) -> Result<Duration, StoreError> {
        self.store().await.lease_remaining(lease).await
    }

    async fn revoke_lease(&self, lease: LeaseId) -> Result<(), StoreError> {
        self.store().await.revoke_lease(lease).await
    }

    async fn compact(&self, revision: Revision) -> Result<(), StoreError> {
        self.store().await.compact(revision).await
    }
}
