//! What nodes and instances ask of a network service, which hands out addresses and programs the switches.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use strum::Display;
use uuid::Uuid;

use crate::{Architecture, Object};

/// Why an agent runs. Each has a network of its own, which the setting and the `driver_info` key `PURPOSE_network` name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Purpose {
    Provisioning,
    Cleaning,
    Inspection,
    Rescuing,
    Servicing,
}

/// All that the service is to have of one node. Whatever else it has of that node is to go.
#[derive(Clone, Debug, PartialEq)]
pub struct Wish {
    pub cluster: Uuid,
    pub node: Uuid,
    /// Of all its interfaces and bonds.
    pub mac_addresses: Vec<String>,
    /// Whether a switch must be programmed before a port counts as connected.
    pub is_switched: bool,
    /// The tenant's virtual interfaces that are to be connected.
    pub vifs: Vec<(String, Link)>,
    /// Those without which a first deploy is pointless, whether or not they are connected yet.
    pub needed_vifs: Vec<String>,
    pub for_agent: Option<AgentPorts>,
    /// Unset for a machine that is not to boot from the network.
    pub boot: Option<NetworkBoot>,
}

/// Ports that are made for an agent, and deleted after it.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentPorts {
    pub purpose: Purpose,
    /// The node's own choice, by name or id.
    pub network: Option<String>,
    pub links: Vec<Link>,
    /// The agent has its addresses from the node, so it can do without a network being named.
    pub has_static_addresses: bool,
}

/// A machine's interface, or a bond of several.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub mac_address: String,
    pub physical_network: Option<String>,
    /// The switch port of each cable.
    pub cables: Vec<Object>,
    pub bond: Option<Bond>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bond {
    pub id: Uuid,
    pub name: Option<String>,
    pub mode: String,
    pub properties: Object,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NetworkBoot {
    /// A conductor's `public_url`.
    pub conductor: String,
    /// The file of iPXE that its firmware can start.
    pub ipxe: &'static str,
    pub is_by_http: bool,
}

pub const BIOS_IPXE: &str = "undionly.kpxe";
pub const UEFI_IPXE: &str = "snponly.efi";
pub const ARM_IPXE: &str = "snponly-arm64.efi";

impl NetworkBoot {
    pub fn ipxe_for(architecture: Option<Architecture>, is_bios: bool) -> &'static str {
        match architecture {
            Some(Architecture::Aarch64) => ARM_IPXE,
            _ if is_bios => BIOS_IPXE,
            _ => UEFI_IPXE,
        }
    }
}

/// One that this cluster has had made.
#[derive(Clone, Debug, PartialEq)]
pub struct MadePort {
    pub id: String,
    /// The node whose agent it is for, or the VIF that it stands for.
    pub owner: Option<Uuid>,
    pub addresses: Vec<IpAddr>,
}

/// What is recorded of an instance's or a stack's port, which somebody may have deleted or edited in the service.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordedPort {
    pub id: String,
    pub addresses: Vec<IpAddr>,
}

impl RecordedPort {
    /// How it differs from what the service has, and the remedy.
    pub fn drift(&self, found: Option<&MadePort>) -> Option<&'static str> {
        match found {
            None => Some(
                "has been deleted in the network service. Delete its instance or stack, and create that again.",
            ),
            Some(found) if self.addresses.iter().all(|address| found.addresses.contains(address)) => None,
            Some(_) => {
                Some("has lost an address in the network service that its machine was given. Put that back.")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FabricNetwork {
    pub id: Uuid,
    /// The project that has made it.
    pub owner: String,
    pub facts: NetworkFacts,
    /// Those whose addresses the service hands out.
    pub subnets: Vec<FabricSubnet>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NetworkFacts {
    /// The project that may use it. Unset if every project may.
    pub project: Option<String>,
    /// Empty if it can be on any.
    pub physical_networks: Vec<String>,
    /// No cable leads to it until a switch is programmed.
    pub is_switched: bool,
    pub mtu: Option<u64>,
}

impl NetworkFacts {
    /// With no project, it is an admin who asks.
    pub fn admits(&self, project: Option<&str>) -> bool {
        self.project.as_deref().zip(project).is_none_or(|(own, asking)| own == asking)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FabricSubnet {
    pub id: Uuid,
    pub name: Option<String>,
    pub cidr: IpNet,
    pub gateway: Option<IpAddr>,
    pub dns_nameservers: Vec<IpAddr>,
    /// Each destination, with its next hop.
    pub routes: Vec<(IpNet, IpAddr)>,
}

/// A port for an instance or a stack.
#[derive(Clone, Debug, PartialEq)]
pub struct PortOrder {
    pub cluster: Uuid,
    pub vif: Uuid,
    pub network: Uuid,
    /// The project that the request was confined to.
    pub project: Option<String>,
    /// Empty asks for one of each IP version that the network has.
    pub addresses: Vec<AddressOrder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AddressOrder {
    pub subnet: Option<Uuid>,
    pub address: Option<IpAddr>,
    /// Another will do if that one cannot be had.
    #[serde(default)]
    pub is_preference: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OrderedPort {
    pub id: String,
    pub network: FabricNetwork,
    /// Each with its subnet.
    pub addresses: Vec<(Uuid, IpAddr)>,
}
