//! Discarding a record that cannot be read, and freeing the unique values of one that is gone.

use ironlease_model::{Key, Kind};
use ironlease_types::Refusal;

use crate::store::{Guard, Select, Txn, Values, Write};
use crate::{Cluster, Error, Lane};

impl Cluster {
    pub async fn discard_unreadable(&self, key: Key) -> Result<(), Error> {
        let at = self.read(|fleet| fleet.unreadable_record(key).map(|record| record.modified)).await?;
        let absent = || Refusal::not_found("Unreadable record", key);
        let at = at.ok_or_else(absent)?;
        self.peek(|fleet| fleet.require_discardable(key))?;
        let txn = Txn {
            guards: vec![Guard { key: key.to_string(), at }],
            writes: vec![Write::Delete { key: key.to_string() }],
        };
        self.0.batcher.commit(Lane::Requests, txn).await?.ok_or_else(absent)?;
        tracing::warn!(%key, "discarded a record that could not be read");
        Ok(())
    }

    /// Deletes those of these keys that give a unique value to a record which was deleted without them.
    pub(crate) async fn free_unique_values(&self, keys: Vec<String>) -> Result<(), Error> {
        let kind_of =
            |key: &str| Kind::ALL.iter().copied().find(|kind| key.starts_with(&kind.unique_prefix()));
        let keys: Vec<_> = keys.into_iter().filter(|key| kind_of(key).is_some()).map(Select::Key).collect();
        if keys.is_empty() {
            return Ok(());
        }
        for entry in self.0.store.read(&keys, Values::Include).await?.entries.concat() {
            let uuid = uuid::Uuid::try_parse_ascii(&entry.value).ok();
            let holder = kind_of(&entry.key).zip(uuid).map(|(kind, uuid)| Key { kind, uuid }.to_string());
            let unchanged = Guard { key: entry.key.clone(), at: entry.modified };
            let guards = holder.map(|key| Guard { key, at: 0 }).into_iter().chain([unchanged]);
            let txn = Txn { guards: guards.collect(), writes: vec![Write::Delete { key: entry.key }] };
            self.0.batcher.commit(Lane::Requests, txn).await?;
        }
        Ok(())
    }
}
