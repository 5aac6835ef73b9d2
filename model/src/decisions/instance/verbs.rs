//! What is asked of a running instance by its name.

use ironlease_types::{Refusal, Verb};

use super::PayloadRequest;
use crate::cache::Fleet;
use crate::records::{Instance, InstanceState, Node, Payload};
use crate::transaction::Draft;

impl Instance {
    fn idle_node<'a>(&self, fleet: &'a Fleet) -> Result<&'a Node, Refusal> {
        let node = self.node.and_then(|id| fleet.get(id)).filter(|_| !self.is_busy());
        node.ok_or_else(|| {
            let remedy = if self.is_busy() {
                "Wait until that has ended"
            } else if self.stack.is_some() {
                "It has no machine; update its stack"
            } else {
                "It has no machine; rebuild it"
            };
            Refusal::conflict(format!("The instance {} is in the state {}. {remedy}.", self.name, self.state))
        })
    }

    /// It keeps its user data, keys and addresses. One that has lost its node is placed anew. The caller writes it.
    pub(crate) fn rebuild_with(&mut self, draft: &Draft, image: Payload) -> Result<(), Refusal> {
        let payload = Payload { guest_data: self.payload.guest_data.clone(), ..image };
        if self.state == InstanceState::Error && self.node.is_none() && self.stack.is_none() {
            (self.state, self.payload, self.checked, self.hint) =
                (InstanceState::Building, payload, None, None);
            self.attempts.clear();
            return Ok(());
        }
        let node = self.idle_node(draft.fleet)?;
        node.require_ready(draft)?;
        node.state
            .after(Verb::Rebuild)
            .ok_or_else(|| Refusal::conflict(node.wrong_state("rebuild").message))?;
        self.begin_rebuild(draft.fleet, payload)
    }
}

/// For a verb that its node carries out.
pub fn node_of(draft: &mut Draft, ident: &str) -> Result<Node, Refusal> {
    let id = draft.require::<Instance>(ident)?.idle_node(draft.fleet)?.id;
    draft.get(id).ok_or_else(|| Refusal::not_found("Node", id))
}

/// With no image, it gets the one that it has.
pub fn rebuild_by_name(
    draft: &mut Draft,
    ident: &str,
    image: Option<&PayloadRequest>,
) -> Result<Instance, Refusal> {
    let mut instance = draft.require::<Instance>(ident)?;
    if instance.stack.is_some() && image.is_some() {
        return Err(Refusal::conflict("The instance is a stack's. Change its image in the template."));
    }
    let image = image.map_or_else(|| Ok(instance.payload.clone()), |image| Payload::new(draft, image))?;
    instance.rebuild_with(draft, image)?;
    Ok(draft.put_announced(instance))
}
