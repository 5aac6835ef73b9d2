//! An instance as a member of a group. It claims its node first, and deploys once the whole group has.

use ironlease_types::{Id, Refusal};

use super::attempts::{begin_attempt, with_deploy};
use super::{Attachment, interfaces};
use crate::decisions::network::VifRequest;
use crate::records::{Claim, Group, Instance, Node, Slot};
use crate::transaction::Draft;

impl Group {
    pub(crate) fn member_name(&self, number: usize) -> String {
        format!("{}-{number}", self.name)
    }

    pub(crate) fn add_member(
        &self,
        draft: &mut Draft,
        number: usize,
        (node, slot): (Id<Node>, Option<Slot>),
    ) -> Result<(), Refusal> {
        let mut member = Instance {
            id: draft.new_id(),
            name: self.member_name(number),
            group: Some(self.id),
            is_reserving: true,
            node: Some(node),
            slot,
            created_at: draft.now,
            ..(*self.template).clone()
        };
        let on = |id: &Id<_>| {
            Attachment::New(VifRequest { network: Some(id.to_string()), ..VifRequest::default() })
        };
        interfaces::attach(draft, &mut member, &Vec::from_iter(self.networks.iter().map(on)), &|_| false)?;
        let mut node = draft.get(node).ok_or_else(|| Refusal::not_found("Node", node))?;
        node.set_claim(Some(Claim::Instance(member.id)));
        draft.put(node);
        draft.create(member).map(drop)
    }
}

impl Instance {
    /// Deploys on the node that it has reserved. If that can no longer be had, its next step looks for another.
    pub(super) fn start_reserved(&mut self, draft: &mut Draft, mut node: Node) {
        node.set_claim(None);
        match node.is_free().then(|| with_deploy(draft, self, node.clone())) {
            Some(Ok(node)) => {
                self.is_reserving = false;
                begin_attempt(draft, self, node);
            }
            _ => self.release_reserved(draft, node),
        }
    }

    /// The machine has not been touched, so it needs no cleaning.
    pub(super) fn release_reserved(&mut self, draft: &mut Draft, mut node: Node) {
        node.set_claim(None);
        draft.put(node);
        (self.node, self.slot, self.is_reserving) = (None, None, false);
    }
}
