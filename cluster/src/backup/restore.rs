//! Puts a backup into an empty store.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use ironlease_model::restore::{edited, outlives_its_store, unfinished_mark};
use ironlease_model::{Cursor, DecodeError, Event, Identity, Key, Kind, Node, Outbox, Row};
use ironlease_types::Timestamp;

use super::Backup;
use crate::store::{
    EncryptedStore, Entry, Guard, MAX_BATCH_BYTES, MAX_TXN_OPS, Revision, Select, Store, StoreError, Txn,
    Values, Write,
};
use crate::{HEAD, RAFT_POSITION};

/// Leaves room for `head`, for the guard, and for what encryption adds.
const WRITES_AT_ONCE: usize = MAX_TXN_OPS - 1;
const BYTES_AT_ONCE: usize = MAX_BATCH_BYTES / 2;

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
            let key = Key::parse(&entry.key);
            match key.map(|key| (key, restored(key, &entry.value, epoch, 0))) {
                Some((key, Err(DecodeError::Damaged(_)))) => {
                    damaged.push(key);
                    bulk.push(entry);
                }
                Some((key, Err(error))) => return Err(RestoreError::Record(key, error)),
                Some((key, Ok(_))) if matches!(key.kind, Kind::Outbox | Kind::Identity) => {
                    last.push((key, entry))
                }
                Some((_, Ok(value))) => {
                    entry.value = value.into();
                    bulk.push(entry);
                }
                None => bulk.push(entry),
            }
        }
        // The identity takes the mark's place, so it comes last of all.
        last.sort_by_key(|(key, entry)| (key.kind == Kind::Identity, entry.created));
        if last.last().is_none_or(|(key, _)| key.kind != Kind::Identity) {
            return Err(RestoreError::Unused);
        }

        let writer = Writer::claim(store).await?;
        let (mut lanes, mut end) = (lanes(bulk), writer.marked_at);
        while !lanes.is_empty() {
            end = writer.commit(next_writes(&mut lanes)).await?;
        }
        for (key, entry) in last {
            let value =
                restored(key, &entry.value, epoch, end).map_err(|error| RestoreError::Record(key, error))?;
            writer.commit(vec![put(entry.key, value.into())]).await?;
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

fn put(key: String, value: Bytes) -> Write {
    Write::Put { key, value, lease: None }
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
                writes.len() < WRITES_AT_ONCE && bytes + next.key.len() + next.value.len() <= BYTES_AT_ONCE;
            writes.is_empty() || fits && last_segment(next) >= previous.as_str()
        }) {
            bytes += entry.key.len() + entry.value.len();
            previous = last_segment(&entry).to_owned();
            writes.push(put(entry.key, entry.value));
        }
    }
    lanes.retain(|lane| !lane.is_empty());
    writes
}

/// Commits only while the store has the mark that it put there.
struct Writer<'a> {
    store: &'a EncryptedStore,
    marked_at: Revision,
}

impl<'a> Writer<'a> {
    /// Takes a store that is empty, or that holds only what an unfinished restore left.
    async fn claim(store: &'a EncryptedStore) -> Result<Self, RestoreError> {
        let (name, mark) = (Key::of(Identity::ID).to_string(), Bytes::from(unfinished_mark()));
        let found = store.read(&[Select::Key(name.clone())], Values::Include).await?.entries.concat();
        let former = found.first().filter(|entry| entry.value == mark).map(|entry| entry.modified);
        if former.is_none() && !store.scan("", Values::Omit).await?.1.is_empty() {
            return Err(RestoreError::NotEmpty);
        }
        let mut writer = Self { store, marked_at: former.unwrap_or(0) };
        writer.marked_at = writer.commit(vec![put(name.clone(), mark)]).await?;
        let (_, mut leftovers) = store.scan("", Values::Omit).await?;
        leftovers.retain(|entry| entry.key != name && entry.key != HEAD);
        for chunk in leftovers.chunks(WRITES_AT_ONCE) {
            writer
                .commit(chunk.iter().map(|entry| Write::Delete { key: entry.key.clone() }).collect())
                .await?;
        }
        Ok(writer)
    }

    async fn commit(&self, mut writes: Vec<Write>) -> Result<Revision, RestoreError> {
        writes.push(put(HEAD.into(), Bytes::new()));
        let guards = vec![Guard::Modified { key: Key::of(Identity::ID).to_string(), at: self.marked_at }];
        let outcome = self.store.commit(&[Txn { guards, writes }]).await?;
        if outcome.applied == [true] { Ok(outcome.revision) } else { Err(RestoreError::Overtaken) }
    }
}
