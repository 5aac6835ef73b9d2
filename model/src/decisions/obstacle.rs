//! What a subject must wait for because the records cannot be trusted: a cutover, an unreadable record, or
//! a tenant whose machine is not known.

use ironlease_types::{Id, Refusal, Timestamp};

use crate::cache::Fleet;
use crate::decisions::placement::awaits_cutover;
use crate::records::{
    Goal, GroupStep, Identity, Instance, InstanceState, Key, Kind, Node, Stack, StackTag, Subject, Tag,
    UploadState,
};

/// Any of these may be what keeps a snapshot's image, or an address, alive. The identity names the images.
const OWNERS: [Kind; 11] = {
    use Kind::*;
    [Group, Identity, Image, Instance, Part, Resource, Rollout, Snapshot, Stack, Upload, Vif]
};

/// Without one of these, a snapshot would be taken or restored in part.
const CONTENTS: [Kind; 4] = [Kind::Image, Kind::Part, Kind::Resource, Kind::Upload];

/// Its text completes "It is waiting for".
#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum Obstacle {
    #[strum(to_string = "the cutover of the node {0}, which is only observed. Run `ironlease cutover`")]
    CutoverOf(String),
    /// Of any node that would do.
    #[strum(to_string = "the cutover of restored nodes, which are only observed. Run `ironlease cutover`")]
    Cutover,
    #[strum(to_string = "the record {0}, which cannot be read. Run `ironlease audit`")]
    Unreadable(Key),
    /// The node with this name has a tenant, and its BMC has yet to say on which machine.
    #[strum(to_string = "a poll of the node {0}, whose tenant may be what runs on this machine. If its BMC \
        cannot be read, look at this machine and power it off")]
    Unidentified(String),
}

impl Fleet {
    fn unreadable_among(&self, kinds: &[Kind]) -> Option<Obstacle> {
        self.unreadable().find(|key| kinds.contains(&key.kind)).map(Obstacle::Unreadable)
    }

    fn unreadable_owner(&self) -> Option<Obstacle> {
        self.unreadable_among(&OWNERS)
    }

    fn unreadable_content(&self, stack: &Stack) -> Option<Obstacle> {
        self.unreadable_among(&CONTENTS).filter(|_| stack.takes_or_restores_snapshot())
    }

    /// Until a first cutover the old conductors may be alive, and using the same images.
    fn first_cutover(&self) -> Option<Obstacle> {
        let restored_at = self.get(Identity::ID).and_then(|identity| identity.restored_at);
        let is_newer = |node: &Node| restored_at.is_some_and(|time| node.created_at > time);
        let is_awaited = self.count(&Tag::Restored) > 0
            && self.table::<Node>().iter().all(|node| node.is_observed() || is_newer(node));
        is_awaited.then_some(Obstacle::Cutover)
    }

    /// Whether what was recorded by then may have gone further than its record says.
    pub(crate) fn was_restored_after(&self, time: Timestamp) -> bool {
        self.get(Identity::ID).and_then(|identity| identity.restored_at).is_some_and(|at| at > time)
    }

    fn obstacle_at(&self, id: Id<Node>) -> Option<Obstacle> {
        match self.get(id) {
            Some(node) => node.is_observed().then(|| Obstacle::CutoverOf(node.label())),
            None => self.is_unreadable(Key::of(id)).then(|| Obstacle::Unreadable(Key::of(id))),
        }
    }

    /// A node that may be its twin, and that cannot be compared with it.
    fn possible_twin(&self, node: &Node) -> Option<Obstacle> {
        let work = node.work.as_deref().filter(|work| !work.is_aborted() && work.failure.is_none())?;
        let is_at_risk = node.is_about_to_stop_a_stranger();
        let unreadable =
            self.unreadable_among(&[Kind::Node]).filter(|_| is_at_risk || work.goal == Goal::Verify);
        unreadable.or_else(|| {
            let other = self.tagged::<Node>(&Tag::Unidentified).next().filter(|_| is_at_risk)?;
            Some(Obstacle::Unidentified(self.get(other)?.label()))
        })
    }

