//! One resource of a stack: its goal, and everything that has been made for it and not yet deleted.

use ironlease_hot::{Definition, Kind as ResourceKind, Properties};
use ironlease_types::{Id, Sealed, Timestamp, Unknown};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::records::{Kind, Record, Rollout, Stack, StackTag, Status, Subject, Tag};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resource {
    pub stack: Id<Stack>,
    /// `web`, or `group/0/server` inside groups and nested templates.
    pub path: String,
    pub type_name: String,
    /// `None` once the template no longer has it. Sealed, since it can hold hidden parameters.
    pub(crate) definition: Option<Sealed>,
    pub depends_on: Vec<Id<Resource>>,
    /// A server waits at each of these in its run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) gates: Vec<Gate>,
    /// The length of its longest chain of dependencies.
    pub(crate) depth: u16,
    /// The stack's run that `progress` is about.
    pub(crate) run: u64,
    pub(crate) progress: Progress,
    pub status: Status,
    pub current: Option<Physical>,
    /// A server that is being built or rebuilt.
    pub(crate) pending: Option<Physical>,
    /// Deleted when a run has built all that it should. Until then a rollback can take one back.
    pub(crate) leftovers: Vec<Physical>,
    pub updated_at: Option<Timestamp>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

/// It is open during the turn of the group's member that the server is, or is part of.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Gate {
    pub rollout: Id<Rollout>,
    pub member: Id<Resource>,
}

impl Record for Resource {
    fn tags(&self) -> Vec<Tag> {
        let standing: &[_] = match self.progress {
            Progress::Waiting => &[StackTag::Resource, StackTag::Unsettled],
            Progress::Working => &[StackTag::Resource, StackTag::Unsettled, StackTag::Working],
            Progress::Done => &[StackTag::Resource],
            Progress::Failed => &[StackTag::Resource, StackTag::Failed],
        };
        let ranks = self.leftovers.iter().map(|leftover| StackTag::Leftover(leftover.rank));
        let mut tags: Vec<_> =
            standing.iter().copied().chain(ranks).map(|tag| Tag::Stack(self.stack, tag)).collect();
        if self.progress == Progress::Waiting {
            tags.extend(self.depends_on.iter().map(|dependency| Tag::Follows(dependency.uuid())));
            tags.extend(
                self.gates.iter().flat_map(|it| [it.rollout.uuid(), it.member.uuid()]).map(Tag::Follows),
            );
        }
        if matches!(self.progress, Progress::Waiting | Progress::Working) || !self.leftovers.is_empty() {
            tags.push(Tag::Pending(Kind::Resource));
            tags.extend(self.physicals().map(|physical| Tag::Follows(physical.id)));
        }
        tags
    }

    fn concerns(&self) -> Vec<Subject> {
        vec![Subject::Stack(self.stack)]
    }

    fn format(&self) -> u32 {
        let is_server_group = self.physicals().any(|physical| physical.kind == ResourceKind::ServerGroup);
        if is_server_group || !self.gates.is_empty() { 6 } else { 1 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Progress {
    #[default]
    Waiting,
    Working,
    Done,
    Failed,
}

/// Something that was made for a resource, or that it points to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Physical {
    pub kind: ResourceKind,
    pub id: Uuid,
    /// What it was made from. `None` if it is external, or is a leftover that cannot be taken back.
    pub(crate) properties: Option<Sealed>,
    /// Of the kinds that have no record of their own.
    pub(crate) attributes: Option<Sealed>,
    /// It has an `external_id`, so it is never changed, saved or deleted.
    pub is_external: bool,
    pub(crate) is_retained: bool,
    /// The run that last built it.
    pub(crate) run: u64,
    /// Leftovers are deleted from the highest rank down.
    pub(crate) rank: u32,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Physical {
    pub(crate) fn properties(&self) -> Option<Properties> {
        self.properties.as_ref()?.open()
    }

    pub(crate) fn local_attributes(&self) -> Option<Map<String, Value>> {
        self.attributes.as_ref()?.open()
    }
}

impl Resource {
    pub fn id_for(stack: Id<Stack>, path: &str) -> Id<Self> {
        Id::derived(&[stack.uuid().as_bytes(), path.as_bytes()])
    }

    pub fn definition(&self) -> Option<Definition> {
        self.definition.as_ref()?.open()
    }

    /// The one that users mean by it. While a replacement is built, that is still the old one.
    pub fn shown_physical(&self) -> Option<&Physical> {
        self.physicals().next()
    }

    pub(crate) fn physicals(&self) -> impl Iterator<Item = &Physical> {
        self.current.iter().chain(&self.pending).chain(self.leftovers.iter().rev())
    }
}
