//! Every live record as of one revision, indexed so that no decision has to scan the fleet.

mod kinds;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

pub use self::kinds::{Key, Kind, Row, Tabled};
pub use self::table::Table;
pub(crate) use self::table::unique_keys;
use crate::chassis::Chassis;
use crate::faults::{Quarantine, Trial};
use crate::image::Image;
use crate::network::{Network, Subnet};
use crate::node::{Node, State};
use crate::outbox::Outbox;
use crate::placement::Pool;
use crate::port::group::PortGroup;
use crate::stack::{Snapshot, Stack, StackTag};
use crate::subject::Subject;
use crate::{Id, Policy, Record, Refusal, Revision, Stored};

/// An index. Each lists records of one kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag {
    /// Records of this kind that have work under way or a timer set.
    Attended(Kind),
    /// Nodes whose power is polled.
    Polled,
    InState(State),
    InGroup(Id<Quarantine>),
    /// Nodes whose automatic hold counts against this generation of a group's cap.
    Counted(Id<Quarantine>, u64),
    /// Nodes whose judgement waits for this trial.
    Awaits(Id<Trial>),
    InMaintenance,
    /// Nodes that came from a backup, and have not been cut over.
    Restored,
    PortOf(Id<Node>),
    PortGroupOf(Id<Node>),
    InPortGroup(Id<PortGroup>),
    ConnectorOf(Id<Node>),
    TargetOf(Id<Node>),
    ChildOf(Id<Node>),
    InChassis(Id<Chassis>),
    TicketOf(Id<Node>),
    OpenTicket,
    SubnetOf(Id<Network>),
    VifOn(Id<Subnet>),
    Stack(Id<Stack>, StackTag),
    /// Resources that wait for the resource, instance or other record with this UUID.
    Follows(Uuid),
    PartOf(Id<Snapshot>),
    UploadOf(Id<Snapshot>),
    /// Instances that keep this image of a snapshot alive.
    Runs(Id<Image>),
    /// Dead letters that are to be delivered again.
    Requeued(Id<Outbox>),
}

#[derive(Default)]
pub struct Fleet {
    /// The last revision applied.
    pub revision: Revision,
    tables: kinds::Tables,
    tagged: BTreeMap<Tag, BTreeSet<Uuid>>,
    pub(crate) pool: Pool,
}

impl Fleet {
    pub fn new(policy: &Policy) -> Self {
        Self { pool: Pool::new(policy.failure_domains.clone()), ..Self::default() }
    }

    pub fn table<T: Record>(&self) -> &Table<T> {
        T::table(&self.tables)
    }

    pub fn get<T: Record>(&self, id: Id<T>) -> Option<&T> {
        self.table().get(id)
    }

    /// By UUID or by name.
    pub fn require<T: Record>(&self, ident: &str) -> Result<&T, Refusal> {
        self.table().find(ident).ok_or_else(|| Refusal::not_found(T::KIND.noun(), ident))
    }

    /// In the order of their UUIDs.
    pub fn tagged<T>(&self, tag: &Tag) -> impl Iterator<Item = Id<T>> + use<'_, T> {
        self.tagged_from(tag, Id::new(Uuid::nil()))
    }

    pub fn tagged_from<T>(&self, tag: &Tag, first: Id<T>) -> impl Iterator<Item = Id<T>> + use<'_, T> {
        self.tagged.get(tag).into_iter().flat_map(move |ids| ids.range(first.uuid()..)).copied().map(Id::new)
    }

    pub fn count(&self, tag: &Tag) -> usize {
        self.tagged.get(tag).map_or(0, BTreeSet::len)
    }

    /// The highest tag in a range that lists anything.
    pub(crate) fn last_tag(&self, range: std::ops::RangeInclusive<Tag>) -> Option<&Tag> {
        self.tagged.range(range).next_back().map(|(tag, _)| tag)
    }

    fn set<T: Record>(&mut self, id: Id<T>, new: Option<Stored<T>>) -> Vec<Subject> {
        let record = new.as_ref().map(|stored| stored.record.clone());
        let old = T::table_mut(&mut self.tables).set(id, new).map(|stored| stored.record);
        let versions = [old.as_deref(), record.as_deref()];
        let [before, after] =
            versions.map(|record| record.into_iter().flat_map(T::tags).collect::<BTreeSet<_>>());
        for tag in before.difference(&after) {
            if self.tagged.get_mut(tag).is_some_and(|ids| ids.remove(&id.uuid()) && ids.is_empty()) {
                self.tagged.remove(tag);
            }
        }
        for tag in after.difference(&before) {
            self.tagged.entry(tag.clone()).or_default().insert(id.uuid());
        }
        let [old_node, new_node] = versions.map(|record| record.and_then(as_node));
        self.pool.replace(old_node, new_node);
        versions.into_iter().flatten().flat_map(T::concerns).collect()
    }
}

fn as_node<T: Record>(record: &T) -> Option<&Node> {
    (record as &dyn std::any::Any).downcast_ref()
}
