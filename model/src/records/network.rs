//! Networks, their subnets, and the holders of their addresses.

use std::net::IpAddr;

use ipnet::IpNet;
use ironlease_types::fabric::{AddressOrder, NetworkFacts, RecordedPort};
use ironlease_types::{Evidence, Id, MASK, Timestamp, Unknown, is_default};
use serde::{Deserialize, Serialize};

use super::{Instance, Kind, Node, Record, Stack, Subject, Summary, Tag, Trouble};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Network {
    pub id: Id<Network>,
    pub name: String,
    /// Its name comes from a template's hidden parameter, so its events leave that out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) name_is_hidden: bool,
    /// The stack that will delete it.
    pub stack: Option<Id<Stack>>,
    /// Set for the copy of a network service's own, which has the same id and hands out the addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_fabric: Option<NetworkFacts>,
    pub created_at: Timestamp,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Network {
    pub fn shown_name(&self) -> &str {
        if self.name_is_hidden { MASK } else { &self.name }
    }
}

impl Record for Network {
    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::Network { uuid: self.id.uuid(), name: self.shown_name() })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subnet {
    pub id: Id<Subnet>,
    pub network: Id<Network>,
    pub settings: SubnetSettings,
    /// A network service's, each with its next hop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) routes: Vec<(IpNet, IpAddr)>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) in_fabric: Option<Box<FabricPort>>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

/// The port in a network service that a VIF stands for. Its addresses never change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FabricPort {
    pub state: PortState,
    /// The project that asked for it, unless an admin did.
    pub project: Option<String>,
    /// Set while the service refuses to delete it.
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PortState {
    Ordered(Vec<AddressOrder>),
    /// With the service's id of it.
    Made(String),
    /// The service may have made it all the same.
    Failed(Evidence),
}

impl Vif {
    pub fn fabric_port(&self) -> Option<&str> {
        if let PortState::Made(id) = &self.in_fabric.as_ref()?.state { Some(id) } else { None }
    }

    pub fn recorded_port(&self) -> Option<RecordedPort> {
        let id = self.fabric_port().filter(|_| !self.is_leaving())?.into();
        Some(RecordedPort { id, addresses: self.addresses.iter().map(|fixed| fixed.address).collect() })
    }

    pub(crate) fn awaits_port(&self) -> bool {
        self.in_fabric.as_ref().is_some_and(|port| matches!(port.state, PortState::Ordered(_)))
    }

    pub(crate) fn failure(&self) -> Option<&Evidence> {
        if let PortState::Failed(why) = &self.in_fabric.as_ref()?.state { Some(why) } else { None }
    }

    /// Whether it stays only until a network service has deleted its port.
    pub(crate) fn is_leaving(&self) -> bool {
        self.in_fabric.is_some() && self.is_implicit && self.instance.is_none() && self.lingering.is_empty()
    }

    /// Why that has yet to happen.
    pub fn trouble(&self) -> Option<&Evidence> {
        Some(&self.in_fabric.as_ref()?.trouble.as_ref()?.evidence)
    }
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
            .chain((self.awaits_port() || self.is_leaving()).then_some(Tag::Pending(Kind::Vif)))
            .chain(lingering().map(|fixed| Tag::Lingering(self.network, fixed.address)))
            .collect()
    }

    fn concerns(&self) -> Vec<Subject> {
        self.instance.filter(|_| self.in_fabric.is_some()).map(Subject::Instance).into_iter().collect()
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
