//! A store in a map, for simulations. It uses no thread and no clock but tokio's, and in a debug build
//! it is many times faster than the embedded store.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::timeout_at;

use ironlease_cluster::store::{
    BatchOutcome, Change, Changes, Entry, Guard, LeaseId, Leases, Revision, Select, Snapshot, Store,
    StoreError, Txn, Values, Write, check_batch, check_selections,
};

/// Clones share their contents. It keeps its whole history until it is compacted.
#[derive(Clone)]
pub struct MemoryStore {
    contents: Arc<Mutex<Contents>>,
}

struct Contents {
    revision: Revision,
    entries: BTreeMap<String, Entry>,
    /// The latest revisions, without a gap.
    history: VecDeque<Changes>,
    leases: Leases,
    /// Wakes watches when the history grows or a lease's deadline appears.
    changed: Arc<Notify>,
}

impl Default for MemoryStore {
    fn default() -> Self {
        let (entries, history, changed) = Default::default();
        let contents = Contents { revision: 1, entries, history, leases: Leases::new(1), changed };
        Self { contents: Arc::new(Mutex::new(contents)) }
    }
}

impl MemoryStore {
    /// Without the keys of leases that have lapsed.
    fn contents(&self) -> MutexGuard<'_, Contents> {
        let mut contents = self.contents.lock();
        while let Some(lease) = contents.leases.first_lapsed() {
            let held = contents.entries.values().filter(|entry| entry.lease == Some(lease));
            let deletes: Vec<_> = held.map(|entry| Write::Delete { key: entry.key.clone() }).collect();
            contents.apply(&deletes);
            contents.leases.forget(lease);
        }
        contents
    }

    async fn next_changes(&self, after: Revision) -> Result<Changes, StoreError> {
        loop {
            let (changed, next_lapse) = {
                let contents = self.contents();
                if !(contents.floor()..=contents.revision).contains(&after) {
                    return Err(StoreError::Compacted);
                }
                if let Some(changes) = contents.history.get((after - contents.floor()) as usize) {
                    return Ok(changes.clone());
                }
                (contents.changed.clone().notified_owned(), contents.leases.next_sweep())
            };
            match next_lapse {
                Some(at) => timeout_at(at, changed).await.unwrap_or_default(),
                None => changed.await,
            }
        }
    }
}

impl Contents {
    fn floor(&self) -> Revision {
        self.revision - self.history.len() as Revision
    }

    fn satisfies(&self, guard: &Guard) -> bool {
        self.entries.get(&guard.key).map_or(0, |entry| entry.modified) == guard.at
    }

    fn apply<'a>(&mut self, writes: impl IntoIterator<Item = &'a Write>) {
        let revision = self.revision + 1;
        let change = |write: &Write| match write {
            Write::Put { key, value, lease } => {
                let created = self.entries.get(key).map_or(revision, |entry| entry.created);
                let entry = Entry {
                    key: key.clone(),
                    value: value.clone(),
                    created,
                    modified: revision,
                    lease: *lease,
                };
                self.entries.insert(key.clone(), entry.clone());
                Some(Change::Put(entry))
            }
            Write::Delete { key } => self.entries.remove(key).map(|entry| Change::Delete { key: entry.key }),
        };
        let changes: Vec<_> = writes.into_iter().filter_map(change).collect();
        if !changes.is_empty() {
            self.revision = revision;
            self.history.push_back(Changes { revision, changes });
            self.changed.notify_waiters();
        }
    }

    fn select(&self, select: &Select, values: Values) -> Vec<Entry> {
        let shown = |entry: &Entry| match values {
            Values::Include => entry.clone(),
            Values::Omit => Entry { value: Bytes::new(), ..entry.clone() },
        };
        match select {
            Select::Key(key) => self.entries.get(key).map(shown).into_iter().collect(),
            Select::Prefix(prefix) => {
                let from = self.entries.range::<str, _>((Bound::Included(&**prefix), Bound::Unbounded));
                from.take_while(|(key, _)| key.starts_with(prefix)).map(|(_, entry)| shown(entry)).collect()
            }
        }
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn commit(&self, batch: &[Txn]) -> Result<BatchOutcome, StoreError> {
        check_batch(batch)?;
        let mut contents = self.contents();
        let holds = |txn: &Txn| txn.guards.iter().all(|guard| contents.satisfies(guard));
        let applied: Vec<_> = batch.iter().map(holds).collect();
        let writes = batch.iter().zip(&applied).filter(|(_, held)| **held).flat_map(|(txn, _)| &txn.writes);
        for write in writes.clone() {
            if let Write::Put { lease: Some(lease), .. } = write {
                contents.leases.remaining(*lease).ok_or(StoreError::LeaseGone)?;
            }
        }
        contents.apply(writes);
        Ok(BatchOutcome { revision: contents.revision, applied })
    }

    async fn read(&self, selections: &[Select], values: Values) -> Result<Snapshot, StoreError> {
        check_selections(selections)?;
        let contents = self.contents();
        let entries = selections.iter().map(|select| contents.select(select, values)).collect();
        Ok(Snapshot { revision: contents.revision, entries })
    }

    async fn scan(&self, prefix: &str, values: Values) -> Result<(Revision, Vec<Entry>), StoreError> {
        let contents = self.contents();
        Ok((contents.revision, contents.select(&Select::Prefix(prefix.to_owned()), values)))
    }

    fn watch(&self, after: Revision) -> BoxStream<'static, Result<Changes, StoreError>> {
        // Revision 1 is the empty store, so nothing lies between it and 0.
        stream::try_unfold((self.clone(), after.max(1)), |(store, after)| async move {
            let changes = store.next_changes(after).await?;
            Ok(Some((changes, (store, after + 1))))
        })
        .boxed()
    }

    async fn grant_lease(&self, ttl: Duration) -> Result<LeaseId, StoreError> {
        let mut contents = self.contents();
        contents.changed.notify_waiters();
        Ok(contents.leases.grant(ttl))
    }

    async fn renew_lease(&self, lease: LeaseId) -> Result<Duration, StoreError> {
        self.contents.lock().leases.renew(lease).ok_or(StoreError::LeaseGone)
    }

    async fn lease_remaining(&self, lease: LeaseId) -> Result<Duration, StoreError> {
        self.contents.lock().leases.remaining(lease).ok_or(StoreError::LeaseGone)
    }

    async fn revoke_lease(&self, lease: LeaseId) -> Result<(), StoreError> {
        self.contents.lock().leases.end_now(lease);
        drop(self.contents());
        Ok(())
    }

    async fn compact(&self, revision: Revision) -> Result<(), StoreError> {
        let mut contents = self.contents();
        if revision > contents.revision {
            return Err(StoreError::Rejected(format!(
                "the store has not reached revision {revision}: compact to one that it has reported"
            )));
        }
        contents.history.retain(|changes| changes.revision > revision);
        Ok(())
    }
}
