//! What an actor runs. Nodes, instances, stacks and the rest share one loop: ask [`Subject::next`],
//! perform the effect, commit [`Subject::step`].
//!
//! The next effect depends on the record alone, so a new owner needs nothing else to carry on.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ironlease_hot::Blueprint;
use ironlease_types::agent::{Answer, Call};
use ironlease_types::hardware::{Action, Driver, Machine, Observation};
use ironlease_types::{CheckedImage, Evidence, Guarded, Id, ImageSource, ImageUrl, Timestamp, after};
use uuid::Uuid;

use crate::cache::Fleet;
use crate::decisions::{allocation, instance, node, stack, upload};
use crate::records::{
    DiskContent, Instance, Member, Reservation, Resource, Revision, Snapshot, Stack, Subject, Tag, Template,
};
use crate::transaction::Draft;

const OBSTACLE_POLL_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Idle,
    /// Another subject is working for this one.
    Wait,
    /// Ask again then.
    At(Timestamp),
    /// Step at once: nothing outside the store is needed.
    Decide,
    /// Needs the reservation.
    Perform(Box<Task>),
}

/// Two tasks are equal only if they are the same step of the same operation.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub operation: Uuid,
    pub steps_left: usize,
    /// For logs and metrics.
    pub step: &'static str,
    pub effect: Effect,
}

impl Task {
    pub(crate) fn single(operation: Uuid, step: &'static str, effect: Effect) -> Next {
        Next::Perform(Box::new(Self { operation, steps_left: 1, step, effect }))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    LoadTemplate(Id<Template>),
    /// `seed` stands for the disk of a fake machine.
    CaptureDisk {
        driver: Driver,
        driver_info: Guarded,
        seed: Uuid,
        object: String,
    },
    RestoreDisk {
        driver: Driver,
        driver_info: Guarded,
        object: String,
        sha256: String,
    },
    /// Reads a saved disk through, and then checks the image that it boots under, if any.
    CheckSavedDisk {
        object: String,
        sha256: String,
        image: Option<ImageSource>,
    },
    DeleteObject(String),
    Agent(Box<Call>),
    /// It fails when its time is up. A call that ends the wait changes the record, and so the task.
    Await(Awaited),
    CheckImage(ImageSource),
    /// A kernel and its ramdisk, each with the field that names it.
    CheckBootFiles([(&'static str, ImageUrl); 2]),
    CheckFirmware(ImageSource),
    Act {
        driver: Driver,
        driver_info: Guarded,
        machine: Option<Machine>,
        action: Action,
        patience: Patience,
        timeout: Option<Duration>,
    },
    /// For the supervisor, which looks whether the image is to blame. It always ends as `Failed`.
    Probe {
        evidence: Evidence,
        image: ImageSource,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Agent,
    PhoneHome,
    Port(SocketAddr),
    Time(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    Full,
    /// Somebody waits for the answer, or the operation has already failed.
    Brief,
}

/// It has no `Debug`, because a blueprint holds hidden parameters.
#[derive(Clone)]
pub enum Outcome {
    Compiled(Arc<Blueprint>),
    Captured(DiskContent),
    /// With the seed that now stands for a fake machine's disk.
    Restored(Option<Uuid>),
    Deleted,
    Observed(Box<Observation>),
    Answered(Answer),
    Checked(CheckedImage),
    /// With the digest that firmware was found to have.
    Verified(String),
    Failed(Evidence),
}

impl Subject {
    pub fn next(self, fleet: &Fleet, now: Timestamp) -> Next {
        let next = match self {
            Self::Node(id) => fleet.get(id).map(|node| node::next(node, fleet, now)),
            Self::Instance(id) => fleet.get(id).map(|instance| instance::next(instance, fleet)),
            Self::Allocation(id) => fleet.get(id).map(allocation::next),
            Self::Stack(id) => fleet.get(id).map(|stack| stack::next(stack, fleet, now)),
            Self::Resource(id) => fleet.get(id).map(|resource| resource.next(fleet)),
            Self::Snapshot(id) => fleet.get(id).map(|snapshot| snapshot.next(fleet)),
            Self::Upload(id) => fleet.get(id).map(|upload| upload::next(upload, fleet, now)),
        };
        match next.unwrap_or(Next::Idle) {
            Next::Idle => Next::Idle,
            // From a whole second, so that a worker who asks twice finds its situation unchanged.
            _ if self.obstacle(fleet).is_some() => {
                let second = Timestamp::from_second(now.as_second()).unwrap_or(now);
                Next::At(after(second, OBSTACLE_POLL_PERIOD))
            }
            next => next,
        }
    }

    /// `outcome` is that of the task that [`next`](Self::next) gave, and `None` after `Decide`.
    /// The reservation is given up in the same commit that ends the operation.
    pub fn step(self, draft: &mut Draft, outcome: Option<Outcome>) {
        match self {
            Self::Node(id) => node::step(draft, id, outcome),
            Self::Instance(id) => instance::step(draft, id, outcome),
            Self::Allocation(id) => allocation::step(draft, id),
            Self::Stack(id) => stack::step(draft, id, outcome),
            Self::Resource(id) => Resource::step(draft, id),
            Self::Snapshot(id) => Snapshot::step(draft, id),
            Self::Upload(id) => upload::step(draft, id, outcome),
        }
        let busy = match self {
            Self::Node(id) => draft.peek(id).is_some_and(|node| node.work.is_some()),
            Self::Instance(id) => draft.peek(id).is_some_and(Instance::is_busy),
            Self::Stack(id) => draft.peek(id).is_some_and(Stack::is_running),
            _ => false,
        };
        if draft.get(self.reservation_id()).is_some() && !busy {
            draft.delete(self.reservation_id());
        }
    }

    /// For a next step that cannot be committed, however often that is tried. A node's operation is ended,
    /// and any other subject hears of it as the failure of its task.
    pub fn give_up(self, draft: &mut Draft, evidence: Evidence) {
        match self {
            Self::Node(id) => node::give_up(draft, id, evidence),
            _ => self.step(draft, Some(Outcome::Failed(evidence))),
        }
    }

    /// Reserves the subject. Returns whether another conductor had begun its operation.
    pub fn claim(self, draft: &mut Draft, member: &Member) -> bool {
        let (holder, incarnation) = (member.name.clone(), member.incarnation);
        draft.put(Reservation { subject: self, holder, incarnation, since: draft.now });
        let Self::Node(id) = self else { return false };
        node::claim(draft, id)
    }

    /// Whether its operation had been begun, so that whoever claims it takes over.
    pub fn was_claimed(self, fleet: &Fleet) -> bool {
        let Self::Node(id) = self else { return false };
        fleet.get(id).and_then(|node| node.work.as_ref()).is_some_and(|work| work.claimed)
    }

    /// Gives up the reservation of a subject that has nothing to do for now.
    pub fn release(self, draft: &mut Draft) {
        draft.delete(self.reservation_id());
    }

    /// Set while a former holder may still have a permit, which the next must wait out. The wait
    /// counts only if this is the same at its end.
    pub fn handed_over_at(self, fleet: &Fleet) -> Option<Revision> {
        let Self::Node(id) = self else { return None };
        let stored = fleet.table().stored(id)?;
        stored.record.work.as_ref()?.handed_over.then_some(stored.modified)
    }

    /// Whether it needs an actor.
    pub fn is_attended(self, fleet: &Fleet, now: Timestamp) -> bool {
        fleet.is_tagged(self.key(), &Tag::Attended(self.key().kind)) && self.next(fleet, now) != Next::Idle
    }
}
