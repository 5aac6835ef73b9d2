//! How far each webhook has been served, and what could not be delivered.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::event::{Cursor, Event};
use crate::upkeep::Identity;
use crate::{Draft, Id, Record, Refusal, Tag, Timestamp, Unknown};

/// A webhook's place in the event log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outbox {
    pub id: Id<Outbox>,
    /// With its secrets masked.
    pub url: String,
    pub events: Vec<String>,
    /// Everything up to here has been delivered, passed over or made a dead letter.
    pub cursor: Cursor,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for Outbox {
    fn id(&self) -> Id<Self> {
        self.id
    }
}

impl Outbox {
    /// The secret is no part of it, so that changing the secret loses no event.
    pub fn id_for(shown_url: &str) -> Id<Self> {
        Id::derived(&[shown_url.as_bytes()])
    }

    /// A new webhook starts at the present.
    pub fn ensure(draft: &mut Draft, shown_url: &str, events: &[String]) {
        let id = Self::id_for(shown_url);
        match draft.get(id) {
            Some(outbox) if outbox.events == events => {}
            Some(outbox) => draft.put(Self { events: events.to_vec(), ..outbox }),
            None => {
                let cursor = Cursor::after(Identity::ensure(draft).epoch, draft.fleet.revision);
                draft.put(Self {
                    id,
                    url: shown_url.into(),
                    events: events.to_vec(),
                    cursor,
                    unknown: Unknown::new(),
                });
            }
        }
    }

    /// Moves the cursor on from `from`. Returns false, and does nothing, if it no longer stands there.
    pub fn advance(draft: &mut Draft, id: Id<Self>, from: Cursor, to: Cursor) -> bool {
        let Some(outbox) = draft.get(id).filter(|outbox| outbox.cursor == from) else { return false };
        draft.put(Self { cursor: to, ..outbox });
        true
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadLetter {
    pub id: Id<DeadLetter>,
    pub outbox: Id<Outbox>,
    /// `None` stands for events that left the log before they could be delivered.
    pub event: Option<Event>,
    pub error: String,
    pub at: Timestamp,
    /// An operator has asked for another delivery.
    pub requeued: bool,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for DeadLetter {
    fn id(&self) -> Id<Self> {
        self.id
    }

    fn tags(&self) -> Vec<Tag> {
        self.requeued.then_some(Tag::Requeued(self.outbox)).into_iter().collect()
    }

    fn summary(&self) -> Option<Value> {
        Some(json!({"uuid": self.id, "webhook": self.outbox, "error": self.error, "requeued": self.requeued}))
    }
}

impl DeadLetter {
    pub fn file(draft: &mut Draft, outbox: Id<Outbox>, event: Option<Event>, error: String) {
        let id = draft.new_id();
        draft.put(Self { id, outbox, event, error, at: draft.now, requeued: false, unknown: Unknown::new() });
    }

    pub fn requeue(draft: &mut Draft, ident: &str) -> Result<Id<Self>, Refusal> {
        let letter = draft.require::<Self>(ident)?;
        if letter.event.is_none() {
            return Err(Refusal::conflict(
                "This dead letter stands for events that are gone. Read the current state, then delete it.",
            ));
        }
        Ok(draft.put_announced(Self { requeued: true, ..letter }).id)
    }

    /// Records how a requeued letter's delivery went.
    pub fn settle(draft: &mut Draft, id: Id<Self>, delivery: Result<(), String>) {
        match (draft.get(id), delivery) {
            (Some(_), Ok(())) => draft.delete(id),
            (Some(letter), Err(error)) => draft.put(Self { error, at: draft.now, requeued: false, ..letter }),
            (None, _) => {}
        }
    }
}
