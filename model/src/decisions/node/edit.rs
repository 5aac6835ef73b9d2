//! Enrolling, editing and deleting nodes.

use ironlease_types::hardware::Interface;
use ironlease_types::names::MAX_NAME_CHARS;
use ironlease_types::{Chooser, Id, Refusal, RefusalKind, State};

use crate::cache::Fleet;
use crate::decisions::faults;
use crate::decisions::inspection::Inspected;
use crate::decisions::plain::join;
use crate::records::{
    Claim, FABRIC_INTERFACES, Identity, Node, NodeSettings, Occupancy, Occurrence, Port, PortGroup, Record,
    Subject, Tag, VolumeConnector, VolumeTarget,
};
use crate::transaction::Draft;

/// Each record that hangs on a node takes up to four writes, and a transaction has room for 64.
const DELETED_AT_ONCE: usize = 10;
const MAX_CHILDREN: usize = 256;
const MAX_ANCESTORS: usize = 8;

fn require_served(draft: &Draft, group: &str) -> Result<(), Refusal> {
    if draft.fleet.serves_group(group) {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "No live conductor is in the conductor group '{group}'. Start one with --conductor-group, or choose another."
    )))
}

/// Checks a new chassis or parent.
fn link(
    draft: &mut Draft,
    id: Id<Node>,
    old: Option<&NodeSettings>,
    new: &NodeSettings,
) -> Result<(), Refusal> {
    if let Some(chassis) = new.chassis.filter(|_| old.is_none_or(|old| old.chassis != new.chassis)) {
        join(draft, chassis, &Tag::InChassis(chassis), usize::MAX)?;
    }
    let Some(parent) = new.parent.filter(|_| old.is_none_or(|old| old.parent != new.parent)) else {
        return Ok(());
    };
    let ancestors = std::iter::successors(Some(parent), |&node| draft.get(node)?.settings.parent);
    if ancestors.enumerate().any(|(depth, ancestor)| ancestor == id || depth >= MAX_ANCESTORS) {
        return Err(Refusal::invalid(format!(
            "A node has at most {MAX_ANCESTORS} ancestors, and is not one of them. Choose another parent_node."
        )));
    }
    if join(draft, parent, &Tag::ChildOf(parent), MAX_CHILDREN)?.settings.owner != new.owner {
        return Err(Refusal::invalid("A node and its parent_node must have the same owner."));
    }
    Ok(())
}

/// By Ironic's names.
fn changed_fields(old: &NodeSettings, new: &NodeSettings) -> Vec<String> {
    let wire_name = |name: String| match name.as_str() {
        "chassis" => "chassis_uuid".to_owned(),
        "parent" => "parent_node".to_owned(),
        _ => name,
    };
    crate::decisions::import::changed_fields(old, new).into_iter().map(wire_name).collect()
}

/// The checks that hold whatever state the node is in.
pub(crate) fn admitted(
    draft: &mut Draft,
    id: Id<Node>,
    old: Option<&NodeSettings>,
    settings: NodeSettings,
) -> Result<NodeSettings, Refusal> {
    let settings = settings.checked(draft.policy)?;
    require_served(draft, &settings.conductor_group)?;
    link(draft, id, old, &settings).map(|()| settings)
}

pub fn create(
    draft: &mut Draft,
    id: Option<Id<Node>>,
    mut settings: NodeSettings,
    state: State,
) -> Result<Node, Refusal> {
    if settings.protected {
        return Err(Refusal::invalid("Only an active node can be protected. Leave protected out."));
    }
    if draft.policy.provisioning.has_fabric {
        settings.interfaces.entry(Interface::Network).or_insert(FABRIC_INTERFACES[0].into());
    }
    let id = id.unwrap_or_else(|| draft.new_id());
    let settings = admitted(draft, id, None, settings)?;
    settings.check_properties(None).map_err(|evidence| Refusal::invalid(evidence.detail))?;
    let mut node = Node::new(id, settings, state, draft.now);
    node.require_own_address(draft.fleet)?;
    if draft.fleet.get(Identity::ID).is_some_and(|identity| identity.store_wiped) {
        node.mark_restored();
    }
    draft.create(node)
}

