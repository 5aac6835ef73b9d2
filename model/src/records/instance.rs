//! An instance: an image running on whichever node can take it.

use ironlease_types::{CheckedImage, Hint, Id, Sealed, Timestamp, Unknown, is_default};
use serde::{Deserialize, Serialize};

use super::{
    Group, Image, Kind, Location, Needs, Node, Record, SavedDisk, Slot, Stack, Subject, Summary, Tag, Trial,
    Vif,
};
use crate::records::Declared;
pub use ironlease_types::fleet::InstanceState;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Instance {
    pub id: Id<Instance>,
    pub name: String,
    pub state: InstanceState,
    pub needs: Needs,
    pub max_attempts: usize,
    pub payload: Payload,
    /// Takes the place of `payload` once its image has passed its check, so a bad one costs no tenant.
    pub(crate) rebuild: Option<Box<Payload>>,
    pub checked: Option<CheckedImage>,
    /// What the machine is told that it is called, if that is not `name`.
    pub hostname: Option<String>,
    /// As `instance_info.boot_check`. Without it the conductor's own setting holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_check: Option<String>,
    pub(crate) interfaces: Vec<Id<Vif>>,
    /// Those that its machine has, while a rebuild that changes them has yet to pass its check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) former_interfaces: Option<Vec<Id<Vif>>>,
    /// The stack that will delete it.
    pub stack: Option<Id<Stack>>,
    /// The group that it is a member of, and goes with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Id<Group>>,
    /// Its rebuild is to be on another node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_moving: bool,
    /// It leaves its node untouched until every member of its group has one, or until the machine that it has left is off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_reserving: bool,
    pub node: Option<Id<Node>>,
    pub slot: Option<Slot>,
    /// Oldest first. One that is under way or has succeeded has no hint.
    pub attempts: Vec<Attempt>,
    /// Why it is in error, or why its last rebuild did not start.
    pub hint: Option<Hint>,
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Instance {
    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        let placed = self.slot.as_ref().zip(self.needs.spread.as_ref());
        placed.map(|(slot, spread)| (Slot::FIELD, slot.unique_value(spread))).into_iter().collect()
    }

    fn tags(&self) -> Vec<Tag> {
        let runs = self
            .disks()
            .filter(|_| self.state != InstanceState::Error || self.is_down())
            .map(|disk| Tag::Runs(disk.image));
        let of_group = self.group.into_iter().flat_map(|group| {
            let reserving = (self.is_reserving && self.node.is_some()).then_some(Tag::Reserving(group));
            [Tag::MemberOf(group), Tag::MemberIn(group, self.state)].into_iter().chain(reserving)
        });
        runs.chain(of_group).chain(self.is_busy().then_some(Tag::Pending(Kind::Instance))).collect()
    }

    fn concerns(&self) -> Vec<Subject> {
        let suspects = self.attempts.iter().filter(|attempt| attempt.trial.is_some());
        let uploads = self.disks().map(|disk| Subject::Upload(disk.upload));
        uploads
            .chain(self.group.map(Subject::Group))
            .chain(suspects.map(|attempt| Subject::Node(attempt.node)))
            .collect()
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::Instance {
            uuid: self.id.uuid(),
            name: &self.name,
            state: self.state,
            node: self.node,
            hint: self.hint.as_ref(),
        })
    }

    /// In format 1 an instance that is in error has no node, and so no disk to keep.
    fn format(&self) -> u32 {
        let keeps_disk = self.node.is_some() && (self.state == InstanceState::Error || self.is_down());
        let is_new = self.group.is_some() || self.is_moving || self.is_reserving || self.needs.zone.is_some();
        match (is_new, keeps_disk) {
            (true, _) => 6,
            (false, true) => 2,
            (false, false) => 1,
        }
    }

    fn touch(&mut self, now: Timestamp) {
        self.updated_at = Some(now);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attempt {
    pub node: Id<Node>,
    pub node_name: Option<String>,
    pub started_at: Timestamp,
    pub hint: Option<Hint>,
    /// Set if the failure could have been either side's.
    pub(crate) trial: Option<Id<Trial>>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Instance {
    pub fn is_busy(&self) -> bool {
        matches!(self.state, InstanceState::Building | InstanceState::Deleting)
    }

    pub(crate) fn awaits_rebuild(&self) -> bool {
        self.rebuild.is_some()
    }

    pub(crate) fn catalogue_entry_to_deploy(&self) -> Option<Id<Image>> {
        self.rebuild.as_deref().unwrap_or(&self.payload).catalogue_entry
    }

    /// The snapshots' images that it keeps alive.
    fn disks(&self) -> impl Iterator<Item = &SavedDisk> {
        [&self.payload].into_iter().chain(self.rebuild.as_deref()).filter_map(|payload| payload.disk.as_ref())
    }

    /// Also while it is being started again or its rebuild is being checked, when it keeps its hint.
    pub(crate) fn is_down(&self) -> bool {
        matches!(self.state, InstanceState::Error | InstanceState::Building)
            && self.node.is_some()
            && self.hint.is_some()
    }

    /// Whether its node's deploy is its own, which it judges itself.
    pub(crate) fn is_deploying(&self) -> bool {
        self.state == InstanceState::Building && self.rebuild.is_none() && !self.is_down()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Payload {
    /// Copied from the catalogue, so that deleting the entry harms no instance.
    pub image: Location,
    pub catalogue_entry: Option<Id<Image>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) declared: Declared,
    /// Written to the disk before the machine starts. This keeps a snapshot's image alive.
    pub disk: Option<SavedDisk>,
    /// `user_data`, and a `meta_data` object, as JSON. `None` if the request had neither.
    pub(crate) guest_data: Option<Sealed>,
    /// The image's name or URL comes from a template's hidden parameter.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) image_is_hidden: bool,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}
