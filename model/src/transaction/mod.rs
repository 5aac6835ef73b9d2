//! A transaction in the making.

mod particulars;
mod plan;
mod project;

use std::any::Any;
use std::collections::BTreeMap;
use std::rc::Rc;

use ironlease_types::{Hint, Id, Policy, Refusal, Sealed, Timestamp};
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::Value;
use uuid::Uuid;

pub use self::plan::*;
pub(crate) use self::project::*;
use crate::cache::Fleet;
use crate::records::{Key, Occurrence, Record, Revision};

/// Far more than one commit has room to use.
const MOST_IDS: u32 = 1 << 20;

/// A transaction takes 1 MiB, and a node alone can fill over half of that.
const BYTES_AT_ONCE: usize = 128 * 1024;

/// Who asked for a change.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub project: Option<Box<str>>,
    /// The name that the caller logged in with.
    pub user: Option<Box<str>>,
    /// A W3C `traceparent`.
    pub trace: Option<Box<str>>,
}

/// Collects a decision's reads and writes. Whatever is read with [`get`](Self::get) or written must
/// be unchanged at the commit; what is read straight from `fleet` need not be.
pub struct Draft<'a> {
    pub fleet: &'a Fleet,
    pub policy: &'a Policy,
    pub now: Timestamp,
    pub origin: &'a Origin,
    /// The `traceparent` that what it writes will carry. At first it is the origin's.
    pub trace: Option<Box<str>>,
    /// The project of the stack or the group that an actor is building.
    pub(crate) acting_for: Option<&'a str>,
    random: StdRng,
    /// The first 32 bits of the latest new id.
    last_id_prefix: Option<u32>,
    keeps_times: bool,
    read: BTreeMap<Key, Revision>,
    written: BTreeMap<Key, Rc<dyn Written>>,
    bulk: Vec<(String, Option<Sealed>)>,
    events: Vec<(String, Uuid, Value)>,
    hints: Vec<Hint>,
}

impl<'a> Draft<'a> {
    pub fn new(
        fleet: &'a Fleet,
        policy: &'a Policy,
        now: Timestamp,
        origin: &'a Origin,
        random: StdRng,
    ) -> Self {
        Self {
            fleet,
            policy,
            now,
            origin,
            acting_for: None,
            random,
            last_id_prefix: None,
            trace: origin.trace.clone(),
            keeps_times: false,
            read: BTreeMap::new(),
            written: BTreeMap::new(),
            bulk: Vec::new(),
            events: Vec::new(),
            hints: Vec::new(),
        }
    }

