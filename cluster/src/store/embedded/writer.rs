//! The one writer. Each method blocks, and publishes what it wrote before it returns.

use std::sync::Arc;

use parking_lot::Mutex;
use redb::{Database, Error};
use tokio::sync::Notify;

use super::Shared;
use super::file::{self, StoreFile};
use super::history::History;
use super::leases::Leases;
use super::tables::{self, Draft, View};
use crate::store::{BatchOutcome, Changes, LeaseId, Revision, StoreError, Txn, Write};

pub(super) struct Writer {
    pub shared: Arc<Shared>,
    /// Absent after an I/O error, from which redb recovers only by being opened again.
    database: Option<Database>,
    file: StoreFile,
}

impl Writer {
    pub fn start(database: Database, file: StoreFile) -> Result<Self, Error> {
        let transaction = database.begin_write()?;
        let times_opened = tables::count_opening(&transaction)?;
        let mut draft = Draft::begin(&transaction)?;
        draft.delete_keys_of(i64::MIN..=i64::MAX)?;
        draft.finish()?;
        transaction.commit()?;

        let view = View::of(&database)?;
        let shared = Shared {
            history: Mutex::new(History::starting_after(view.revision)),
            view: Mutex::new(Some(Arc::new(view))),
            leases: Mutex::new(Leases::new(times_opened)),
            changed: Notify::new(),
        };
        Ok(Self { shared: Arc::new(shared), database: Some(database), file })
    }

    pub fn commit(&mut self, batch: &[Txn]) -> Result<BatchOutcome, StoreError> {
        // A guard must not hold on a key whose lease has ended.
        self.sweep_leases()?;
        let view = self.view()?;
        let applied = batch.iter().map(|txn| view.satisfies(&txn.guards)).collect::<Result<Vec<_>, _>>();
        drop(view);
        let applied = applied.map_err(|error| self.close_after(error))?;

        let held = batch.iter().zip(&applied).filter(|(_, applied)| **applied);
        let writes: Vec<_> = held.flat_map(|(txn, _)| &txn.writes).collect();
        for write in &writes {
            if let Write::Put { lease: Some(lease), .. } = write {
                self.shared.leases.lock().remaining(*lease).ok_or(StoreError::LeaseGone)?;
            }
        }
        let revision = self.write(|draft| writes.iter().try_for_each(|write| draft.write(write)))?;
        Ok(BatchOutcome { revision, applied })
    }

    pub fn revoke(&mut self, lease: LeaseId) -> Result<(), StoreError> {
        self.shared.leases.lock().end_now(lease);
        // Should the sweep fail, the watches try it again.
        self.sweep_leases().inspect_err(|_| self.shared.changed.notify_waiters())
    }

    /// Deletes the keys of every lapsed lease, in one revision for each.
    pub fn sweep_leases(&mut self) -> Result<(), StoreError> {
        loop {
            let Some(lease) = self.shared.leases.lock().first_lapsed() else { return Ok(()) };
            self.write(|draft| draft.delete_keys_of(lease.0..=lease.0))
                .inspect_err(|_| self.shared.leases.lock().postpone_sweep())?;
            self.shared.leases.lock().forget(lease);
        }
    }

    /// The newest revision, for which the file is reopened if an error closed it.
    pub fn view(&mut self) -> Result<Arc<View>, StoreError> {
        if let Some(view) = self.shared.view.lock().clone() {
            return Ok(view);
        }
        self.reopen().map_err(|error| self.explain(error))
    }

    pub fn close_if_serving(&mut self, failed: &Arc<View>) {
        if self.shared.view.lock().as_ref().is_some_and(|view| Arc::ptr_eq(view, failed)) {
            self.close();
        }
    }

    pub fn explain(&self, error: Error) -> StoreError {
        file::explain_while_open(&self.file.path, error)
    }

    fn write(&mut self, edit: impl FnOnce(&mut Draft) -> Result<(), Error>) -> Result<Revision, StoreError> {
        let before = self.view()?.revision;
        let error = match self.write_and_publish(edit) {
            Ok(revision) => return Ok(revision.unwrap_or(before)),
            Err(error) => self.close_after(error),
        };
        // Only the reopened file can tell whether the failed commit reached it.
        match self.view() {
            Ok(view) if view.revision == before => Err(error),
            _ => Err(StoreError::Unavailable(format!("a write failed part-way ({error})"))),
        }
    }

    fn write_and_publish(
        &self,
        edit: impl FnOnce(&mut Draft) -> Result<(), Error>,
    ) -> Result<Option<Revision>, Error> {
        let database = self.database.as_ref().ok_or(Error::DatabaseClosed)?;
        let transaction = database.begin_write()?;
        let mut draft = Draft::begin(&transaction)?;
        edit(&mut draft)?;
        let changes = draft.finish()?;
        if changes.is_empty() {
            transaction.abort()?;
            return Ok(None);
        }
        transaction.commit()?;

        let view = Arc::new(View::of(database)?);
        let revision = view.revision;
        // Under one lock, so that a reader can watch from its revision and a watcher can read at its.
        let mut history = self.shared.history.lock();
        history.push(Changes { revision, changes });
        *self.shared.view.lock() = Some(view);
        drop(history);
        self.shared.changed.notify_waiters();
        Ok(Some(revision))
    }

    fn close_after(&mut self, error: Error) -> StoreError {
        self.close();
        self.explain(error)
    }

    fn close(&mut self) {
        *self.shared.view.lock() = None;
        self.database = None;
    }

    fn reopen(&mut self) -> Result<Arc<View>, Error> {
        let database = self.file.open_database()?;
        let view = Arc::new(View::of(&database)?);
        self.database = Some(database);
        let mut history = self.shared.history.lock();
        if history.newest() != view.revision {
            // A commit that reported failure has landed, and no watch heard of it.
            *history = History::starting_after(view.revision);
            self.shared.changed.notify_waiters();
        }
        *self.shared.view.lock() = Some(Arc::clone(&view));
        Ok(view)
    }
}
