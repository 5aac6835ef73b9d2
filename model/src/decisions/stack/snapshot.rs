//! Takes snapshots, and deletes them.

use std::convert::Infallible;

use ironlease_hot::Kind as ResourceKind;
use ironlease_types::{Evidence, Id, Refusal, RefusalKind, State, Timestamp, Unknown};

use super::build::ResourceBuild;
use crate::cache::Fleet;
use crate::decisions::node::start_capture;
use crate::decisions::reconcile::{Ended, Next, Reconciled};
use crate::records::{
    Image, Instance, InstanceState, Node, Part, Progress, Purpose, Record, Resource, Saved, Snapshot, Stack,
    StackAction, Stage, Status, Subject, Tag, Template, Upload, UploadState, Vif,
};
use crate::transaction::Draft;

const PARTS_AT_ONCE: usize = 24;

impl Part {
    /// `None` also if its capture failed.
    pub fn image<'a>(&self, fleet: &'a Fleet) -> Option<&'a Image> {
        if let Saved::Image(image) = self.saved { fleet.get(image) } else { None }
    }

    fn upload<'a>(&self, fleet: &'a Fleet) -> Option<&'a Upload> {
        fleet.get(self.image(fleet)?.disk.as_ref()?.upload)
    }
}

impl Snapshot {
    /// By UUID or by name.
    pub fn find<'a>(fleet: &'a Fleet, stack: &Stack, ident: &str) -> Result<&'a Self, Refusal> {
        let is_meant =
            |snapshot: &&Self| snapshot.id.to_string() == ident || snapshot.name.as_deref() == Some(ident);
        match stack.snapshots(fleet).filter(is_meant).collect::<Vec<_>>()[..] {
            [snapshot] => Ok(snapshot),
            [] => Err(Refusal::not_found("Snapshot", ident)),
            _ => Err(Refusal::invalid("Several snapshots have that name. Give the id.")),
        }
    }

    pub fn parts<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Part> + use<'a> {
        fleet.listed(&Tag::PartOf(self.id))
    }

    /// Why its deletion is taking so long.
    pub fn trouble<'a>(&self, fleet: &'a Fleet) -> Option<&'a Evidence> {
        let mut uploads = fleet.listed::<Upload>(&Tag::UploadOf(self.id));
        uploads.find_map(|upload| Some(&upload.trouble.as_ref()?.evidence)).filter(|_| self.is_deleting())
    }

    pub(super) fn finish(draft: &mut Draft, id: Id<Self>, status: Status) {
        draft.get(id).into_iter().for_each(|snapshot| draft.put(Self { status: status.clone(), ..snapshot }));
    }

    pub fn delete(draft: &mut Draft, stack: &Stack, snapshot: Self) -> Result<(), Refusal> {
        draft.depend_on(stack.id);
        match stack.run.map(|run| run.purpose) {
            Some(Purpose::Snapshot(id)) if id == snapshot.id => {
                Err(Refusal::invalid("The snapshot is still being taken. Delete it when that has ended."))
            }
            Some(Purpose::Converge { restores }) if restores == Some(snapshot.id) => Err(Refusal::new(
                RefusalKind::Busy,
                "The snapshot is being restored. Delete it when that has ended.",
            )),
            _ => {
                snapshot.begin_deleting(draft);
                Ok(())
            }
        }
    }

    pub(super) fn begin_deleting(self, draft: &mut Draft) {
        draft.put_announced(Self {
            status: Status::new(StackAction::Delete, Stage::InProgress, "Its images are being deleted"),
            ..self
        });
    }

    /// A part whose disk is still being copied waits for the copy to end, one way or the other.
    fn releasable_parts<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Part> + use<'a> {
        self.parts(fleet)
            .filter(|part| part.upload(fleet).is_none_or(|upload| upload.state != UploadState::Open))
    }
}

/// Only a snapshot that is being deleted has anything to do.
impl Reconciled for Snapshot {
    type Effect = Infallible;
    type Outcome = Infallible;
    const SUBJECT: fn(Id<Self>) -> Subject = Subject::Snapshot;