    /// The project that this decision is confined to.
    pub(crate) fn project(&self) -> Option<&'a str> {
        self.origin.project.as_deref().or(self.acting_for)
    }

    pub(crate) fn written_keys(&self) -> impl Iterator<Item = Key> {
        self.written.keys().copied()
    }

    /// The record as this draft would leave it.
    pub fn peek<T: Record>(&self, id: Id<T>) -> Option<&T> {
        match self.written.get(&Key::of(id)) {
            Some(written) => (&**written as &dyn Any).downcast_ref::<Write<T>>()?.new.as_ref(),
            None => self.fleet.get(id),
        }
    }

    /// The records of one kind that this draft writes.
    pub(crate) fn written<T: Record>(&self) -> impl Iterator<Item = &T> {
        self.written_keys().filter(|key| key.kind == T::KIND).filter_map(|key| self.peek(Id::new(key.uuid)))
    }

    pub fn has_written(&self) -> bool {
        !self.written.is_empty()
    }

    /// Whether a decision that rewrites any number of records may take on one more in this commit.
    pub(crate) fn has_room(&self) -> bool {
        self.written.values().map(|written| written.bytes()).sum::<usize>() < BYTES_AT_ONCE
    }

    /// The commit will hold only if this record, or its absence, is unchanged.
    pub fn depend_on<T: Record>(&mut self, id: Id<T>) {
        self.read.insert(Key::of(id), self.fleet.table().revision(id));
    }

    pub fn get<T: Record>(&mut self, id: Id<T>) -> Option<T> {
        self.depend_on(id);
        self.peek(id).cloned()
    }

    /// By UUID or by name.
    pub fn require<T: Record>(&mut self, ident: &str) -> Result<T, Refusal> {
        let id = self.fleet.require::<T>(ident)?.id();
        self.get(id).ok_or_else(|| Refusal::not_found(T::KIND.noun(), ident))
    }

    /// Refuses to replace a record.
    pub fn create<T: Record>(&mut self, record: T) -> Result<T, Refusal> {
        if self.peek(record.id()).is_some() {
            return Err(Refusal::conflict(format!(
                "{} with UUID {} already exists. Choose another, or leave it out.",
                T::KIND.noun(),
                record.id()
            )));
        }
        Ok(self.put_announced(record))
    }

    /// Announced only if the record's summary changes.
    pub fn put<T: Record>(&mut self, record: T) {
        self.write(record.id(), Some(record), false);
    }

    /// For a user's request, which always leaves an event. Returns the record as it will be stored.
    pub fn put_announced<T: Record>(&mut self, record: T) -> T {
        let id = record.id();
        self.write(id, Some(record.clone()), true);
        self.peek(id).cloned().unwrap_or(record)
    }

    /// For an import, whose records keep the times that they came with.
    pub(crate) fn keep_times(&mut self) {
        self.keeps_times = true;
    }

    pub fn delete<T: Record>(&mut self, id: Id<T>) {
        self.write(id, None, true);
    }

    fn write<T: Record>(&mut self, id: Id<T>, mut new: Option<T>, announce: bool) {
        self.depend_on(id);
        if let Some(record) = new.as_mut().filter(|_| !self.keeps_times && self.fleet.get(id).is_some()) {
            record.touch(self.now);
        }
        self.written.insert(Key::of(id), Rc::new(Write { id, new, announce }));
    }

    /// For what stays out of the replica. `None` deletes. Nothing guards it, so its owner's record must
    /// be written too.
    pub(crate) fn put_bulk(&mut self, key: String, value: Option<Sealed>) {
        self.bulk.push((key, value));
    }

    /// Keeps what `decide` writes only if all of it can be committed. An actor has nobody to refuse,
    /// so it records the refusal in this same draft.
    pub(crate) fn all_or_nothing<T>(
        &mut self,
        decide: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let (written, events, hints) = (self.written.clone(), self.events.len(), self.hints.len());
        let decided = decide(self).and_then(|value| {
            require_within(self)?;
            self.written
                .values()
                .try_for_each(|written| written.move_unique_keys(&mut Plan::default(), self.fleet))?;
            Ok(value)
        });
        if decided.is_err() {
            self.written = written;
            self.events.truncate(events);
            self.hints.truncate(hints);
        }
        decided
    }

    /// Whether what `decide` writes could be committed. Nothing of it is kept.
    pub(crate) fn rehearse<T>(
        &mut self,
        decide: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let (written, events) = (self.written.clone(), self.events.len());
        let decided = self.all_or_nothing(decide);
        self.written = written;
        self.events.truncate(events);
        decided
    }

    /// For a dry run: nothing that has been decided is committed.
    pub fn discard(&mut self) {
        (self.written, self.bulk, self.events, self.hints) = Default::default();
    }

    /// Fit for passwords.
    pub(crate) fn random(&mut self) -> &mut StdRng {
        &mut self.random
    }

    pub(crate) fn emit<T>(&mut self, subject: Id<T>, occurrence: &Occurrence) {
        self.events.push((
            <&str>::from(occurrence).to_owned(),
            subject.uuid(),
            serde_json::json!(occurrence),
        ));
    }

    pub(crate) fn publish(&mut self, hint: &Hint) {
        let subject = hint.node.or(hint.instance).unwrap_or(Uuid::nil());
        self.emit(Id::<()>::new(subject), &Occurrence::HintPublished(hint));
        self.hints.push(hint.clone());
    }

    /// Those published so far.
    pub fn hints(&self) -> &[Hint] {
        &self.hints
    }

    /// Random, but each is greater than the one before: what one commit creates is listed by its ids.
    pub fn new_id<T>(&mut self) -> Id<T> {
        let drawn = Id::<T>::random(&mut self.random).uuid();
        let (prefix, second, third, rest) = drawn.as_fields();
        let prefix = self.last_id_prefix.map_or(prefix % (u32::MAX - MOST_IDS), |last| last.wrapping_add(1));
        self.last_id_prefix = Some(prefix);
        Id::new(Uuid::from_fields(prefix, second, third, rest))
    }

    /// For a token. It has the 32 characters that ironic-python-agent demands, and more.
    pub(crate) fn new_secret(&mut self) -> Sealed {
        Sealed::new(&hex::encode(self.random.random::<[u8; 20]>()))
    }

    /// Uniform in `0..count`.
    pub(crate) fn choose(&mut self, count: usize) -> Option<usize> {
        (count > 0).then(|| self.random.random_range(0..count))
    }
}
