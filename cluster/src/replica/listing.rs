//! Lists the live records. While one page is indexed, another task fetches and decodes the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::TryStreamExt;
use ironlease_model::{DecodeError, Fleet, Key, Row, Unreadable};
use tokio::sync::mpsc;
use tokio::task::{JoinError, yield_now};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::Interruption;
use crate::Cluster;
use crate::store::{Entry, Revision, Store, StoreError, Values};

/// How many records are decoded or indexed before other tasks get a turn.
const STRIDE: usize = 512;
const STRIDES_AHEAD: usize = 16;

/// With the revision at which it was last written.
type Decoded = (Key, Revision, Result<Row, DecodeError>);

/// Returns the revision of the listing.
async fn decode_all(store: Arc<dyn Store>, to: mpsc::Sender<Vec<Decoded>>) -> Result<Revision, StoreError> {
    let decode = |entry: &Entry| {
        let key = Key::parse(&entry.key)?;
        Some((key, entry.modified, Row::decode(key, &entry.value, entry.created, entry.modified)))
    };
    let (mut pages, mut listed_at) = (store.scan_pages(Key::PREFIX, Values::Include), 0);
    while let Some((revision, entries)) = pages.try_next().await? {
        listed_at = revision;
        for stride in entries.chunks(STRIDE) {
            // Without its receiver this task is being aborted.
            let _ = to.send(stride.iter().filter_map(decode).collect()).await;
            yield_now().await;
        }
    }
    Ok(listed_at)
}

impl Cluster {
    pub(super) async fn list(&self) -> Result<Fleet, Interruption> {
        let (mut fleet, mut unreadable) = (Fleet::new(&self.0.policy), BTreeMap::new());
        let (sender, mut strides) = mpsc::channel(STRIDES_AHEAD);
        let decoding = AbortOnDropHandle::new(tokio::spawn(decode_all(self.0.store.clone(), sender)));
        while let Some(stride) = strides.recv().await {
            for (key, modified, row) in stride {
                match row {
                    Ok(row) => _ = fleet.apply(row),
                    Err(error @ DecodeError::NewerFormat(_)) => return Err(Interruption::Format(error)),
                    Err(error) => {
                        tracing::error!(%key, %error, "a record cannot be read; what depends on it waits");
                        self.0.metrics.damaged_records.inc();
                        unreadable.insert(key, Unreadable { modified, unique_keys: Vec::new() });
                    }
                }
            }
            yield_now().await;
        }
        fleet.revision = match decoding.await.map_err(JoinError::try_into_panic) {
            Ok(listed_at) => listed_at?,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(cancelled)) => Err(StoreError::Unavailable(cancelled.to_string()))?,
        };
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
