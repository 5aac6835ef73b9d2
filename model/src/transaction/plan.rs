//! Turns a draft into guards and writes, with the events and unique keys that follow from them.

use std::any::Any;

use ironlease_types::names::quoted;
use ironlease_types::{Id, Refusal, RefusalKind};
use serde_json::json;

use super::particulars::{both_as, note_changes, note_reasons, note_rebuild};
use super::{Draft, Origin, audience, require_within};
use crate::cache::{Fleet, as_node, unique_keys};
use crate::records::{Context, Event, Key, Record, Revision, encode, format};

/// A finished draft, in the store's terms.
#[derive(Debug, Default)]
pub struct Plan {
    /// Each key must still have this revision.
    pub guards: Vec<(String, Revision)>,
    /// `None` deletes.
    pub writes: Vec<(String, Option<Vec<u8>>)>,
    /// A key that only this plan writes, which shows afterwards whether it landed.
    pub receipt: Option<String>,
    /// The newest format among its values.
    format: u32,
}

impl Plan {
    fn put(&mut self, key: String, value: Option<(Vec<u8>, u32)>) {
        let (bytes, format) = value.unzip();
        self.format = self.format.max(format.unwrap_or(0));
        self.writes.push((key, bytes));
    }
}

impl Draft<'_> {
    pub fn finish(mut self) -> Result<Plan, Refusal> {
        let mut plan = Plan::default();
        if let Some(key) = self.fleet.unreadable().find(|key| self.read.contains_key(key)) {
            return Err(key.refusal_as_unreadable());
        }
        if self.origin.project.is_some() {
            require_within(&self)?;
        }
        for written in self.written.clone().values() {
            written.add_to(&mut plan, &mut self)?;
        }
        let audience = |(what, subject, data): &(String, _, _)| audience(&self, what, *subject, data);
        let mut audiences = self.events.iter().map(audience).collect::<Vec<_>>().into_iter();
        let event_ids: Vec<_> = (0..self.events.len()).map(|_| self.new_id()).collect();
        let context = Context::default().written_by(self.origin, self.trace.clone(), true);
        for (key, value) in self.bulk {
            plan.put(key, value.map(|value| encode(&value, format::first(), &context)));
        }
        plan.guards.extend(self.read.iter().map(|(key, revision)| (key.to_string(), *revision)));
        for ((event_type, subject, data), id) in self.events.into_iter().zip(event_ids) {
            let mut event = Event::new(id, event_type, self.now, subject, data);
            event.by.clone_from(&self.origin.user);
            event.projects = audiences.next().unwrap_or_default();
            let key = event.key();
            plan.receipt.get_or_insert_with(|| key.clone());
            plan.put(key, Some(encode(&event, format::first(), &context)));
        }
        require_readable(self.fleet, plan.format)?;
        Ok(plan)
    }
}

impl Context {
    fn written_by(mut self, origin: &Origin, trace: Option<Box<str>>, creates: bool) -> Self {
        if creates {
            self.project.clone_from(&origin.project);
        }
        self.trace = trace;
        self
    }
}

pub(super) struct Write<T> {
    pub id: Id<T>,
    pub new: Option<T>,
    pub announce: bool,
}

pub(super) trait Written: Any {
    fn move_unique_keys(&self, plan: &mut Plan, fleet: &Fleet) -> Result<(), Refusal>;
    fn add_to(&self, plan: &mut Plan, draft: &mut Draft) -> Result<(), Refusal>;
    fn bytes(&self) -> usize;
}

impl<T: Record> Written for Write<T> {
    fn bytes(&self) -> usize {
        serde_json::to_vec(&self.new).map_or(0, |json| json.len())
    }

    fn add_to(&self, plan: &mut Plan, draft: &mut Draft) -> Result<(), Refusal> {
        let stored = draft.fleet.table().stored(self.id);
        let (old, new) = (stored.map(|stored| &*stored.record), self.new.as_ref());
        let mut context = stored.map(|stored| stored.context.clone()).unwrap_or_default();
        if old.is_none() {
            context.project = draft.project().map(Into::into);
        }
        let trace = if keeps_its_trace(old, new) { &context.trace } else { &draft.trace }.clone();
        let context = context.written_by(draft.origin, trace, false);
        plan.put(Key::of(self.id).to_string(), new.map(|record| encode(record, record.format(), &context)));
        self.move_unique_keys(plan, draft.fleet)?;

        let announcement = match (old.and_then(T::summary), new.and_then(T::summary)) {
            (None, Some(summary)) => Some(("created", json!(summary))),
            (Some(summary), None) => Some(("deleted", json!(summary))),
            (Some(before), Some(summary)) if self.announce || before != summary => {
                let mut data = json!(summary);
                note_changes(&mut data, &json!(before));
                if let Some((before, node)) = both_as(old, new) {
                    note_reasons(&mut data, draft, before, node);
                } else if let Some((before, instance)) = both_as(old, new) {
                    note_rebuild(&mut data, draft, before, instance);
                }
                Some(("updated", data))
            }
            _ => None,
        };
        if let Some((what, data)) = announcement {
            draft.events.push((format!("{}.{what}", T::KIND.word()), self.id.uuid(), data));
        }
        Ok(())
    }

    /// The replica gives the clear refusal; the keys stop two conductors that race.
    fn move_unique_keys(&self, plan: &mut Plan, fleet: &Fleet) -> Result<(), Refusal> {
        let old = fleet.get(self.id);
        let [before, after] =
            [old, self.new.as_ref()].map(|record| record.map(unique_keys).unwrap_or_default());
        let store_key = |key: &str| format!("{}{key}", T::KIND.unique_prefix());
        for key in before.iter().filter(|key| !after.contains(key)) {
            plan.writes.push((store_key(key), None));
        }
        for key in after.iter().filter(|key| !before.contains(key)) {
            if let Some(holder) = fleet.table::<T>().holder_of(key) {
                let (field, value) = key.split_once('/').unwrap_or_default();
                return Err(Refusal::conflict(format!(
                    "{} with {field} {} already exists: {holder}. Choose another, or free that one first.",
                    T::KIND.noun(),
                    quoted(value)
                )));
            }
            if let Some(holder) = fleet.unreadable_holder_of::<T>(key) {
                return Err(holder.refusal_as_unreadable());
            }
            plan.guards.push((store_key(key), 0));
            plan.writes.push((store_key(key), Some(self.id.to_string().into_bytes())));
        }
        Ok(())
    }
}

pub(crate) fn require_readable(fleet: &Fleet, format: u32) -> Result<(), Refusal> {
    let Some(member) = fleet.live_members().find(|member| member.format < format) else { return Ok(()) };
    let message = format!(
        "This needs the stored format {format}, and the conductor {} reads only format {}. Upgrade or stop it.",
        member.name, member.format
    );
    Err(Refusal::new(RefusalKind::Unavailable, message))
}

/// An operation stays in the trace that started it, whatever else writes to its node meanwhile.
pub(crate) fn keeps_its_trace<T: Record>(old: Option<&T>, new: Option<&T>) -> bool {
    let operation = |record: &T| Some(as_node(record)?.work.as_ref()?.id);
    old.and_then(operation).is_some_and(|running| new.and_then(operation) == Some(running))
}
