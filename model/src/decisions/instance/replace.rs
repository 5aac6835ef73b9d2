//! Moves an instance to another node. Its disk stays behind, and is erased.
//!
//! Invariant: it gives its node up only in the commit in which it claims the next.

use ironlease_types::{Cause, CheckedImage, Evidence, Refusal};

use super::attempts::{choose_node, with_deploy};
use super::{interfaces, rivals};
use crate::decisions::node::start_undeploy;
use crate::records::{Claim, Instance, InstanceState, Node};
use crate::transaction::Draft;

/// With a `reason`, its machine is reported too, whether or not another is found.
pub fn replace(draft: &mut Draft, ident: &str, reason: Option<&str>) -> Result<Instance, Refusal> {
    let (mut instance, mut node) = (draft.require::<Instance>(ident)?, super::node_of(draft, ident)?);
    node.require_unprotected()?;
    node.require_ready(draft)?;
    let keeps_running =
        node.settings.driver.has_machine && (node.power.is_none() || node.settings.disable_power_off);
    if keeps_running && instance.vifs(draft.fleet).any(|vif| vif.has_fixed_ip || !vif.is_implicit) {
        return Err(Refusal::conflict(format!(
            "Node {} cannot be shut down, so no other machine can have the instance's fixed address. Have its BMC \
             mended, or create an instance with another address.",
            node.label()
        )));
    }
    if let Some(reason) = reason {
        node.take_report(draft, reason)?;
        draft.put(node);
    }
    instance.hint.take_if(|_| instance.state == InstanceState::Active);
    instance.rebuild = Some(Box::new(instance.payload.clone()));
    (instance.state, instance.is_moving) = (InstanceState::Building, true);
    Ok(draft.put_announced(instance))
}

impl Instance {
    /// For one whose image has passed its check. Nothing changes unless another node can take it.
    pub(super) fn leave_for_another(
        &mut self,
        draft: &mut Draft,
        mut old: Node,
        image: CheckedImage,
    ) -> Result<(), Evidence> {
        old.require_unprotected().map_err(|refusal| Evidence::new(Cause::Aborted, refusal.message))?;
        let mut moved = Self {
            attempts: Vec::new(),
            hint: None,
            rebuild: None,
            is_moving: false,
            is_reserving: true,
            ..self.clone()
        };
        moved.checked = Some(moved.payload.as_declared(image));
        let (id, slot) = choose_node(draft, &moved, Some(old.id))
            .map_err(|evidence| evidence.and("It stays where it is."))?;
        let Some(mut new) = draft.get(id) else { return Ok(()) };
        with_deploy(draft, &moved, new.clone())?.rehearse_deploy(draft)?;
        // Its `instance_uuid` is unique, and the old node has it until this commit.
        new.claim = Some(Claim::Instance(self.id));
        draft.put(new);
        self.leave_addresses_on(draft, &old);
        old.forget_tenant();
        old.failure = None;
        start_undeploy(draft, &mut old);
        draft.put(old);
        *self = Self { node: Some(id), slot, ..moved };
        Ok(())
    }

    /// Whether it may start on the node that it has reserved. The machine that it has left may not have been shut down,
    /// and then keeps its address.
    pub(super) fn is_clear_to_start(&mut self, draft: &mut Draft) -> Result<bool, Evidence> {
        Ok(!interfaces::renew_address(draft, self) && rivals::make_way(draft, self)?)
    }
}
