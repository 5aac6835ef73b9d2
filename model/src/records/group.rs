//! A group: so many instances of one request, all or none.

use ironlease_types::{Hint, Id, Timestamp, Unknown};
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Instance, InstanceState, Kind, Network, Record, Subject, Summary, Tag};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub id: Id<Group>,
    pub name: String,
    pub state: InstanceState,
    /// How far it has got while it is building.
    pub step: GroupStep,
    pub count: usize,
    /// What each member starts as.
    pub template: Box<Instance>,
    /// Each member gets an interface on each.
    pub(crate) networks: Vec<Id<Network>>,
    /// Why it is being undone, or is in error.
    pub hint: Option<Hint>,
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GroupStep {
    CheckImage,
    ClaimNodes,
    Deploy,
    Undo,
}

impl Group {
    pub fn is_busy(&self) -> bool {
        matches!(self.state, InstanceState::Building | InstanceState::Deleting)
    }

    pub(crate) fn is_at(&self, step: GroupStep) -> bool {
        self.state == InstanceState::Building && self.step == step
    }

    /// Whether its members are to go.
    pub(crate) fn is_emptying(&self) -> bool {
        self.state == InstanceState::Deleting || self.is_at(GroupStep::Undo)
    }
}

impl Record for Group {
    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn tags(&self) -> Vec<Tag> {
        let runs = self.template.payload.disk.iter().map(|disk| Tag::Runs(disk.image));
        runs.chain([Tag::Pending(Kind::Group)]).filter(|_| self.is_busy()).collect()
    }

    fn concerns(&self) -> Vec<Subject> {
        self.template.payload.disk.iter().map(|disk| Subject::Upload(disk.upload)).collect()
    }

    fn summary(&self) -> Option<Summary<'_>> {
        let Self { name, state, count, hint, .. } = self;
        Some(Summary::Group { uuid: self.id.uuid(), name, state: *state, count: *count, hint: hint.as_ref() })
    }

    fn format(&self) -> u32 {
        6
    }

    fn touch(&mut self, now: Timestamp) {
        self.updated_at = Some(now);
    }
}
