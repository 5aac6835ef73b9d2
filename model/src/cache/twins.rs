//! The index that finds two nodes for one machine.

use std::collections::BTreeSet;

use ironlease_types::Id;
use ironlease_types::hardware::{BmcAddress, Machine};
use uuid::Uuid;

use crate::records::{Node, NodeSettings};

/// The nodes, by their addresses and their machines' identities.
#[derive(Default)]
pub(crate) struct TwinIndex(BTreeSet<(Uuid, Id<Node>)>);

impl TwinIndex {
    pub(crate) const ANY_SYSTEM: &str = "/any";
    pub(crate) const ONLY_SYSTEM: &str = "/only";

    pub(crate) fn replace(&mut self, old: Option<&Node>, new: Option<&Node>) {
        let [before, after] = [old, new].map(|node| {
            node.map(|Node { settings, machine, .. }| {
                (settings.driver, settings.driver_info.shown(), &settings.conductor_group, machine)
            })
        });
        if before != after {
            old.into_iter().flat_map(Self::entries).for_each(|entry| _ = self.0.remove(&entry));
            self.0.extend(new.into_iter().flat_map(Self::entries));
        }
    }

    fn entries(node: &Node) -> Vec<(Uuid, Id<Node>)> {
        let mut keys: Vec<_> = node.machine.as_deref().into_iter().flat_map(identity_keys).collect();
        if let Some(address) = node.settings.bmc_address() {
            let systems = match &address.system {
                Some(system) => &[system, Self::ANY_SYSTEM][..],
                None => &[Self::ONLY_SYSTEM],
            };
            keys.extend(systems.iter().map(|system| node.settings.address_key(&address, system)));
        }
        keys.into_iter().map(|key| (key, node.id)).collect()
    }

    pub(crate) fn under(&self, key: Uuid) -> impl Iterator<Item = Id<Node>> {
        self.0.range((key, Id::new(Uuid::nil()))..=(key, Id::new(Uuid::max()))).map(|(_, id)| *id)
    }
}

impl NodeSettings {
    /// Conductor groups may have networks of their own, with the same addresses.
    pub(crate) fn address_key(&self, address: &BmcAddress, system: &str) -> Uuid {
        Id::<()>::derived(&[&self.conductor_group, &address.bmc, system].map(str::as_bytes)).uuid()
    }
}

/// Machines that may be the same share one.
pub(crate) fn identity_keys(machine: &Machine) -> impl Iterator<Item = Uuid> {
    let in_any_order = machine.uuid.map(|uuid| {
        let mut bytes = uuid.into_bytes();
        bytes.sort_unstable();
        Uuid::from_bytes(bytes)
    });
    let serial = machine.serial.as_ref().map(|serial| Id::<()>::derived(&[serial.as_bytes()]).uuid());
    in_any_order.into_iter().chain(serial)
}
