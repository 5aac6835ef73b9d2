//! Snapshots. One owns its images through parts that are written before any byte is, so it needs
//! neither the stack's resources nor its template to restore them or to delete them.

use ironlease_types::{Id, Sealed, Timestamp, Unknown};
use serde::{Deserialize, Serialize};

use crate::records::{
    FixedAddress, Image, Kind, Record, Resource, Stack, StackAction, StackTag, Status, Subject, Summary, Tag,
    Template,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub id: Id<Snapshot>,
    pub stack: Id<Stack>,
    pub name: Option<String>,
    pub template: Id<Template>,
    pub status: Status,
    pub created_at: Timestamp,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Snapshot {
    fn tags(&self) -> Vec<Tag> {
        let is_pending = self.is_deleting().then_some(Tag::Pending(Kind::Snapshot));
        is_pending.into_iter().chain([Tag::Stack(self.stack, StackTag::Snapshot)]).collect()
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::Snapshot {
            uuid: self.id.uuid(),
            name: self.name.as_deref(),
            stack: self.stack,
            status: self.status.to_string(),
        })
    }

    fn concerns(&self) -> Vec<Subject> {
        vec![Subject::Stack(self.stack)]
    }
}

/// What a snapshot has of one resource.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub snapshot: Id<Snapshot>,
    pub(crate) resource: Id<Resource>,
    pub path: String,
    pub(crate) saved: Saved,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Part {
    fn tags(&self) -> Vec<Tag> {
        vec![Tag::PartOf(self.snapshot)]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Saved {
    Image(Id<Image>),
    /// A restored disk may have these written into it, so a restored port prefers them.
    Addresses(Vec<FixedAddress>),
    /// Likewise a random string.
    Attributes(Sealed),
}

impl Snapshot {
    pub(crate) fn is_deleting(&self) -> bool {
        self.status.action == StackAction::Delete
    }
}

impl Part {
    pub(crate) fn id_for(snapshot: Id<Snapshot>, resource: Id<Resource>) -> Id<Self> {
        Id::derived(&[snapshot.uuid().as_bytes(), resource.uuid().as_bytes()])
    }
}
