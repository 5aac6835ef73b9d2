//! A node's network ports, and their bonds.

use ironlease_types::{Id, Object, Unknown, is_default};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::records::{Fields, Node, PortGroup, Summary, Tag};

/// What users set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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

impl Fields for PortSettings {
    fn summary(&self, uuid: Uuid) -> Summary<'_> {
        Summary::Port { uuid, node: self.node, address: &self.address }
    }

    fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        vec![("address", self.address.clone())]
    }

    fn tags(&self) -> Vec<Tag> {
        let vif = self.vif.as_deref().map(|vif| Tag::PortWith(vif.into()));
        [Tag::PortOf(self.node)].into_iter().chain(self.group.map(Tag::InPortGroup)).chain(vif).collect()
    }

    fn node(&self) -> Option<Id<Node>> {
        Some(self.node)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortGroupSettings {
    pub node: Id<Node>,
    pub name: Option<String>,
    pub address: Option<String>,
    pub mode: String,
    pub standalone_ports_supported: bool,
    /// Its ports all have the same.
    pub physical_network: Option<String>,
    pub category: Option<String>,
    pub properties: Object,
    pub extra: Object,
    /// The tenant's virtual interface that is attached to it.
    pub vif: Option<String>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Fields for PortGroupSettings {
    fn summary(&self, uuid: Uuid) -> Summary<'_> {
        Summary::Portgroup { uuid, node: self.node, name: self.name(), address: self.address.as_deref() }
    }

    fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        self.address.iter().map(|address| ("address", address.clone())).collect()
    }

    fn tags(&self) -> Vec<Tag> {
        let vif = self.vif.as_deref().map(|vif| Tag::PortGroupWith(vif.into()));
        [Tag::PortGroupOf(self.node)].into_iter().chain(vif).collect()
    }

    fn node(&self) -> Option<Id<Node>> {
        Some(self.node)
    }
}
