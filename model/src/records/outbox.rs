//! How far each webhook has been served, and what could not be delivered.

use ironlease_types::{Id, Timestamp, Unknown};
use serde::{Deserialize, Serialize};

use super::{Cursor, Event, Record, Summary, Tag};

/// A webhook's place in the event log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outbox {
    pub id: Id<Outbox>,
    /// As `shown_url` gives it. Format 1 kept the path here.
    pub(crate) url: String,
    pub events: Vec<String>,
    /// Everything up to here has been delivered, passed over or made a dead letter.
    pub cursor: Cursor,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Outbox {}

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
    pub(crate) unknown: Unknown,
}

impl Record for DeadLetter {
    fn tags(&self) -> Vec<Tag> {
        self.requeued.then_some(Tag::Requeued(self.outbox)).into_iter().collect()
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::DeadLetter {
            uuid: self.id.uuid(),
            webhook: self.outbox,
            error: &self.error,
            requeued: self.requeued,
        })
    }
}
