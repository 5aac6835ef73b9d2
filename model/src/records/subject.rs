//! The records that an actor works on.

use std::fmt;

use ironlease_types::Id;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Allocation, Group, Instance, Key, Kind, Node, Reservation, Resource, Rollout, Snapshot, Stack, Ticket,
    Upload, Vif,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Node(Id<Node>),
    Instance(Id<Instance>),
    Allocation(Id<Allocation>),
    Group(Id<Group>),
    Rollout(Id<Rollout>),
    Stack(Id<Stack>),
    Resource(Id<Resource>),
    Snapshot(Id<Snapshot>),
    Upload(Id<Upload>),
    /// An incident's.
    Ticket(Id<Ticket>),
    /// One whose port a network service has.
    Vif(Id<Vif>),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.key().kind.word(), self.uuid())
    }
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
            Self::Group(id) => Key::of(id),
            Self::Rollout(id) => Key::of(id),
            Self::Stack(id) => Key::of(id),
            Self::Resource(id) => Key::of(id),
            Self::Snapshot(id) => Key::of(id),
            Self::Upload(id) => Key::of(id),
            Self::Ticket(id) => Key::of(id),
            Self::Vif(id) => Key::of(id),
        }
    }

    pub(crate) fn of(Key { kind, uuid }: Key) -> Option<Self> {
        match kind {
            Kind::Node => Some(Self::Node(Id::new(uuid))),
            Kind::Instance => Some(Self::Instance(Id::new(uuid))),
            Kind::Allocation => Some(Self::Allocation(Id::new(uuid))),
            Kind::Group => Some(Self::Group(Id::new(uuid))),
            Kind::Rollout => Some(Self::Rollout(Id::new(uuid))),
            Kind::Stack => Some(Self::Stack(Id::new(uuid))),
            Kind::Resource => Some(Self::Resource(Id::new(uuid))),
            Kind::Snapshot => Some(Self::Snapshot(Id::new(uuid))),
            Kind::Upload => Some(Self::Upload(Id::new(uuid))),
            Kind::Ticket => Some(Self::Ticket(Id::new(uuid))),
            Kind::Vif => Some(Self::Vif(Id::new(uuid))),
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
}
