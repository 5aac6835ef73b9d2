//! Port groups: the ports of one node that are bonded.

use ironlease_types::Refusal;
use ironlease_types::names::{MAX_NAME_CHARS, check_length, check_name, normalize_mac, quoted};

use super::check_network;
use crate::cache::Fleet;
use crate::decisions::plain::{Settings, join, join_node};
use crate::records::{Node, Port, PortGroup, PortGroupSettings, PortSettings, Tag};
use crate::transaction::Draft;

/// A change of the group's physical network rewrites them all in one transaction.
pub const MAX_PORTS_PER_GROUP: usize = 32;
pub const DEFAULT_MODE: &str = "active-backup";

impl PortGroup {
    pub fn ports<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Port> + use<'a> {
        fleet.listed(&Tag::InPortGroup(self.id))
    }

    fn require_empty(&self, fleet: &Fleet) -> Result<(), Refusal> {
        match self.ports(fleet).next() {
            Some(port) => Err(Refusal::invalid(format!(
                "The port group {} has ports, such as {}. Take them out of it first.",
                self.id, port.settings.address
            ))),
            None => Ok(()),
        }
    }
}

impl Settings for PortGroupSettings {
    fn admitted(mut self, draft: &mut Draft, old: Option<&PortGroup>) -> Result<Self, Refusal> {
        self.name.as_deref().map_or(Ok(()), |name| check_name("port group name", name))?;
        check_length("mode", Some(&self.mode), MAX_NAME_CHARS)?;
        check_network(self.category.as_deref(), self.physical_network.as_deref())?;
        self.address = self.address.as_deref().map(normalize_mac).transpose()?;
        join_node(draft, &self, old, Tag::PortGroupOf)?;
        if let Some(old) = old.filter(|old| old.settings.node != self.node) {
            old.require_empty(draft.fleet)?;
        }
        if let Some(old) = old.filter(|old| old.settings.physical_network != self.physical_network) {
            for mut port in old.ports(draft.fleet).cloned() {
                port.settings.physical_network.clone_from(&self.physical_network);
                port.updated_at = Some(draft.now);
                draft.put(port);
            }
        }
        Ok(self)
    }

    fn permit_change(&self, new: &Self, node: &Node) -> Result<(), Refusal> {
        if new.node == self.node { Ok(()) } else { node.require_out_of_service("A port group's node") }
    }

    fn permit_deletion(group: &PortGroup, draft: &Draft) -> Result<(), Refusal> {
        group.require_empty(draft.fleet)
    }
}

/// Checks a port against its group. A group without a physical network takes that of its only port.
pub(super) fn admit(draft: &mut Draft, port: &PortSettings, old: Option<&Port>) -> Result<(), Refusal> {
    let Some(id) = port.group else { return Ok(()) };
    let stayed = old.filter(|old| old.settings.group == port.group).and_then(|_| draft.get(id));
    let mut group = match stayed {
        Some(group) => group,
        None => join(draft, id, &Tag::InPortGroup(id), MAX_PORTS_PER_GROUP)?,
    };
    if group.settings.node != port.node {
        return Err(Refusal::invalid(format!("The port group {id} belongs to another node than the port.")));
    }
    let is_alone = group.ports(draft.fleet).all(|other| old.is_some_and(|old| old.id == other.id));
    match &group.settings.physical_network {
        network if *network == port.physical_network => {}
        None if is_alone => {
            group.settings.physical_network.clone_from(&port.physical_network);
            group.updated_at = Some(draft.now);
            draft.put(group);
        }
        network => {
            return Err(Refusal::conflict(format!(
                "The ports of the port group {id} have the physical_network {}. Give this port the same.",
                network.as_deref().map_or("null".into(), quoted)
            )));
        }
    }
    Ok(())
}

impl PortGroup {
    /// Its own, or else that of the port which stands for it.
    pub(crate) fn bond_address<'a>(&'a self, fleet: &'a Fleet) -> Option<&'a str> {
        let first =
            || self.ports(fleet).map(|port| &port.settings).min_by_key(|it| (!it.pxe_enabled, &it.address));
        self.settings.address.as_deref().or_else(|| Some(&first()?.address))
    }
}
