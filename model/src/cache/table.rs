//! The records of one kind.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use ironlease_types::Id;
use uuid::Uuid;

use crate::records::{Record, Revision, Stored};

/// How many deleted records of a kind keep their place in lists, and how many of those their contents too.
const PLACES_KEPT: usize = 4096;
const CONTENTS_KEPT: usize = 128;

/// Where a record stands in the order of creation.
pub type Position<T> = (Revision, Id<T>);

/// When a record was created, and its unique keys.
type Indexed = (Revision, Vec<String>);

struct Departed<T> {
    id: Id<T>,
    created: Revision,
    record: Option<Arc<T>>,
}

pub struct Table<T> {
    rows: BTreeMap<Id<T>, Stored<T>>,
    by_creation: BTreeSet<Position<T>>,
    /// Keyed by `field/value`.
    by_unique_value: BTreeMap<Box<str>, Id<T>>,
    /// Latest first. Only for readers: it differs between conductors, so no decision may use it.
    departed: VecDeque<Departed<T>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            rows: BTreeMap::new(),
            by_creation: BTreeSet::new(),
            by_unique_value: BTreeMap::new(),
            departed: VecDeque::new(),
        }
    }
}

/// The values that a record keeps to itself, each as `field/value`.
pub(crate) fn unique_keys<T: Record>(record: &T) -> Vec<String> {
    let name = record.name().map(|name| ("name", name.to_owned()));
    name.into_iter().chain(record.unique_values()).map(|(field, value)| format!("{field}/{value}")).collect()
}

impl<T: Record> Table<T> {
    pub fn stored(&self, id: Id<T>) -> Option<&Stored<T>> {
        self.rows.get(&id)
    }

    pub fn get(&self, id: Id<T>) -> Option<&T> {
        self.stored(id).map(|stored| &*stored.record)
    }

    pub fn revision(&self, id: Id<T>) -> Revision {
        self.stored(id).map_or(0, |stored| stored.modified)
    }

    /// By UUID or by name.
    pub fn find(&self, ident: &str) -> Option<&T> {
        match Uuid::try_parse(ident) {
            Ok(uuid) => self.get(Id::new(uuid)),
            Err(_) => self.with("name", ident),
        }
    }

    /// By one of the kind's unique values.
    pub fn with(&self, field: &str, value: &str) -> Option<&T> {
        self.get(self.holder_of(&format!("{field}/{value}"))?)
    }

    pub(crate) fn holder_of(&self, unique_key: &str) -> Option<Id<T>> {
        self.by_unique_value.get(unique_key).copied()
    }

    /// The rest of each unique key that starts with `prefix`.
    pub(crate) fn unique_keys_under<'a>(&'a self, prefix: &str) -> impl Iterator<Item = &'a str> {
        let from_prefix = self.by_unique_value.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from_prefix.map_while(move |(key, _)| key.strip_prefix(prefix))
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.between(Bound::Unbounded, Bound::Unbounded)
    }

    pub fn position(&self, id: Id<T>) -> Option<Position<T>> {
        self.stored(id).map(|stored| (stored.created, id))
    }

    /// Where a record stands or, if it was deleted lately, stood; and the record, if that is still known.
    pub fn last_known(&self, id: Id<T>) -> Option<(Revision, Option<&T>)> {
        let departed = || self.departed.iter().find(|departed| departed.id == id);
        let live = self.stored(id).map(|stored| (stored.created, Some(&*stored.record)));
        live.or_else(|| departed().map(|departed| (departed.created, departed.record.as_deref())))
    }

    /// The latest of the lately deleted records that had this name.
    pub fn last_named(&self, name: &str) -> Option<&T> {
        let mut records = self.departed.iter().map_while(|departed| departed.record.as_deref());
        records.find(|record| record.name() == Some(name))
    }

    /// Oldest first, between two positions.
    pub fn between(
        &self,
        from: Bound<Position<T>>,
        to: Bound<Position<T>>,
    ) -> impl DoubleEndedIterator<Item = &T> {
        self.by_creation.range((from, to)).filter_map(|&(_, id)| self.get(id))
    }

    /// Returns what it replaced.
    pub(super) fn set(&mut self, id: Id<T>, new: Option<Stored<T>>) -> Option<Stored<T>> {
        let indexed = |stored: &Stored<T>| (stored.created, unique_keys(&*stored.record));
        let (after, is_deleted) = (new.as_ref().map(indexed), new.is_none());
        let old = match new {
            Some(new) => self.rows.insert(id, new),
            None => self.rows.remove(&id),
        };
        let before = old.as_ref().map(indexed);
        if before != after {
            self.reindex(id, before, after);
        }
        if let Some(old) = old.as_ref().filter(|_| is_deleted && !T::KIND.is_leased()) {
            self.departed.truncate(PLACES_KEPT - 1);
            self.departed.push_front(Departed { id, created: old.created, record: Some(old.record.clone()) });
            if let Some(departed) = self.departed.get_mut(CONTENTS_KEPT) {
                departed.record = None;
            }
        }
        old
    }

    fn reindex(&mut self, id: Id<T>, before: Option<Indexed>, after: Option<Indexed>) {
        if let Some((created, keys)) = before {
            self.by_creation.remove(&(created, id));
            for key in keys {
                // Within one revision the value's next holder may have come first.
                if self.holder_of(&key) == Some(id) {
                    self.by_unique_value.remove(key.as_str());
                }
            }
        }
        if let Some((created, keys)) = after {
            self.by_creation.insert((created, id));
            self.by_unique_value.extend(keys.into_iter().map(|key| (key.into(), id)));
        }
    }
}
