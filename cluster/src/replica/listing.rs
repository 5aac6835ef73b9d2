//! Lists the live records. While one page is indexed, the next are decoded and fetched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::TryStreamExt;
use ironlease_model::{DecodeError, Fleet, Key, Row, Unreadable};
use tokio::sync::mpsc;
use tokio::task::yield_now;
use tokio_util::task::AbortOnDropHandle as Task;
use uuid::Uuid;

use super::Interruption;
use crate::Cluster;
use crate::store::{Entry, Revision, Store, StoreError, Values};

/// How many records are decoded or indexed before other tasks get a turn.
const STRIDE: usize = 512;
const PAGES_AHEAD: usize = 4;

/// With the revision at which it was last written.
type Decoded = (Key, Revision, Result<Row, DecodeError>);

async fn decode(page: Vec<Entry>) -> Vec<Decoded> {
    let decode = |entry: &Entry| {
        let key = Key::parse(&entry.key)?;
        Some((key, entry.modified, Row::decode(key, &entry.value, entry.created, entry.modified)))
    };
    let mut decoded = Vec::with_capacity(page.len());
    for stride in page.chunks(STRIDE) {
        decoded.extend(stride.iter().filter_map(decode));
        yield_now().await;
    }
    decoded
}

/// Starts a task to decode each page, and returns the revision of the listing.
async fn fetch(store: Arc<dyn Store>, to: mpsc::Sender<Task<Vec<Decoded>>>) -> Result<Revision, StoreError> {
    let (mut pages, mut listed_at) = (store.scan_pages(Key::PREFIX, Values::Include), 0);
    while let Some((revision, page)) = pages.try_next().await? {
        listed_at = revision;
        // Without its receiver this task is being aborted.
        let _ = to.send(Task::new(tokio::spawn(decode(page)))).await;
    }
    Ok(listed_at)
}

/// A task's panic is passed on.
async fn outcome<T>(task: Task<T>) -> Result<T, StoreError> {
    task.await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(cancelled) => StoreError::Unavailable(cancelled.to_string()),
    })
}

impl Cluster {
    pub(super) async fn list(&self) -> Result<Fleet, Interruption> {
        let (mut fleet, mut unreadable) = (Fleet::new(&self.0.policy), BTreeMap::new());
        let (sender, mut pages) = mpsc::channel(PAGES_AHEAD);
        let fetching = Task::new(tokio::spawn(fetch(self.0.store.clone(), sender)));
        while let Some(page) = pages.recv().await {
            for (place, (key, modified, row)) in (1..).zip(outcome(page).await?) {
                match row {
                    Ok(row) => _ = fleet.apply(row),
                    Err(error @ DecodeError::NewerFormat(_)) => return Err(Interruption::Format(error)),
                    Err(error) => {
                        tracing::error!(%key, %error, "a record cannot be read; what depends on it waits");
                        self.0.metrics.damaged_records.inc();
                        unreadable.insert(key, Unreadable { modified, unique_keys: Vec::new() });
                    }
                }
                if place % STRIDE == 0 {
                    yield_now().await;
                }
            }
        }
        fleet.revision = outcome(fetching).await??;
        for kind in unreadable.keys().map(|key| key.kind).collect::<BTreeSet<_>>() {
            let prefix = kind.unique_prefix();
            for entry in self.0.store.scan(&prefix, Values::Include).await?.1 {
                let holder = Uuid::try_parse_ascii(&entry.value).ok().map(|uuid| Key { kind, uuid });
                if let Some(record) = holder.and_then(|key| unreadable.get_mut(&key)) {
                    record.unique_keys.push(entry.key[prefix.len()..].to_owned());
                }
            }
        }
        unreadable.into_iter().for_each(|(key, record)| fleet.add_unreadable(key, record));
        Ok(fleet)
    }
}
