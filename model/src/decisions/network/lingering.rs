//! Addresses that a machine may go on using although their port no longer gives them to it.
//!
//! Invariant: such an address goes to no other machine until this one is known to have stopped, or to
//! have been deployed without it.

use std::net::IpAddr;

use ironlease_types::Id;

use crate::cache::Fleet;
use crate::records::{FixedAddress, Lingering, Network, Node, Tag, Vif};
use crate::transaction::Draft;

impl Vif {
    /// The nodes on whose machines an address lingers.
    pub(crate) fn lingering_nodes(
        fleet: &Fleet,
        network: Id<Network>,
        address: IpAddr,
    ) -> impl Iterator<Item = Id<Node>> {
        let vifs = fleet.listed::<Self>(&Tag::Lingering(network, address));
        vifs.flat_map(|vif| &vif.lingering)
            .filter(move |entry| entry.addresses.iter().any(|fixed| fixed.address == address))
            .map(|entry| entry.node)
    }

    /// The node of the instance that it is attached to.
    pub(crate) fn node<'a>(&self, fleet: &'a Fleet) -> Option<&'a Node> {
        fleet.get(fleet.get(self.instance?)?.node?)
    }

    /// Notes those of its present addresses that the node's machine was told of.
    pub(crate) fn linger_on(&mut self, node: &Node) {
        self.linger(node.id, node.told_addresses());
    }

    pub(crate) fn linger(&mut self, node: Id<Node>, told: Option<Vec<IpAddr>>) {
        let mut addresses = self.take_lingering(node);
        for fixed in &self.addresses {
            if !addresses.contains(fixed) && told.as_ref().is_none_or(|told| told.contains(&fixed.address)) {
                addresses.push(*fixed);
            }
        }
        self.put_lingering(node, addresses);
    }

    /// For the node that it is attached to, on which the addresses that it has need no note.
    pub(crate) fn trim_lingering(&mut self, node: Id<Node>) {
        let mut addresses = self.take_lingering(node);
        addresses.retain(|fixed| !self.addresses.contains(fixed));
        self.put_lingering(node, addresses);
    }

    pub(crate) fn take_lingering(&mut self, node: Id<Node>) -> Vec<FixedAddress> {
        self.lingering.extract_if(.., |entry| entry.node == node).flat_map(|entry| entry.addresses).collect()
    }

    pub(crate) fn put_lingering(&mut self, node: Id<Node>, addresses: Vec<FixedAddress>) {
        self.lingering.extend((!addresses.is_empty()).then_some(Lingering { node, addresses }));
    }

    /// Writes it. One that nobody has any more stays only for as long as an address of it lingers, or a network
    /// service has its port.
    pub(crate) fn save(mut self, draft: &mut Draft) {
        match (self.is_implicit && self.instance.is_none(), self.lingering.is_empty()) {
            (true, true) if self.in_fabric.is_none() => draft.delete(self.id),
            (true, _) => {
                (self.addresses, self.stack) = (Vec::new(), None);
                draft.put(self);
            }
            (false, _) => draft.put(self),
        }
    }

    /// For a machine that is known to use no address but those in `kept`.
    pub(crate) fn free_lingering(draft: &mut Draft, node: Id<Node>, kept: &[IpAddr]) {
        let fleet = draft.fleet;
        for id in fleet.tagged::<Self>(&Tag::LingersOn(node)) {
            let Some(mut vif) = draft.get(id) else { continue };
            let mut addresses = vif.take_lingering(node);
            addresses.retain(|fixed| kept.contains(&fixed.address));
            vif.put_lingering(node, addresses);
            if vif.node(fleet).is_some_and(|own| own.id == node) {
                vif.trim_lingering(node);
            }
            vif.save(draft);
        }
    }
}
