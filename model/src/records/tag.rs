//! The indexes that records ask to be listed in.

use std::net::IpAddr;

use ironlease_types::{Id, State};
use uuid::Uuid;

use super::{
    Chassis, Group, Image, InstanceState, Kind, Network, Node, Outbox, PortGroup, Quarantine, Rollout,
    Snapshot, Stack, Subnet, Ticket, Trial, TurnState,
};

/// An index. Each lists records of one kind, unless it is only counted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag {
    /// Records of this kind that have work under way or a timer set.
    Pending(Kind),
    /// Nodes whose power is polled.
    Polled,
    HasIdleAgent,
    InState(State),
    InGroup(Id<Quarantine>),
    /// Nodes whose automatic hold counts against this generation of a group's cap.
    Counted(Id<Quarantine>, u64),
    /// Nodes whose judgement waits for this trial.
    Awaits(Id<Trial>),
    /// Nodes whose operation is going to succeed or fail at this trial.
    Trying(Id<Trial>),
    /// Nodes of this conductor group on which the remedies are being tried.
    Remedying(Id<Quarantine>),
    InIncident(Id<Ticket>),
    /// Nodes whose virtual drives read from the conductors at this URL.
    ServedFrom(Box<str>),
    /// Open tickets of conductors that cannot reach the BMCs.
    Blind,
    /// Memberships whose end has not been recorded.
    Present,
    InMaintenance,
    /// Nodes with a value that lists are often filtered by.
    NodeWith(Facet, Box<str>),
    Observed,
    /// Nodes with a tenant whose BMC has never been asked for its machine's identity.
    Unidentified,
    /// Nodes that are observed because their records are from a backup, or were rolled back.
    Restored,
    PortOf(Id<Node>),
    PortGroupOf(Id<Node>),
    InPortGroup(Id<PortGroup>),
    /// Ports that carry this VIF, and port groups that do.
    PortWith(Box<str>),
    PortGroupWith(Box<str>),
    ConnectorOf(Id<Node>),
    TargetOf(Id<Node>),
    ChildOf(Id<Node>),
    InChassis(Id<Chassis>),
    TicketOf(Id<Node>),
    OpenTicket,
    SubnetOf(Id<Network>),
    VifOn(Id<Subnet>),
    /// Vifs that note this address as lingering on a machine.
    Lingering(Id<Network>, IpAddr),
    /// Vifs with an address that lingers on this node's machine.
    LingersOn(Id<Node>),
    Stack(Id<Stack>, StackTag),
    /// Resources that wait for the resource, instance or other record with this UUID.
    Follows(Uuid),
    MemberOf(Id<Group>),
    MemberIn(Id<Group>, InstanceState),
    /// Members that have a node, and have yet to touch it.
    Reserving(Id<Group>),
    TurnOf(Id<Rollout>),
    TurnIn(Id<Rollout>, TurnState),
    PartOf(Id<Snapshot>),
    UploadOf(Id<Snapshot>),
    /// Instances, groups and rollouts that keep this image of a snapshot alive.
    Runs(Id<Image>),
    /// Dead letters that are to be delivered again.
    Requeued(Id<Outbox>),
}

/// A field that has an index for each of its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Facet {
    Driver,
    ResourceClass,
    Shard,
    /// The owner or the lessee.
    Project,
    Trait,
    /// Its one value is the empty one, as are those below.
    Associated,
    Retired,
    Faulty,
}

impl Facet {
    pub fn tag(self, value: &str) -> Tag {
        Tag::NodeWith(self, value.into())
    }
}

/// The indexes of a stack's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StackTag {
    Resource,
    Snapshot,
    Rollout,
    /// Resources that have yet to finish in this run.
    Unsettled,
    Working,
    Failed,
    /// Resources that have something of this rank to delete.
    Leftover(u32),
}
