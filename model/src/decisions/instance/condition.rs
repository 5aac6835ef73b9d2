//! Keeps an instance true to what operations on its node, whoever asked for them, did to its machine.
//!
//! An instance that is in error and still has its node is *down*: its disk is kept, and it is active again
//! once its system has been started.

use ironlease_types::{CheckedImage, Fault};

use crate::cache::Fleet;
use crate::records::{Claim, Instance, InstanceState, Node};
use crate::transaction::Draft;

impl Node {
    pub(crate) fn instance<'a>(&self, fleet: &'a Fleet) -> Option<&'a Instance> {
        if let Some(Claim::Instance(id)) = self.claim { fleet.get(id) } else { None }
    }
}

impl Instance {
    pub(crate) fn waits_for_its_machine(&self, fleet: &Fleet) -> bool {
        self.state == InstanceState::Error
            && self.hint.as_ref().is_some_and(|hint| hint.fault == Fault::Host)
            && self.rivals(fleet).into_iter().all(|id| fleet.get(id).is_some_and(Node::is_known_off))
    }

    fn settle_as(&mut self, state: InstanceState) {
        if self.rebuild.is_none() {
            self.state = state;
        }
    }
}

fn follower(draft: &mut Draft, node: &Node) -> Option<Instance> {
    let instance = draft.get(node.instance(draft.fleet)?.id)?;
    (instance.state != InstanceState::Deleting && !instance.is_deploying()).then_some(instance)
}

/// For a node whose failure may have left the tenant's system down.
pub(crate) fn note_down(draft: &mut Draft, node: &Node) {
    if let Some(mut instance) = follower(draft, node) {
        instance.hint = node.failure.as_ref().map(|failure| failure.hint.clone());
        instance.settle_as(InstanceState::Error);
        draft.put(instance);
    }
}

/// For a node whose rebuild failed before it touched the machine.
pub(crate) fn note_refusal(draft: &mut Draft, node: &Node) {
    if let Some(mut instance) = follower(draft, node).filter(|it| it.state == InstanceState::Active) {
        instance.hint = node.failure.as_ref().map(|failure| failure.hint.clone());
        draft.put(instance);
    }
}

/// For a node that has started the tenant's system again.
pub(crate) fn note_running(draft: &mut Draft, node: &Node) {
    if let Some(mut instance) = follower(draft, node).filter(Instance::is_down) {
        instance.hint = None;
        instance.settle_as(InstanceState::Active);
        draft.put(instance);
    }
}

/// For a node that has deployed what its `instance_info` names.
pub(crate) fn note_rebuilt(draft: &mut Draft, node: &Node, image: Option<CheckedImage>) {
    let Some(mut instance) = follower(draft, node) else { return };
    if let Some(location) = node.settings.request().ok().and_then(|request| request.location()) {
        instance.payload.replace_image(location);
    }
    (instance.checked, instance.hint) = (image.or(instance.checked.take()), None);
    instance.settle_as(InstanceState::Active);
    draft.put(instance);
}
