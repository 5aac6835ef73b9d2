//! Enrolling, editing and deleting nodes.

use super::{Claim, Node, NodeSettings, State};
use crate::port::Port;
use crate::{Draft, Id, Refusal, Tag, faults};

/// Each takes up to four writes, and a transaction has room for 64.
const PORTS_DELETED_AT_ONCE: usize = 12;

fn require_served(draft: &Draft, group: &str) -> Result<(), Refusal> {
    if draft.fleet.serves_group(group) {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "No live conductor is in the conductor group '{group}'. Start one with --conductor-group, or choose another."
    )))
}

pub fn create(
    draft: &mut Draft,
    id: Option<Id<Node>>,
    settings: NodeSettings,
    state: State,
) -> Result<Node, Refusal> {
    if settings.protected {
        return Err(Refusal::invalid("Only an active node can be protected. Leave protected out."));
    }
    let settings = settings.checked()?;
    require_served(draft, &settings.conductor_group)?;
    let id = id.unwrap_or_else(|| draft.new_id());
    draft.create(Node::new(id, settings, state, draft.now))
}

pub fn update(draft: &mut Draft, mut node: Node, settings: NodeSettings) -> Result<Node, Refusal> {
    node.require_idle(draft.fleet)?;
    let new = NodeSettings { unknown: node.settings.unknown.clone(), ..settings.checked()? };
    let (old, label) = (&node.settings, node.label());
    if new.conductor_group != old.conductor_group {
        require_served(draft, &new.conductor_group)?;
    }
    let protects = new.protected && !old.protected;
    let retires = new.retired && !old.retired;
    let changes_driver = new.driver != old.driver;
    let conflict = if protects && node.state != State::Active {
        Some("Only an active node can be protected.")
    } else if retires && node.state == State::Available {
        Some("An available node cannot be retired: use the verb manage first.")
    } else if changes_driver && node.occupied && !node.in_maintenance() {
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
        }
        // Whoever takes the node on now decides what becomes of it.
        (None, ..) => node.abandoned = false,
    }
    node.settings = new;
    Ok(draft.put_announced(node))
}

impl Node {
    /// An allocation can go only while the node is unused, or an operator has it in maintenance.
    pub(crate) fn require_releasable(&self) -> Result<(), Refusal> {
        if !self.occupied || self.in_maintenance() {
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
    /// Some of its many ports were deleted. Ask again.
    Begun,
}

pub fn delete(draft: &mut Draft, mut node: Node) -> Result<Deletion, Refusal> {
    node.require_idle(draft.fleet)?;
    node.require_unprotected()?;
    let label = node.label();
    let is_unused = matches!(node.state, State::Enroll | State::Manageable | State::Available);
    match (node.claim, node.settings.instance_uuid) {
        (Some(Claim::Instance(instance)), _) => {
            return Err(Refusal::conflict(format!(
                "Node {label} hosts the instance {instance}. Delete that first."
            )));
        }
        _ if node.in_maintenance() => {}
        (_, Some(instance)) => {
            return Err(Refusal::conflict(format!(
                "Node {label} is associated with the instance {instance}. Undeploy it, or put it into maintenance."
            )));
        }
        _ if !is_unused => {
            return Err(Refusal::conflict(format!(
                "Node {label} is {}. Delete it when it is enroll, manageable or available, or in maintenance.",
                node.state
            )));
        }
        _ => {}
    }

    let mut ports = draft.fleet.tagged::<Port>(&Tag::PortOf(node.id));
    ports.by_ref().take(PORTS_DELETED_AT_ONCE).for_each(|port| draft.delete(port));
    if ports.next().is_some() {
        return Ok(Deletion::Begun);
    }
    if let Some(Claim::Allocation(allocation)) = node.claim {
        draft.delete(allocation);
    }
    faults::lift_holds(draft, &mut node, "The node was deleted.", |_| true);
    draft.delete(node.id);
    Ok(Deletion::Done)
}
