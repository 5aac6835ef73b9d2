//! Every live record as of one revision, indexed so that no decision has to scan the fleet.

mod ownership;
mod pool;
mod subjects;
mod table;
mod tables;
mod twins;
mod unreadable;

pub use self::ownership::*;
pub(crate) use self::pool::*;
pub use self::table::*;
pub use self::tables::*;
pub(crate) use self::twins::*;
pub use self::unreadable::*;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use ironlease_types::{Id, IdleAgents, Policy, Refusal};
use uuid::Uuid;

use crate::records::{Key, Node, Record, Revision, Stored, Subject, Tag};

#[derive(Default)]
pub struct Fleet {
    /// The last revision applied.
    pub revision: Revision,
    tables: Tables,
    tagged: BTreeMap<Tag, BTreeSet<(Revision, Uuid)>>,
    pub(crate) pool: Pool,
    pub(crate) twins: TwinIndex,
    unreadable: Unreadables,
    /// From the policy, for a node that waits for its turn.
    pub(crate) remedies_at_once: usize,
    /// And for one whose agent is idle.
    pub(crate) idle_agents: IdleAgents,
}

impl Fleet {
    pub fn new(policy: &Policy) -> Self {
        let pool = Pool::new(policy.failure_domains.clone());
        Self {
            pool,
            remedies_at_once: policy.remedies_at_once,
            idle_agents: policy.provisioning.idle_agents,
            ..Self::default()
        }
    }

    pub fn table<T: Record>(&self) -> &Table<T> {
        self.tables.of()
    }

    pub fn get<T: Record>(&self, id: Id<T>) -> Option<&T> {
        self.table().get(id)
    }

    /// By UUID or by name.
    pub fn require<T: Record>(&self, ident: &str) -> Result<&T, Refusal> {
        self.table().find(ident).ok_or_else(|| self.missing::<T>(ident))
    }

    /// Oldest first.
    pub fn tagged<T>(&self, tag: &Tag) -> impl DoubleEndedIterator<Item = Id<T>> + use<'_, T> {
        self.tagged_between(tag, Bound::Unbounded, Bound::Unbounded).map(|(_, id)| id)
    }

    /// The records themselves, oldest first.
    pub(crate) fn listed<T: Record>(&self, tag: &Tag) -> impl DoubleEndedIterator<Item = &T> + use<'_, T> {
        self.tagged(tag).filter_map(|id| self.get(id))
    }

    /// Oldest first, so that a page of a filtered list costs the same in a fleet of any size.
    pub fn tagged_between<T>(
        &self,
        tag: &Tag,
        from: Bound<Position<T>>,
        to: Bound<Position<T>>,
    ) -> impl DoubleEndedIterator<Item = Position<T>> + use<'_, T> {
        let [from, to] = [from, to].map(|bound| bound.map(|(created, id)| (created, id.uuid())));
        let listed = self.tagged.get(tag).into_iter().flat_map(move |listed| listed.range((from, to)));
        listed.map(|&(created, uuid)| (created, Id::new(uuid)))
    }

    pub(crate) fn is_tagged(&self, key: Key, tag: &Tag) -> bool {
        let listed = self.tagged.get(tag).zip(self.created(key));
        listed.is_some_and(|(listed, created)| listed.contains(&(created, key.uuid)))
    }

    pub fn count(&self, tag: &Tag) -> usize {
        self.tagged.get(tag).map_or(0, BTreeSet::len)
    }

    /// The highest tag in a range that lists anything.
    pub(crate) fn last_tag(&self, range: std::ops::RangeInclusive<Tag>) -> Option<&Tag> {
        self.tagged.range(range).next_back().map(|(tag, _)| tag)
    }

    pub(crate) fn set<T: Record>(&mut self, id: Id<T>, new: Option<Stored<T>>) -> Vec<Subject> {
        let kept = |stored: &Stored<T>| (stored.created, stored.record.clone());
        let new_version = new.as_ref().map(kept);
        let old_version = self.tables.of_mut().set(id, new).as_ref().map(kept);
        let listings = |version: &Option<(Revision, Arc<T>)>| {
            version.as_ref().map_or_else(Vec::new, |(created, record)| {
                record.tags().into_iter().map(|tag| (tag, *created)).collect()
            })
        };
        self.retag(id.uuid(), listings(&old_version), listings(&new_version));
        let versions =
            [&old_version, &new_version].map(|version| version.as_ref().map(|(_, record)| &**record));
        let [old_node, new_node] = versions.map(|record| record.and_then(as_node));
        self.pool.replace(old_node, new_node);
        self.twins.replace(old_node, new_node);
        self.unreadable.remove(&Key::of(id));
        versions.into_iter().flatten().flat_map(T::concerns).collect()
    }

    /// A listing is a tag, and the revision at which the record was created.
    fn retag(&mut self, uuid: Uuid, mut before: Vec<(Tag, Revision)>, mut after: Vec<(Tag, Revision)>) {
        if before == after {
            return;
        }
        before.sort_unstable();
        after.sort_unstable();
        for (tag, created) in before.iter().filter(|listing| after.binary_search(listing).is_err()) {
            let listed = self.tagged.get_mut(tag);
            if listed.is_some_and(|listed| listed.remove(&(*created, uuid)) && listed.is_empty()) {
                self.tagged.remove(tag);
            }
        }
        for (tag, created) in after.into_iter().filter(|listing| before.binary_search(listing).is_err()) {
            self.tagged.entry(tag).or_default().insert((created, uuid));
        }
    }
}

pub(crate) fn as_node<T: Record>(record: &T) -> Option<&Node> {
    (record as &dyn std::any::Any).downcast_ref()
}
