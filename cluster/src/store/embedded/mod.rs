//! The store of a single conductor: one redb file, or memory.
//!
//! There is no background task. Whoever could see a lapsed lease's keys (a read, a commit, a waiting
//! watch) deletes them first, so the store depends on no one runtime staying alive.

mod file;
mod history;
mod leases;
mod tables;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::{Instant, timeout, timeout_at};

use self::file::StoreFile;
use self::history::History;
pub use self::leases::Leases;
use self::tables::View;
use self::writer::Writer;
use super::limits::{check_batch, check_selections};
use super::{
    BatchOutcome, Changes, Entry, LeaseId, Revision, Select, Snapshot, Store, StoreError, Txn, Values,
};

/// How long a caller waits for the disk. The write itself is never abandoned.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// The file stays locked until every clone and every watch has been dropped.
#[derive(Clone)]
pub struct EmbeddedStore {
    shared: Arc<Shared>,
    writer: Arc<tokio::sync::Mutex<Writer>>,
}

/// What callers use without waiting for the writer. No lock here is held across I/O.
struct Shared {
    /// The newest durable revision. Absent while the file is being reopened after a failure.
    view: Mutex<Option<Arc<View>>>,
    history: Mutex<History>,
    leases: Mutex<Leases>,
    /// Wakes watches when the history grows or a lease's deadline appears.
    changed: Notify,
}

impl EmbeddedStore {
    /// Opens or creates the file, verifies it, and ends the leases of its last user. This blocks.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let (file, database) = StoreFile::open(path)?;
        let writer = Writer::start(database, file).map_err(|error| file::explain(path, error))?;
        Ok(Self { shared: writer.shared.clone(), writer: Arc::new(tokio::sync::Mutex::new(writer)) })
    }

    /// Once `work` has begun it runs to its end, even if this future is dropped.
    async fn with_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let in_turn = async {
            let mut writer = Arc::clone(&self.writer).lock_owned().await;
            spawn_blocking(move || work(&mut writer)).await.map_err(thread_stopped)?
        };
        timeout(WRITE_TIMEOUT, in_turn).await.map_err(|_| {
            StoreError::Unavailable(format!("a write took over {WRITE_TIMEOUT:?}; check the disk"))
        })?
    }

    async fn sweep_leases_if_due(&self) {
        let due = self.shared.leases.lock().next_sweep().is_some_and(|at| at <= Instant::now());
        // Reads must go on working on a full disk. The keys then outstay their lease for a while.
        if due && let Err(error) = self.with_writer(Writer::sweep_leases).await {
            tracing::warn!(%error, "cannot delete the keys of an ended lease yet");
        }
    }

    async fn view(&self) -> Result<Arc<View>, StoreError> {
        self.sweep_leases_if_due().await;
        let view = self.shared.view.lock().clone();
        match view {
            Some(view) => Ok(view),
            None => self.with_writer(Writer::view).await,
        }
    }

    /// redb refuses all reads after one I/O error, which may have been a concurrent write's.
    async fn read_after_failure(
        &self,
        failed: Arc<View>,
        selections: Vec<Select>,
        values: Values,
    ) -> Result<Snapshot, StoreError> {
        self.with_writer(move |writer| {
            writer.close_if_serving(&failed);
            writer.view()?.read(&selections, values).map_err(|error| writer.explain(error))
        })
        .await
    }

    async fn next_changes(&self, after: Revision) -> Result<Changes, StoreError> {
        loop {
            self.sweep_leases_if_due().await;
            let changed = self.shared.changed.notified();
            if let Some(changes) = self.shared.history.lock().next_after(after)? {
                return Ok(changes);
            }
            let next_sweep = self.shared.leases.lock().next_sweep();
            match next_sweep {
                Some(at) => timeout_at(at, changed).await.unwrap_or_default(),
                None => changed.await,
            }
        }
    }
}

fn thread_stopped(error: JoinError) -> StoreError {
    StoreError::Unavailable(format!("its disk thread stopped ({error})"))
}

#[async_trait]
impl Store for EmbeddedStore {
    async fn commit(&self, batch: &[Txn]) -> Result<BatchOutcome, StoreError> {
        check_batch(batch)?;
        let batch = batch.to_vec();
        self.with_writer(move |writer| writer.commit(&batch)).await
    }

    async fn read(&self, selections: &[Select], values: Values) -> Result<Snapshot, StoreError> {
        check_selections(selections)?;
        let view = self.view().await?;
        match view.read(selections, values) {
            Ok(snapshot) => Ok(snapshot),
            Err(_) => self.read_after_failure(view, selections.to_vec(), values).await,
        }
    }

    async fn scan(&self, prefix: &str, values: Values) -> Result<(Revision, Vec<Entry>), StoreError> {
        let view = self.view().await?;
        let selections = vec![Select::Prefix(prefix.to_owned())];
        let first_try = {
            let (view, selections) = (Arc::clone(&view), selections.clone());
            spawn_blocking(move || view.read(&selections, values)).await.map_err(thread_stopped)?
        };
        let mut snapshot = match first_try {
            Ok(snapshot) => snapshot,
            Err(_) => self.read_after_failure(view, selections, values).await?,
        };
        Ok((snapshot.revision, snapshot.entries.pop().unwrap_or_default()))
    }

    fn watch(&self, after: Revision) -> BoxStream<'static, Result<Changes, StoreError>> {
        stream::try_unfold((self.clone(), after), |(store, after)| async move {
            let changes = store.next_changes(after).await?;
            let after = changes.revision;
            Ok(Some((changes, (store, after))))
        })
        .boxed()
    }

    async fn grant_lease(&self, ttl: Duration) -> Result<LeaseId, StoreError> {
        let lease = self.shared.leases.lock().grant(ttl);
        self.shared.changed.notify_waiters();
        Ok(lease)
    }

    async fn renew_lease(&self, lease: LeaseId) -> Result<Duration, StoreError> {
        self.shared.leases.lock().renew(lease).ok_or(StoreError::LeaseGone)
    }

    async fn lease_remaining(&self, lease: LeaseId) -> Result<Duration, StoreError> {
        self.shared.leases.lock().remaining(lease).ok_or(StoreError::LeaseGone)
    }

    async fn revoke_lease(&self, lease: LeaseId) -> Result<(), StoreError> {
        self.with_writer(move |writer| writer.revoke(lease)).await
    }

    async fn compact(&self, revision: Revision) -> Result<(), StoreError> {
        self.shared.history.lock().compact(revision)
    }
}
