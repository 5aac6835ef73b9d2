//! Rewrites the secrets under the current key, while conductors go on working.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{EncryptedStore, key_id};
use crate::batcher::{Batcher, Lane};
use crate::metrics::Metrics;
use crate::store::{Entry, Guard, MAX_BATCH_TXNS, StoreError, Txn, Values, Write};

/// A record that changes meanwhile is left to the next pass. If its writer has the same first key,
/// it needs none.
const PASSES: usize = 3;

impl EncryptedStore {
    /// Returns how many values it rewrote.
    pub async fn rotate(&self) -> Result<usize, StoreError> {
        let metrics = Metrics::new(&prometheus::Registry::new());
        let (batcher, batching) = Batcher::new(std::sync::Arc::new(self.clone()), metrics);
        tokio::spawn(batching);
        let mut rewritten = 0;
        for _ in 0..PASSES {
            let (keyring, (_, mut entries)) = (self.keyring(), self.inner.scan("", Values::Include).await?);
            entries
                .retain(|entry| key_id(&entry.key, &entry.value).is_some_and(|id| id != keyring.current()));
            if entries.is_empty() {
                break;
            }
            self.decrypt(&mut entries)?;
            let rewrites = stream::iter(entries).map(|Entry { key, value, modified, lease, .. }| {
                let guards = vec![Guard { key: key.clone(), at: modified }];
                batcher.commit(Lane::Steps, Txn { guards, writes: vec![Write::Put { key, value, lease }] })
            });
            let outcomes: Vec<_> = rewrites.buffer_unordered(MAX_BATCH_TXNS).try_collect().await?;
            rewritten += outcomes.iter().flatten().count();
        }
        Ok(rewritten)
    }
}
