//! Networks, their subnets, and the holders of their addresses.

use std::net::IpAddr;

use ipnet::IpNet;
use ironlease_types::{Id, MASK, Timestamp, Unknown, is_default};
use serde::{Deserialize, Serialize};

use super::{Instance, Node, Record, Stack, Summary, Tag};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Network {
    pub id: Id<Network>,
    pub name: String,
    /// Its name comes from a template's hidden parameter, so its events leave that out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) name_is_hidden: bool,
    /// The stack that will delete it.
    pub stack: Option<Id<Stack>>,
    pub created_at: Timestamp,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Network {
    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::Network {
            uuid: self.id.uuid(),
            name: if self.name_is_hidden { MASK } else { &self.name },
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subnet {
    pub id: Id<Subnet>,
    pub network: Id<Network>,
    pub settings: SubnetSettings,
    /// The stack that will delete it.
    pub stack: Option<Id<Stack>>,
    /// It hands out no more addresses. Deleting takes two commits, because the first cannot see an
    /// address that another conductor is handing out at that moment.
    pub(crate) closing: bool,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Subnet {
    fn tags(&self) -> Vec<Tag> {
        vec![Tag::SubnetOf(self.network)]
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::Subnet { uuid: self.id.uuid(), network: self.network, cidr: self.settings.cidr })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubnetSettings {
    pub name: Option<String>,
    pub cidr: IpNet,
    pub gateway: Option<IpAddr>,
    /// First and last address of each range that is handed out unasked. Empty means all.
    pub pools: Vec<(IpAddr, IpAddr)>,
    pub dns_nameservers: Vec<IpAddr>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Vif {
    pub id: Id<Vif>,
    pub name: Option<String>,
    pub network: Id<Network>,
    pub mac_address: String,
    pub addresses: Vec<FixedAddress>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lingering: Vec<Lingering>,
    /// The instance that it is attached to.
    pub instance: Option<Id<Instance>>,
    /// It was made for that instance, and goes with it.
    pub is_implicit: bool,
    /// That instance's request named its address, so it can be given no other.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_fixed_ip: bool,
    /// The stack that will delete it.
    pub stack: Option<Id<Stack>>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Vif {
    fn unique_values(&self) -> Vec<(&'static str, String)> {
        self.addresses.iter().map(|fixed| ("address", unique_address(self.network, fixed.address))).collect()
    }

    fn tags(&self) -> Vec<Tag> {
        let lingering = || self.lingering.iter().flat_map(|entry| &entry.addresses);
        let subnets = self.addresses.iter().chain(lingering()).map(|fixed| Tag::VifOn(fixed.subnet));
        let nodes = self.lingering.iter().map(|entry| Tag::LingersOn(entry.node));
        subnets
            .chain(nodes)
            .chain(lingering().map(|fixed| Tag::Lingering(self.network, fixed.address)))
            .collect()
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::Vif {
            uuid: self.id.uuid(),
            network: self.network,
            addresses: &self.addresses,
            instance: self.instance,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FixedAddress {
    pub subnet: Id<Subnet>,
    pub address: IpAddr,
}

pub(crate) fn unique_address(network: Id<Network>, address: IpAddr) -> String {
    format!("{network}/{address}")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lingering {
    pub node: Id<Node>,
    pub addresses: Vec<FixedAddress>,
}
