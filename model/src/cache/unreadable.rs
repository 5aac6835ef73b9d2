//! Records that are in the store and cannot be read. They are unknown, and never taken to be absent.

use std::collections::BTreeMap;

use ironlease_types::{Refusal, RefusalKind};

use super::Fleet;
use crate::records::{Key, Record, Revision};

/// What is known of such a record.
#[derive(Clone, Debug, Default)]
pub struct Unreadable {
    pub modified: Revision,
    /// The values that it keeps to itself, each as `field/value`.
    pub unique_keys: Vec<String>,
}

pub(super) type Unreadables = BTreeMap<Key, Unreadable>;

impl Key {
    pub(crate) fn refusal_as_unreadable(self) -> Refusal {
        let message = format!(
            "The record {self} cannot be read. Have an operator mend or discard it; see `ironlease audit`."
        );
        Refusal::new(RefusalKind::Unavailable, message)
    }
}

impl Fleet {
    /// For a fleet that is being loaded.
    pub fn add_unreadable(&mut self, key: Key, record: Unreadable) {
        self.unreadable.insert(key, record);
    }

    pub fn unreadable(&self) -> impl Iterator<Item = Key> {
        self.unreadable.keys().copied()
    }

    pub fn unreadable_record(&self, key: Key) -> Option<&Unreadable> {
        self.unreadable.get(&key)
    }

    pub(crate) fn is_unreadable(&self, key: Key) -> bool {
        self.unreadable.contains_key(&key)
    }

    pub(crate) fn unreadable_holder_of<T: Record>(&self, unique_key: &str) -> Option<Key> {
        let holds = |(key, record): &(&Key, &Unreadable)| {
            key.kind == T::KIND && record.unique_keys.iter().any(|held| held == unique_key)
        };
        self.unreadable.iter().find(holds).map(|(key, _)| *key)
    }

    /// The refusal for a UUID or a name, if it is an unreadable record's.
    pub fn unreadable_as<T: Record>(&self, ident: &str) -> Option<Refusal> {
        let by_uuid = ident.parse().ok().map(|uuid| Key { kind: T::KIND, uuid });
        let key = by_uuid.filter(|key| self.is_unreadable(*key));
        key.or_else(|| self.unreadable_holder_of::<T>(&format!("name/{ident}")))
            .map(Key::refusal_as_unreadable)
    }

    /// The refusal for a UUID or a name that no readable record has.
    pub fn missing<T: Record>(&self, ident: &str) -> Refusal {
        self.unreadable_as::<T>(ident).unwrap_or_else(|| Refusal::not_found(T::KIND.noun(), ident))
    }
}