pub fn update(draft: &mut Draft, mut node: Node, settings: NodeSettings) -> Result<Node, Refusal> {
    node.require_editable(draft.fleet)?;
    let mut new = NodeSettings { unknown: node.settings.unknown.clone(), ..settings.checked(draft.policy)? };
    let (old, label) = (&node.settings, node.label());
    link(draft, node.id, Some(old), &new)?;
    new.check_properties(Some(old)).map_err(|evidence| Refusal::invalid(evidence.detail))?;
    if new.instance_name.is_none() && new.instance_info != old.instance_info {
        let info = new.instance_info.shown().to_map();
        let name = info.get("display_name").and_then(|name| name.as_str()).filter(|name| !name.is_empty());
        new.instance_name = name.map(|name| name.chars().take(MAX_NAME_CHARS).collect());
    }
    if new.conductor_group != old.conductor_group {
        require_served(draft, &new.conductor_group)?;
    }
    let protects = new.protected && !old.protected;
    let retires = new.retired && !old.retired;
    let changes_driver = new.driver != old.driver;
    let changes_interface =
        new.interfaces.keys().chain(old.interfaces.keys()).any(|&interface| {
            !changes_driver && new.implementation(interface) != old.implementation(interface)
        });
    let changes_class = old.resource_class.is_some() && new.resource_class != old.resource_class;
    let is_unused = node.is_out_of_service() || node.state == State::Available;
    let allocation = if let Some(Claim::Allocation(id)) = node.claim { draft.fleet.get(id) } else { None };
    if changes_driver || changes_interface {
        node.require_idle(draft.fleet)?;
    }
    let conflict = if protects && !matches!(node.state, State::Active | State::Rescue) {
        Some("Only an active or rescued node can be protected.")
    } else if changes_interface && !is_unused && !node.in_maintenance() {
        Some("Its interfaces can change only before a deploy, or in maintenance.")
    } else if changes_class && !is_unused {
        Some("Its resource_class can change only while it is enroll, manageable or available.")
    } else if new.owner != old.owner && allocation.is_some_and(|allocation| allocation.needs.owner.is_some())
    {
        Some("Its allocation names an owner, so its own cannot change.")
    } else if retires && node.state == State::Available {
        Some("An available node cannot be retired: use the verb manage first.")
    } else if changes_driver && node.is_occupied() && !node.in_maintenance() {
        Some("The driver of a node with a tenant can change only in maintenance.")
    } else {
        None
    };
    if let Some(conflict) = conflict {
        return Err(Refusal::conflict(format!("Node {label} is {}. {conflict}", node.state)));
    }

    match (node.claim, old.instance_uuid, new.instance_uuid) {
        (_, before, after) if before == after => {}
        (Some(Claim::Instance(instance)), ..) => {
            return Err(Refusal::conflict(format!(
                "Node {label} hosts the instance {instance}. Delete that to free it."
            )));
        }
        (_, Some(before), Some(_)) => {
            return Err(Refusal::conflict(format!(
                "Node {label} is associated with the instance {before}. Remove instance_uuid before setting another."
            )));
        }
        (Some(Claim::Allocation(allocation)), ..) => {
            node.require_releasable()?;
            draft.delete(allocation);
            node.claim = None;
            new.set_instance_traits(None);
        }
        // Whoever takes the node on now decides what becomes of it.
        (None, ..) => node.occupancy.end(Occupancy::Abandoned),
    }
    node.is_leased_to_tenant &= new.lessee == node.settings.lessee;
    let changed = changed_fields(&node.settings, &new);
    new.note_chooser(&node.settings, Chooser::of(draft.project()));
    let old = std::mem::replace(&mut *node.settings, new);
    node.follow_address(&old, draft.fleet)?;
    if old.implementation(Interface::Network) != node.settings.implementation(Interface::Network) {
        node.rewire_later(draft);
    }
    Ok(node.put_edited(draft, &changed))
}

impl Node {
    /// Writes it, and tells its history which of its fields a user changed.
    pub(crate) fn put_edited(self, draft: &mut Draft, fields: &[impl AsRef<str>]) -> Self {
        if !fields.is_empty() {
            let fields = fields.iter().map(AsRef::as_ref).collect();
            draft.emit(self.id, &Occurrence::Edited { uuid: self.id, fields });
        }
        draft.put_announced(self)
    }

    /// As in Ironic, an inspection that waits for its agent and a servicing that is on hold do not lock it.
    fn require_editable(&self, fleet: &Fleet) -> Result<(), Refusal> {
        if matches!(self.state, State::InspectWait | State::ServiceHold) {
            Ok(())
        } else {
            self.require_idle(fleet)
        }
    }

    /// For its ports, VIFs and the like, which Ironic lets change whenever an operation waits or is held.
    pub(crate) fn require_editable_parts(&self, fleet: &Fleet) -> Result<(), Refusal> {
        let is_waiting = self.state.course().is_some_and(|course| self.state != course.working);
        if is_waiting && !self.is_observed() { Ok(()) } else { self.require_editable(fleet) }
    }

    fn is_out_of_service(&self) -> bool {
        matches!(self.state, State::Enroll | State::Manageable | State::Inspecting | State::InspectWait)
    }

    /// For a change to how its machine is cabled.
    pub(crate) fn require_out_of_service(&self, what: &str) -> Result<(), Refusal> {
        if self.is_out_of_service() || self.in_maintenance() {
            return Ok(());
        }
        Err(Refusal::conflict(format!(
            "Node {} is {}. {what} can change only while it is enroll or manageable, or in maintenance.",
            self.label(),
            self.state
        )))
    }

