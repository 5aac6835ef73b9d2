//! Stacks: a template's resources, kept as the template says, with snapshots that own their images.
//!
//! Every operation is a *run*. The stack's actor writes each resource's goal into that resource's
//! record, the resources build side by side as their dependencies allow, and then whatever the run
//! left over is deleted. Deletion walks these records and never the template, so nothing that an
//! earlier template made can be forgotten.

mod attributes;
mod build;
mod clean;
mod hidden;
mod inventory;
mod preflight;
mod preview;
mod requests;
mod resource;
mod run;
mod server;
mod snapshot;
mod template;

use ironlease_types::{Id, Refusal};

pub use self::attributes::Attributes;
pub use self::preflight::preflight;
pub use self::preview::{Fate, preview};
pub use self::requests::{cancel, create, delete, restore, take_snapshot, update};
pub(crate) use self::server::{superseded_slot, supersedes};
use crate::cache::Fleet;
use crate::records::{Key, Occurrence, Resource, Snapshot, Stack, StackTag, Status, StatusChange};
use crate::transaction::Draft;

impl Stack {
    /// By UUID or by name.
    pub fn find<'a>(fleet: &'a Fleet, project: &str, ident: &str) -> Result<&'a Self, Refusal> {
        let table = fleet.table::<Self>();
        let found = table
            .with("name", &format!("{project}/{ident}"))
            .or_else(|| table.get(Id::new(ident.parse().ok()?)));
        found.filter(|stack| stack.project == project).ok_or_else(|| {
            let unreadable = fleet.unreadable_holder_of::<Self>(&format!("name/{project}/{ident}"));
            unreadable.map_or_else(|| fleet.missing::<Self>(ident), Key::refusal_as_unreadable)
        })
    }

    pub fn resources<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Resource> + use<'a> {
        fleet.listed(&self.tag(StackTag::Resource))
    }

    pub fn snapshots<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Snapshot> + use<'a> {
        fleet.listed(&self.tag(StackTag::Snapshot))
    }

    fn set_status(&mut self, draft: &mut Draft, status: Status) {
        self.status = status;
        self.announce_own(draft, &self.status);
    }

    fn announce_own(&self, draft: &mut Draft, status: &Status) {
        self.announce(draft, None, &self.id.to_string(), status);
    }

    /// One event, of the stack itself or of one of its resources.
    fn announce(&self, draft: &mut Draft, resource: Option<&Resource>, physical_id: &str, status: &Status) {
        let change = StatusChange {
            stack_name: &self.name,
            project: &self.project,
            resource: resource.map(|resource| resource.path.as_str()),
            resource_type: resource.map_or("OS::Heat::Stack", |resource| &resource.type_name),
            physical_resource_id: physical_id,
            status: status.to_string(),
            reason: &status.reason,
            hint: status.hint.as_deref(),
        };
        let occurrence =
            if resource.is_some() { Occurrence::ResourceStatus } else { Occurrence::StackStatus };
        draft.emit(self.id, &occurrence(change));
    }
}
