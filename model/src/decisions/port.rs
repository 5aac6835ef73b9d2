//! A node's network ports.

pub mod group;
mod link;
pub mod vif;

use ironlease_types::Refusal;
use ironlease_types::names::{MAX_NAME_CHARS, check_length, check_name, normalize_mac};

pub use crate::decisions::plain::{MAX_PER_NODE as MAX_PORTS_PER_NODE, create, update};
use crate::decisions::plain::{Settings, join_node};
use crate::records::{Node, Port, PortSettings, Tag};
use crate::transaction::Draft;

impl Settings for PortSettings {
    fn admitted(mut self, draft: &mut Draft, old: Option<&Port>) -> Result<Self, Refusal> {
        self.name.as_deref().map_or(Ok(()), |name| check_name("port name", name))?;
        check_length("description", self.description.as_deref(), MAX_NAME_CHARS)?;
        check_length("vendor", self.vendor.as_deref(), 32)?;
        check_network(self.category.as_deref(), self.physical_network.as_deref())?;
        self.address = normalize_mac(&self.address)?;
        // What was stored before links were checked must not stand in the way of other changes.
        let link = |port: &Self| (port.local_link_connection.clone(), port.is_smartnic);
        if old.is_none_or(|old| link(&old.settings) != link(&self)) {
            self.local_link_connection = link::normalized(&self.local_link_connection, self.is_smartnic)?;
        }
        join_node(draft, &self, old, Tag::PortOf)?;
        group::admit(draft, &self, old)?;
        Ok(self)
    }

    fn permit_change(&self, new: &Self, node: &Node) -> Result<(), Refusal> {
        if new.address != self.address && node.is_claimed() && !node.in_maintenance() {
            return Err(Refusal::conflict(format!(
                "Node {} has an instance, so a port's address can change only in maintenance.",
                node.label()
            )));
        }
        let cabling = |port: &Self| {
            (port.group, port.pxe_enabled, port.local_link_connection.clone(), port.physical_network.clone())
        };
        if cabling(new) == cabling(self) {
            return Ok(());
        }
        node.require_out_of_service("A port's group, pxe_enabled, local_link_connection or physical_network")
    }

    fn permit_deletion(port: &Port, draft: &Draft) -> Result<(), Refusal> {
        let is_in_use = |node: &Node| node.settings.uses_fabric() && !node.in_maintenance();
        match port.settings.vif.as_deref().filter(|_| draft.peek(port.settings.node).is_some_and(is_in_use)) {
            Some(vif) => Err(Refusal::conflict(format!(
                "The VIF {vif} is attached to the port. Detach it, or put the node into maintenance."
            ))),
            None => Ok(()),
        }
    }
}

/// What ports and their groups both have.
fn check_network(category: Option<&str>, physical_network: Option<&str>) -> Result<(), Refusal> {
    if physical_network == Some("") {
        return Err(Refusal::invalid("physical_network is empty. Name a network, or leave it out."));
    }
    check_length("category", category, 80)?;
    check_length("physical_network", physical_network, 64)
}
