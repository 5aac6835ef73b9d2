//! Which entries there are, and which of them goes when room is needed.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use super::entry::Entry;

/// Each holds a file open.
const MAX_IDLE_ENTRIES: usize = 256;
const MAX_PINS: usize = 16384;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key([u8; 32]);

impl Key {
    pub fn of(parts: &[impl AsRef<[u8]>]) -> Self {
        let add =
            |hasher: Sha256, part: &[u8]| hasher.chain_update(part.len().to_be_bytes()).chain_update(part);
        Self(parts.iter().map(AsRef::as_ref).fold(Sha256::new(), add).finalize().into())
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }
}

impl AsRef<[u8]> for Key {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub struct Index {
    pub capacity_bytes: u64,
    /// Counts an entry until its file is closed, which may be after it has left the index.
    used_bytes: Arc<AtomicU64>,
    /// Least recently used first.
    entries: IndexMap<Key, Arc<Entry>>,
    /// The entry that each occasion was given, oldest first.
    pins: IndexMap<Key, Weak<Entry>>,
}

/// An entry's share of the capacity.
pub struct Room {
    bytes: AtomicU64,
    used_bytes: Arc<AtomicU64>,
}

impl Room {
    pub fn release(&self) {
        self.used_bytes.fetch_sub(self.bytes.swap(0, Ordering::Relaxed), Ordering::Relaxed);
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.release();
    }
}

impl Index {
    pub fn new(capacity_bytes: u64) -> Self {
        Self { capacity_bytes, used_bytes: Arc::default(), entries: IndexMap::new(), pins: IndexMap::new() }
    }

    /// An entry that nobody finds until it is added.
    pub fn new_entry(&self, key: Key) -> Arc<Entry> {
        Arc::new(Entry::new(key, Room { bytes: AtomicU64::new(0), used_bytes: self.used_bytes.clone() }))
    }

    pub fn add(&mut self, entry: Arc<Entry>) {
        self.entries.shift_remove(&entry.key);
        self.entries.insert(entry.key, entry);
        while self.entries.len() > MAX_IDLE_ENTRIES && self.evict_one() {}
    }

    /// Counts as a use.
    pub fn find(&mut self, key: Key) -> Option<Arc<Entry>> {
        let entry = self.entries.get(&key).filter(|entry| entry.matches_key())?.clone();
        self.add(entry.clone());
        Some(entry)
    }

    pub fn pinned(&mut self, pin: Key) -> Option<Arc<Entry>> {
        let entry = self.pins.get(&pin)?.upgrade()?;
        self.entries.move_index(self.place_of(&entry)?, self.entries.len() - 1);
        Some(entry)
    }

    pub fn pin(&mut self, pin: Key, entry: &Arc<Entry>) {
        if self.pins.len() >= MAX_PINS {
            self.pins.drain(..MAX_PINS / 4);
        }
        self.pins.insert(pin, Arc::downgrade(entry));
    }

    pub fn remove(&mut self, entry: &Arc<Entry>) {
        if let Some(place) = self.place_of(entry) {
            self.entries.shift_remove_index(place);
        }
    }

    /// Removes an entry that only the caller has, and says whether it did.
    pub fn remove_if_abandoned(&mut self, entry: &Arc<Entry>) -> bool {
        let is_abandoned = Arc::strong_count(entry) == 2 && !entry.outlives_callers();
        let place = self.place_of(entry).filter(|_| is_abandoned);
        place.and_then(|place| self.entries.shift_remove_index(place)).is_some()
    }

    /// Makes `room` at least `bytes` large. Entries in use stay, and none goes in vain.
    pub fn grow(&mut self, room: &Room, bytes: u64) -> bool {
        let more = bytes.saturating_sub(room.bytes.load(Ordering::Relaxed));
        let free =
            |index: &Self| index.capacity_bytes.saturating_sub(index.used_bytes.load(Ordering::Relaxed));
        if more > free(self) {
            let idle = self.entries.values().filter(|entry| is_idle(entry));
            if more - free(self).min(more) > idle.map(|entry| entry.room.bytes.load(Ordering::Relaxed)).sum()
            {
                return false;
            }
            while more > free(self) && self.evict_one() {}
        }
        room.bytes.fetch_add(more, Ordering::Relaxed);
        self.used_bytes.fetch_add(more, Ordering::Relaxed);
        true
    }

    fn evict_one(&mut self) -> bool {
        let oldest = self.entries.values().position(is_idle);
        oldest.and_then(|place| self.entries.shift_remove_index(place)).is_some()
    }

    fn place_of(&self, entry: &Arc<Entry>) -> Option<usize> {
        let (place, _, listed) = self.entries.get_full(&entry.key)?;
        Arc::ptr_eq(listed, entry).then_some(place)
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        self.entries.values().for_each(|entry| entry.leave_on_disk());
    }
}

fn is_idle(entry: &Arc<Entry>) -> bool {
    Arc::strong_count(entry) == 1
}
