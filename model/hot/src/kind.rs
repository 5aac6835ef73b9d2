//! The resource types that Ironlease has.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{TemplateError, unknown};
use crate::properties::schema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Server,
    Port,
    Net,
    Subnet,
    KeyPair,
    SecurityGroup,
    ServerGroup,
    RandomString,
    Value,
    None,
    CloudConfig,
    SoftwareConfig,
    MultipartMime,
    /// A group or a nested template itself.
    Container,
}

const TYPES: [(&str, Kind); 14] = [
    ("OS::Heat::CloudConfig", Kind::CloudConfig),
    ("OS::Heat::MultipartMime", Kind::MultipartMime),
    ("OS::Heat::None", Kind::None),
    ("OS::Heat::RandomString", Kind::RandomString),
    ("OS::Heat::ResourceGroup", Kind::Container),
    ("OS::Heat::SoftwareConfig", Kind::SoftwareConfig),
    ("OS::Heat::Value", Kind::Value),
    ("OS::Neutron::Net", Kind::Net),
    ("OS::Neutron::Port", Kind::Port),
    ("OS::Neutron::SecurityGroup", Kind::SecurityGroup),
    ("OS::Neutron::Subnet", Kind::Subnet),
    ("OS::Nova::KeyPair", Kind::KeyPair),
    ("OS::Nova::Server", Kind::Server),
    ("OS::Nova::ServerGroup", Kind::ServerGroup),
];

impl Kind {
    pub(crate) fn of(type_name: &str) -> Option<Self> {
        TYPES.iter().find(|(name, _)| *name == type_name).map(|(_, kind)| *kind)
    }

    /// What `get_attr` may ask for. `None` also answers any other name, with null.
    pub fn attributes(self) -> &'static [&'static str] {
        match self {
            Self::Server => &["name", "networks", "addresses", "first_address", "show"],
            Self::Port => {
                &["name", "fixed_ips", "network_id", "mac_address", "subnets", "device_id", "status", "show"]
            }
            Self::Net => &["name", "subnets", "status", "show"],
            Self::Subnet => &[
                "name",
                "cidr",
                "gateway_ip",
                "network_id",
                "allocation_pools",
                "dns_nameservers",
                "ip_version",
                "show",
            ],
            Self::KeyPair => &["public_key", "show"],
            Self::SecurityGroup | Self::ServerGroup => &["show"],
            Self::RandomString | Self::Value => &["value"],
            Self::CloudConfig | Self::SoftwareConfig | Self::MultipartMime => &["config"],
            Self::None | Self::Container => &[],
        }
    }
}

pub(crate) fn unsupported_type(name: &str) -> TemplateError {
    let names = TYPES.map(|(name, _)| name);
    let is_typo = names.iter().any(|known| name.len() < 64 && strsim::osa_distance(name, known) <= 2);
    if is_typo || !(name.starts_with("OS::") || name.starts_with("AWS::")) {
        return unknown("resource type", name, names);
    }
    TemplateError::new(format!(
        "the resource type `{name}` is not supported; remove the resource, or map its type to OS::Heat::None in \
         the resource_registry"
    ))
}

pub struct ResourceType {
    pub name: &'static str,
    /// The `properties` of Heat's `/resource_types/{type}`.
    pub properties: Value,
    pub attributes: &'static [&'static str],
}

pub fn resource_types() -> Vec<ResourceType> {
    let describe = |(name, kind): (_, Kind)| ResourceType {
        name,
        properties: schema::of(kind).describe(),
        attributes: match kind {
            Kind::Container => &["refs", "refs_map", "attributes", "removed_rsrc_list"],
            _ => kind.attributes(),
        },
    };
    TYPES.map(describe).into()
}
