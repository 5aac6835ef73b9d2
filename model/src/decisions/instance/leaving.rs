//! How an instance and its node part.

use ironlease_types::{Cause, Evidence, Id, State};

use super::interfaces;
use super::step::fail;
use crate::decisions::node::start_undeploy;
use crate::records::{Instance, InstanceState, Node, Occupancy, Vif};
use crate::transaction::Draft;

pub(super) fn tear_down(draft: &mut Draft, mut instance: Instance, node: Option<Node>) {
    let Some(mut node) = node else { return interfaces::remove(draft, instance) };
    if instance.is_reserving {
        instance.release_reserved(draft, node);
        return interfaces::remove(draft, instance);
    }
    if let Some(work) = &mut node.work {
        work.abort();
    } else if node.state == State::Error
        || (node.state == State::DeployFailed && node.automatic_hold().is_some())
    {
        // A broken machine does not keep its tenant's record alive: its repair empties it.
        if node.is_known_off() {
            Vif::free_lingering(draft, node.id, &[]);
        } else {
            instance.leave_addresses_on(draft, &node);
        }
        abandon(draft, &mut instance, node);
        return interfaces::remove(draft, instance);
    } else {
        node.failure = None;
        start_undeploy(draft, &mut node);
    }
    draft.put(node);
}

/// The node's own actor returns it to the pool once nothing holds it.
pub(super) fn abandon(draft: &mut Draft, instance: &mut Instance, mut node: Node) {
    node.forget_tenant();
    node.occupancy = Occupancy::Abandoned;
    draft.put(node);
    (instance.node, instance.slot) = (None, None);
}

/// For the commit in which the instance's node returns to the pool, whoever asked for that.
pub(crate) fn lose_node(draft: &mut Draft, id: Id<Instance>, node: &Node) {
    if let Some(instance) = draft.get(id) {
        let label = node.label();
        let_go(
            draft,
            instance,
            format!(
                "The instance's node {label} was undeployed through Ironic's API, or taken from it at a cutover."
            ),
        );
    }
}

/// For an instance whose node's record was discarded. Its machine may still be running, so that keeps its addresses.
pub(super) fn lose_track(draft: &mut Draft, instance: Instance, node: Id<Node>) {
    instance.leave_all_addresses_on(draft, node);
    let detail = format!("The record of the instance's node {node} was discarded.");
    let_go(draft, instance, detail);
}

fn let_go(draft: &mut Draft, mut instance: Instance, why: String) {
    (instance.node, instance.slot, instance.is_reserving) = (None, None, false);
    if instance.state != InstanceState::Deleting {
        fail(draft, &mut instance, &Evidence::new(Cause::Aborted, why));
    }
    draft.put(instance);
}
