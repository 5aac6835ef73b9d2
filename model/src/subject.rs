//! What an actor runs. Nodes, instances and allocations share one loop: ask [`Subject::next`],
//! perform the effect, commit [`Subject::step`].
//!
//! The next effect depends on the record alone, so a new owner needs nothing else to carry on.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::allocation::{self, Allocation};
use crate::hardware::{Action, Driver, Observation};
use crate::image_check::{CheckedImage, ImageSource};
use crate::instance::{self, Instance};
use crate::node::{self, Claim, Node};
use crate::ownership::{Member, Reservation};
use crate::secret::Guarded;
use crate::verdict::Evidence;
use crate::{Draft, Fleet, Id, Key, Kind, Revision, Tag, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Node(Id<Node>),
    Instance(Id<Instance>),
    Allocation(Id<Allocation>),
}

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

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    CheckImage(ImageSource),
    Act {
        driver: Driver,
        driver_info: Guarded,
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
pub enum Patience {
    Full,
    /// Somebody waits for the answer, or the operation has already failed.
    Brief,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Observed(Observation),
    Checked(CheckedImage),
    Failed(Evidence),
}

impl Subject {
    pub fn uuid(self) -> Uuid {
        self.key().uuid
    }

    pub fn key(self) -> Key {
        match self {
            Self::Node(id) => Key::of(id),
            Self::Instance(id) => Key::of(id),
            Self::Allocation(id) => Key::of(id),
        }
    }

    fn of(Key { kind, uuid }: Key) -> Option<Self> {
        match kind {
            Kind::Node => Some(Self::Node(Id::new(uuid))),
            Kind::Instance => Some(Self::Instance(Id::new(uuid))),
            Kind::Allocation => Some(Self::Allocation(Id::new(uuid))),
            _ => None,
        }
    }

    /// Users choose some UUIDs, so only nodes can keep theirs without clashing.
    pub fn reservation_id(self) -> Id<Reservation> {
        match self {
            Self::Node(id) => Id::new(id.uuid()),
            _ => Id::derived(&[self.key().kind.word().as_bytes(), self.uuid().as_bytes()]),
        }
    }

    pub fn next(self, fleet: &Fleet, now: Timestamp) -> Next {
        let next = match self {
            Self::Node(id) => fleet.get(id).map(|node| node::next(node, fleet, now)),
            Self::Instance(id) => fleet.get(id).map(|instance| instance::next(instance, fleet)),
            Self::Allocation(id) => fleet.get(id).map(allocation::next),
        };
        next.unwrap_or(Next::Idle)
    }

    /// `outcome` is that of the task that [`next`](Self::next) gave, and `None` after `Decide`.
    /// The reservation is given up in the same commit that ends the operation.
    pub fn step(self, draft: &mut Draft, outcome: Option<Outcome>) {
        let busy = match self {
            Self::Node(id) => {
                node::step(draft, id, outcome);
                draft.peek(id).is_some_and(|node| node.work.is_some())
            }
            Self::Instance(id) => {
                instance::step(draft, id, outcome);
                draft.peek(id).is_some_and(Instance::is_busy)
            }
            Self::Allocation(id) => {
                allocation::step(draft, id);
                false
            }
        };
        if draft.get(self.reservation_id()).is_some() && !busy {
            draft.delete(self.reservation_id());
        }
    }

    /// Reserves the subject. Returns whether another conductor had begun its operation.
    pub fn claim(self, draft: &mut Draft, member: &Member) -> bool {
        let (holder, incarnation) = (member.name.clone(), member.incarnation);
        draft.put(Reservation { subject: self, holder, incarnation, since: draft.now });
        match self {
            Self::Node(id) => node::claim(draft, id),
            Self::Instance(id) => {
                draft.depend_on(id);
                false
            }
            Self::Allocation(_) => false,
        }
    }

    /// Gives up the reservation of a subject that something else has made idle.
    pub fn release(self, draft: &mut Draft) {
        match self {
            Self::Node(id) => draft.depend_on(id),
            Self::Instance(id) => draft.depend_on(id),
            Self::Allocation(id) => draft.depend_on(id),
        }
        draft.delete(self.reservation_id());
    }

    /// Set while a former holder may still have a permit, which the next must wait out. The wait
    /// counts only if this is the same at its end.
    pub fn handed_over_at(self, fleet: &Fleet) -> Option<Revision> {
        let Self::Node(id) = self else { return None };
        let stored = fleet.table().stored(id)?;
        stored.record.work.as_ref()?.handed_over.then_some(stored.modified)
    }

    /// Whether it may have something to do.
    pub fn is_attended(self, fleet: &Fleet) -> bool {
        let id = Id::<()>::new(self.uuid());
        fleet.tagged_from(&Tag::Attended(self.key().kind), id).next() == Some(id)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.key().kind.word(), self.uuid())
    }
}

impl Fleet {
    /// Every subject that may have something to do.
    pub fn attended(&self) -> impl Iterator<Item = Subject> {
        [Kind::Node, Kind::Instance, Kind::Allocation].into_iter().flat_map(|kind| {
            let ids = self.tagged::<()>(&Tag::Attended(kind));
            ids.filter_map(move |id| Subject::of(Key { kind, uuid: id.uuid() }))
        })
    }

    /// The subjects whose next move may differ now that this record has changed. A reservation goes
    /// either with a write to its subject, or with its member, which concerns all that are attended.
    pub fn concerned_by(&self, key: Key) -> Vec<Subject> {
        match key.kind {
            Kind::Member => self.attended().collect(),
            Kind::Trial => self.tagged(&Tag::Awaits(Id::new(key.uuid))).map(Subject::Node).collect(),
            Kind::Node => {
                let id = Id::<Node>::new(key.uuid);
                match self.get(id).and_then(|node| node.claim) {
                    Some(Claim::Instance(instance)) => vec![Subject::Node(id), Subject::Instance(instance)],
                    _ => vec![Subject::Node(id)],
                }
            }
            _ => Subject::of(key).into_iter().collect(),
        }
    }
}
