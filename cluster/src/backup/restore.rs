//! Puts a backup into an empty store.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use ironlease_model::restore::{edited, outlives_its_store, unfinished_mark};
use ironlease_model::{Cursor, DecodeError, Event, Identity, Key, Kind, Node, Outbox, Row};
use ironlease_types::Timestamp;

use super::Backup;
use crate::rollback::{self, BYTES_AT_ONCE, RECORDS_AT_ONCE};
use crate::store::{EncryptedStore, Entry, Revision, Store, StoreError, Txn, Values, Write};
use crate::{HEAD, RAFT_POSITION};

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("the store is not empty; restore into a new --data-dir or --etcd-prefix")]
    NotEmpty,
    #[error("the backup is of a store that no conductor ever used, so there is nothing to restore")]
    Unused,
    #[error("a conductor or another restore wrote to the store meanwhile; stop it, and restore again")]
    Overtaken,
    #[error("{0} cannot be restored: {1}")]
    Record(Key, DecodeError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Backup {
    /// Checks all of the backup before it writes anything. Returns the damaged records, which it
    /// carries over as they are, so that what they own is not taken for a leak.
    pub async fn restore(mut self, store: &EncryptedStore) -> Result<Vec<Key>, RestoreError> {
        self.entries.retain(|entry| {
            ![HEAD, RAFT_POSITION].contains(&entry.key.as_str())
                && Key::parse(&entry.key).is_none_or(|key| outlives_its_store(key.kind))
        });
        store.decrypt(&mut self.entries)?;
        let (epoch, mut damaged) = (rand::random(), Vec::new());
        let (mut bulk, mut last) = (Vec::new(), Vec::new());
        for mut entry in self.entries {
            if let Some(key) = Key::parse(&entry.key) {
                match restored(key, &entry.value, epoch, 0) {
                    Err(DecodeError::Damaged(_)) => damaged.push(key),
                    Err(error) => return Err(RestoreError::Record(key, error)),
                    Ok(_) if matches!(key.kind, Kind::Outbox | Kind::Identity) => {
                        last.push((key, entry));
                        continue;
                    }
                    Ok(value) => entry.value = value.into(),
                }
            }
            bulk.push(entry);
        }
        // The identity takes the mark's place, so it comes last of all.
        last.sort_by_key(|(key, entry)| (key.kind == Kind::Identity, entry.created));
        if last.last().is_none_or(|(key, _)| key.kind != Kind::Identity) {
            return Err(RestoreError::Unused);
        }

        let marked_at = claim(store).await?;
        let (mut lanes, mut end) = (lanes(bulk), marked_at);
        while !lanes.is_empty() {
            end = commit(store, marked_at, next_writes(&mut lanes)).await?;
        }
        for (key, entry) in last {
            let value =
                restored(key, &entry.value, epoch, end).map_err(|error| RestoreError::Record(key, error))?;
            commit(store, marked_at, vec![Write::put(entry.key, value)]).await?;
        }
        Ok(damaged)
    }
}

/// A live record's value in a store whose log of events ends at `end`.
fn restored(key: Key, bytes: &[u8], epoch: u32, end: Revision) -> Result<Vec<u8>, DecodeError> {
    match key.kind {
        Kind::Node => edited(bytes, Node::mark_restored),
        Kind::Outbox => edited(bytes, |outbox: &mut Outbox| outbox.cursor = Cursor::after(epoch, end)),
        Kind::Identity => edited(bytes, |identity: &mut Identity| {
            (identity.epoch, identity.restored_at) = (epoch, Some(Timestamp::now()));
            identity.store_recovering = false;
        }),
        _ => Row::decode(key, bytes, 0, 0).map(|_| bytes.to_vec()),
    }
}

/// The part of a key that orders it among those written at the same revision.
fn last_segment(entry: &Entry) -> &str {
    entry.key.rsplit('/').next().unwrap_or_default()
}

/// Each kind of record and each topic of events, in the order of its list. The rest has no order.
fn lanes(entries: Vec<Entry>) -> Vec<VecDeque<Entry>> {
    let mut lanes = BTreeMap::<String, Vec<Entry>>::new();
    for mut entry in entries {
        let is_listed = entry.key.starts_with(Key::PREFIX) || entry.key.starts_with(Event::PREFIX);
        if !is_listed {
            entry.created = 0;
        }
        let lane = entry.key.split_inclusive('/').take(if is_listed { 2 } else { 0 }).collect();
        lanes.entry(lane).or_default().push(entry);
    }
    let ordered = lanes.into_values().map(|mut lane| {
        lane.sort_by(|a, b| (a.created, last_segment(a)).cmp(&(b.created, last_segment(b))));
        lane.into()
    });
    ordered.collect()
}

/// Lists are ordered by revision and then by id. One commit can therefore take from each lane only
/// as far as the ids rise.
fn next_writes(lanes: &mut Vec<VecDeque<Entry>>) -> Vec<Write> {
    let (mut writes, mut bytes) = (Vec::new(), 0);
    for lane in lanes.iter_mut() {
        let mut previous = String::new();
        while let Some(entry) = lane.pop_front_if(|next| {
            let fits =
                writes.len() < RECORDS_AT_ONCE && bytes + next.key.len() + next.value.len() <= BYTES_AT_ONCE;
            writes.is_empty() || fits && last_segment(next) >= previous.as_str()
        }) {
            bytes += entry.key.len() + entry.value.len();
            previous = last_segment(&entry).to_owned();
            writes.push(Write::put(entry.key, entry.value));
        }
    }
    lanes.retain(|lane| !lane.is_empty());
    writes
}

/// Marks a store that is empty, or that holds only what an unfinished restore left. Returns the mark's revision.
async fn claim(store: &dyn Store) -> Result<Revision, RestoreError> {
    let (name, mark) = (Key::of(Identity::ID).to_string(), Bytes::from(unfinished_mark()));
    let former = store.get(&name, Values::Include).await?.filter(|entry| entry.value == mark);
    if former.is_none() && !store.scan("", Values::Omit).await?.1.is_empty() {
        return Err(RestoreError::NotEmpty);
    }
    let marked_at =
        commit(store, former.map_or(0, |entry| entry.modified), vec![Write::put(&name, mark)]).await?;
    let (_, mut leftovers) = store.scan("", Values::Omit).await?;
    leftovers.retain(|entry| entry.key != name && entry.key != HEAD);
    for chunk in leftovers.chunks(RECORDS_AT_ONCE) {
        let deletes = chunk.iter().map(|entry| Write::Delete { key: entry.key.clone() }).collect();
        commit(store, marked_at, deletes).await?;
    }
    Ok(marked_at)
}

/// Only while the store has the mark that this restore put there.
async fn commit(
    store: &dyn Store,
    marked_at: Revision,
    writes: Vec<Write>,
) -> Result<Revision, RestoreError> {
    let txn = Txn { guards: Vec::new(), writes };
    rollback::commit(store, marked_at, txn).await?.ok_or(RestoreError::Overtaken)
}