    fn servers<'a>(&'a self, stack: &Stack) -> impl Iterator<Item = &'a Instance> {
        let physicals = stack.resources(self).flat_map(|resource| resource.physicals());
        physicals.filter_map(|physical| self.get(Id::new(physical.id)))
    }

    fn is_all_trusted(&self) -> bool {
        self.count(&Tag::Observed) + self.count(&Tag::Unidentified) == 0 && self.unreadable().next().is_none()
    }
}

impl Stack {
    /// What its run, or one of its parts, waits for.
    pub fn obstacle(&self, fleet: &Fleet) -> Option<Obstacle> {
        if fleet.is_all_trusted() || !self.is_running() {
            return None;
        }
        let resources = fleet.tagged(&Tag::Stack(self.id, StackTag::Resource));
        let servers = fleet.servers(self).filter(|server| server.is_busy());
        let parts =
            resources.map(Subject::Resource).chain(servers.map(|server| Subject::Instance(server.id)));
        [Subject::Stack(self.id)].into_iter().chain(parts).find_map(|subject| subject.obstacle(fleet))
    }
}

impl Subject {
    /// What keeps it from doing the next thing, if it has one to do.
    pub fn obstacle(self, fleet: &Fleet) -> Option<Obstacle> {
        if fleet.is_all_trusted() {
            return None;
        }
        let for_any_node = |needs| awaits_cutover(fleet, needs).then_some(Obstacle::Cutover);
        match self {
            Self::Node(id) => fleet.possible_twin(fleet.get(id)?),
            Self::Instance(id) => match fleet.get(id)? {
                &Instance { node: Some(node), .. } => fleet.obstacle_at(node),
                Instance { state: InstanceState::Building, needs, .. } => for_any_node(needs),
                _ => None,
            },
            Self::Group(id) => {
                let group = fleet.get(id)?;
                let for_nodes =
                    || for_any_node(&group.template.needs).filter(|_| group.is_at(GroupStep::ClaimNodes));
                fleet.unreadable_among(&[Kind::Instance]).or_else(for_nodes)
            }
            Self::Rollout(_) => {
                fleet.unreadable_among(&[Kind::Group, Kind::Instance, Kind::Node, Kind::Turn])
            }
            Self::Allocation(id) => for_any_node(&fleet.get(id)?.needs),
            Self::Stack(id) => {
                let stack = fleet.get(id)?;
                let at_server = || fleet.servers(stack).find_map(|server| fleet.obstacle_at(server.node?));
                let owner = fleet.unreadable_owner().filter(|_| stack.is_purging());
                owner.or_else(|| fleet.unreadable_content(stack)).or_else(at_server)
            }
            Self::Resource(id) => {
                let resource = fleet.get(id)?;
                let is_its = |key: &Key| resource.physicals().any(|physical| physical.id == key.uuid);
                let own = fleet.unreadable().find(is_its).map(Obstacle::Unreadable);
                own.or_else(|| fleet.unreadable_content(fleet.get(resource.stack)?))
            }
            Self::Snapshot(id) if !fleet.get(id)?.is_deleting() => None,
            Self::Snapshot(_) => fleet.unreadable_owner().or_else(|| fleet.first_cutover()),
            Self::Ticket(_) | Self::Vif(_) => None,
            Self::Upload(id) => {
                let may_be_in_use = fleet.get(id)?.state == UploadState::Released;
                fleet.unreadable_owner().filter(|_| may_be_in_use).or_else(|| fleet.first_cutover())
            }
        }
    }
}

impl Fleet {
    /// Refuses to discard an unreadable record if something that is in use would then pass for free.
    pub fn require_discardable(&self, key: Key) -> Result<(), Refusal> {
        if key == Key::of(Identity::ID) {
            return Err(Refusal::conflict(
                "Without its identity the cluster cannot tell its images from another's. Put the value back, or restore a backup.",
            ));
        }
        let has_it = |instance: &&Instance| instance.all_interfaces().any(|id| Key::of(id) == key);
        match self.table::<Instance>().iter().filter(has_it).find_map(|instance| instance.node) {
            Some(node) => Err(Refusal::conflict(format!(
                "The machine of node {node} has this port's addresses, which would be handed out again. Put the value back, or undeploy the node first."
            ))),
            None => Ok(()),
        }
    }
}