    /// Not even by force: an instance would be left without its node.
    fn require_deletable(&self) -> Result<(), Refusal> {
        self.require_unprotected()?;
        match self.claim {
            Some(Claim::Instance(instance)) => Err(Refusal::conflict(format!(
                "Node {} hosts the instance {instance}. Delete that first.",
                self.label()
            ))),
            _ => Ok(()),
        }
    }

    /// An allocation can go only while the node is unused, or an operator has it in maintenance.
    pub(crate) fn require_releasable(&self) -> Result<(), Refusal> {
        if !self.is_occupied() || self.in_maintenance() {
            return Ok(());
        }
        Err(Refusal::conflict(format!(
            "Node {} has a tenant. Undeploy it, which also deletes its allocation.",
            self.label()
        )))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    Done,
    /// Some of the many records that hang on it were deleted. Ask again.
    Begun,
}

pub fn delete(draft: &mut Draft, node: Node) -> Result<Deletion, Refusal> {
    node.require_idle(draft.fleet)?;
    node.require_deletable()?;
    let label = node.label();
    if node.needs_rewiring() && draft.policy.provisioning.has_fabric {
        let message =
            format!("Node {label} may still have ports in the network service. Retry when those have gone.");
        return Err(Refusal::new(RefusalKind::Busy, message));
    }
    let is_unused =
        matches!(node.state, State::Enroll | State::Manageable | State::Available | State::AdoptFailed);
    match node.settings.instance_uuid {
        _ if node.in_maintenance() => Ok(remove(draft, node)),
        Some(instance) => Err(Refusal::conflict(format!(
            "Node {label} is associated with the instance {instance}. Undeploy it, or put it into maintenance."
        ))),
        None if is_unused => Ok(remove(draft, node)),
        None => Err(Refusal::conflict(format!(
            "Node {label} is {}. Delete it when it is enroll, manageable or available, or in maintenance.",
            node.state
        ))),
    }
}

/// Forgets a node in any state, and fences whoever is running its operation. Its machine is left as it is.
pub fn force_delete(draft: &mut Draft, node: Node) -> Result<Deletion, Refusal> {
    node.require_deletable()?;
    let (id, state) = (node.id, node.state);
    let deletion = remove(draft, node);
    if deletion == Deletion::Done {
        let reservation = Subject::Node(id).reservation_id();
        if draft.get(reservation).is_some() {
            draft.delete(reservation);
        }
        draft.emit(id, &Occurrence::DeletionForced { uuid: id, provision_state: state });
    }
    Ok(deletion)
}

fn remove(draft: &mut Draft, mut node: Node) -> Deletion {
    let (id, mut room) = (node.id, DELETED_AT_ONCE);
    let is_bare = clear::<Port>(draft, &Tag::PortOf(id), &mut room, Draft::delete)
        && clear::<PortGroup>(draft, &Tag::PortGroupOf(id), &mut room, Draft::delete)
        && clear::<VolumeConnector>(draft, &Tag::ConnectorOf(id), &mut room, Draft::delete)
        && clear::<VolumeTarget>(draft, &Tag::TargetOf(id), &mut room, Draft::delete)
        && clear(draft, &Tag::ChildOf(id), &mut room, orphan);
    if !is_bare {
        return Deletion::Begun;
    }
    if let Some(Claim::Allocation(allocation)) = node.claim {
        draft.delete(allocation);
    }
    faults::lift_holds(draft, &mut node, "The node was deleted.", |_| true);
    node.close_complaints(draft, "The node was deleted.", |_| true);
    Inspected::discard(draft, id);
    draft.delete(id);
    Deletion::Done
}

/// Takes as many records out of an index as there is room for. Returns whether that was all of them.
fn clear<'a, T: Record>(
    draft: &mut Draft<'a>,
    index: &Tag,
    room: &mut usize,
    take_out: fn(&mut Draft<'a>, Id<T>),
) -> bool {
    draft.fleet.tagged(index).all(|id| {
        let fits = *room > 0 && draft.has_room();
        if fits {
            *room -= 1;
            take_out(draft, id);
        }
        fits
    })
}

/// A child is a machine of its own, so it outlives its parent.
fn orphan(draft: &mut Draft, id: Id<Node>) {
    if let Some(mut child) = draft.get(id) {
        child.settings.parent = None;
        child.put_edited(draft, &["parent_node"]);
    }
}

/// A tenant's volumes are not shown to the next. Returns false if some are left for another transaction.
pub(super) fn delete_volume_targets(draft: &mut Draft, node: &Node) -> bool {
    let mut room = DELETED_AT_ONCE;
    !node.settings.driver.has_machine
        || clear::<VolumeTarget>(draft, &Tag::TargetOf(node.id), &mut room, Draft::delete)
}