    fn next(&self, fleet: &Fleet, _: Timestamp) -> Next<Infallible> {
        if !self.is_deleting() {
            Next::Idle
        } else if self.releasable_parts(fleet).next().is_none()
            && fleet.listed::<Upload>(&Tag::UploadOf(self.id)).any(|upload| upload.holds_up_deletion(fleet))
        {
            Next::Wait
        } else {
            Next::Decide
        }
    }

    fn step(self, draft: &mut Draft, _: Option<Ended<Self>>) {
        let fleet = draft.fleet;
        if self.parts(fleet).next().is_none() {
            Template::discard(draft, self.template);
            return draft.delete(self.id);
        }
        for part in self.releasable_parts(fleet).take(PARTS_AT_ONCE) {
            part.upload(fleet)
                .into_iter()
                .for_each(|upload| Upload::set_state(draft, upload.id, UploadState::Released));
            draft.delete(part.id());
        }
    }

    /// To give a deletion up would leak its images.
    fn give_up(self, _: &mut Draft, _: Evidence) {}
}

fn node_of<'a>(resource: &Resource, fleet: &'a Fleet) -> Option<&'a Node> {
    fleet.get(resource.current.as_ref().filter(|current| !current.is_external)?.instance(fleet)?.node?)
}

/// With its capture, or with something that the capture has to wait for.
pub(super) fn node_is_busy(resource: &Resource, fleet: &Fleet) -> bool {
    node_of(resource, fleet).is_some_and(|node| node.work.is_some())
}

/// Saves one resource into a snapshot.
pub(super) fn save(draft: &mut Draft, stack: &Stack, resource: &mut Resource, snapshot: Id<Snapshot>) {
    let fleet = draft.fleet;
    if resource.progress == Progress::Working {
        let part = fleet.get(Part::id_for(snapshot, resource.id()));
        if part.and_then(|part| part.image(fleet)).is_some() {
            resource.progress = Progress::Done;
            return resource.enter(draft, stack, StackAction::Snapshot, Stage::Complete);
        }
        let refusal = match node_of(resource, fleet).and_then(|node| node.failure.as_ref()) {
            Some(failure) => failure.hint.clone().into(),
            None => Refusal::conflict("The copy of its disk was stopped."),
        };
        return resource.fail(draft, stack, StackAction::Snapshot, refusal);
    }
    resource.progress = Progress::Done;
    let Some(current) = resource.current.as_ref().filter(|current| !current.is_external) else { return };
    let saved = match current.kind {
        ResourceKind::Port => {
            fleet.get::<Vif>(Id::new(current.id)).map(|vif| Saved::Addresses(vif.addresses.clone()))
        }
        ResourceKind::RandomString => current.attributes.clone().map(Saved::Attributes),
        ResourceKind::Server => {
            let instance = draft
                .get(Id::<Instance>::new(current.id))
                .filter(|instance| instance.state == InstanceState::Active);
            let mut node = node_of(resource, fleet).and_then(|node| draft.get(node.id));
            node.iter_mut().for_each(|node| node.forget_refused_rebuild(draft));
            let node = node.filter(|node| node.state == State::Active);
            let (Some(instance), Some(mut node)) = (instance, node) else {
                let refusal = Refusal::conflict(
                    "The server is not active, so it has no disk to save. Update the stack first.",
                );
                return resource.fail(draft, stack, StackAction::Snapshot, refusal);
            };
            let name = ResourceBuild { stack, resource, saved: None }.made_up_name(draft);
            let (image, upload) = Image::for_snapshot(draft, name, instance.payload.image, snapshot);
            start_capture(draft, &mut node, image, upload);
            draft.put(node);
            resource.progress = Progress::Working;
            resource.enter(draft, stack, StackAction::Snapshot, Stage::InProgress);
            Some(Saved::Image(image))
        }
        _ => None,
    };
    if let Some(saved) = saved {
        let (resource, path) = (resource.id(), resource.path.clone());
        draft.put(Part { snapshot, resource, path, saved, unknown: Unknown::new() });
    }
}
