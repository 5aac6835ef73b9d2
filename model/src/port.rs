//! A node's network ports.

pub mod group;
mod link;
pub mod vif;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::group::PortGroup;
use crate::names::{MAX_NAME_CHARS, check_length, check_name, quoted};
use crate::node::Node;
pub use crate::plain::{MAX_PER_NODE as MAX_PORTS_PER_NODE, create, update};
use crate::plain::{Plain, Settings, join_node};
use crate::{Draft, Id, Object, Refusal, Tag, Unknown, is_default};

pub type Port = Plain<PortSettings>;

/// What users set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortSettings {
    pub node: Id<Node>,
    /// Stored in lower case, with colons.
    pub address: String,
    pub name: Option<String>,
    pub description: Option<String>,
    pub vendor: Option<String>,
    pub category: Option<String>,
    pub physical_network: Option<String>,
    pub pxe_enabled: bool,
    pub local_link_connection: Object,
    pub extra: Object,
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<Id<PortGroup>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_smartnic: bool,
    /// The opposite of Ironic's `available_for_dynamic_portgroup`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shuns_dynamic_groups: bool,
    /// The tenant's virtual interface that is attached to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vif: Option<String>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl PortSettings {
    pub fn new(node: Id<Node>, address: String) -> Self {
        Self {
            node,
            address,
            name: None,
            description: None,
            vendor: None,
            category: None,
            physical_network: None,
            pxe_enabled: true,
            local_link_connection: Object::default(),
            extra: Object::default(),
            group: None,
            is_smartnic: false,
            shuns_dynamic_groups: false,
            vif: None,
            unknown: Unknown::new(),
        }
    }
}

impl Settings for PortSettings {
    fn unknown(&mut self) -> &mut Unknown {
        &mut self.unknown
    }

    fn summary(&self) -> Value {
        json!({"node": self.node, "address": self.address})
    }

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

    fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        vec![("address", self.address.clone())]
    }

    fn tags(&self) -> Vec<Tag> {
        [Tag::PortOf(self.node)].into_iter().chain(self.group.map(Tag::InPortGroup)).collect()
    }

    fn node(&self) -> Option<Id<Node>> {
        Some(self.node)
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
        let is_held = draft.peek(port.settings.node).is_some_and(Node::in_maintenance);
        match port.settings.vif.as_deref().filter(|_| !is_held) {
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

/// Takes colons, hyphens, Cisco's dots or no separator, in either case.
pub fn normalize_mac(address: &str) -> Result<String, Refusal> {
    let groups: Vec<_> = address.trim().split([':', '-', '.']).collect();
    let is_grouped =
        matches!(groups.len(), 1 | 3 | 6) && groups.iter().all(|group| group.len() == 12 / groups.len());
    match hex::decode(groups.concat()) {
        Ok(bytes) if is_grouped => {
            Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"))
        }
        _ => Err(Refusal::invalid(format!(
            "'{}' is not a MAC address. Write it like 52:54:00:12:34:56.",
            quoted(address)
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mac_addresses_read_as_people_write_them() {
        for written in ["52:54:00:AB:cd:EF", "52-54-00-ab-cd-ef", "5254.00ab.cdef", " 525400ABCDEF\r"] {
            assert_eq!(normalize_mac(written).unwrap(), "52:54:00:ab:cd:ef");
        }
        for junk in ["", "52:54:00:ab:cd", "52:54:00:ab:cd:eg", "5:254:00:ab:cd:ef", "é2:54:00:ab:cd:ef"] {
            assert!(normalize_mac(junk).is_err(), "{junk}");
        }
    }
}
