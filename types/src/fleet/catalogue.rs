//! What instances are made from: images, networks and key pairs.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Time;
use crate::hardware::BootMode;
use crate::{Architecture, ImageFormat};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewImage {
    pub name: String,
    pub url: String,
    pub checksum: Option<String>,
    /// This and the next two stand in place of what the image's content shows.
    pub architecture: Option<Architecture>,
    /// For an image that boots in only one.
    pub boot_mode: Option<BootMode>,
    /// What a disk image takes once it is unpacked.
    pub disk_bytes: Option<u64>,
    /// For instances that name none.
    pub boot_check: Option<String>,
}

/// An image of the catalogue.
#[derive(Serialize, JsonSchema)]
pub struct ImageView {
    pub uuid: Uuid,
    pub name: String,
    pub url: Option<String>,
    pub checksum: Option<String>,
    pub format: Option<ImageFormat>,
    pub size_bytes: Option<u64>,
    pub digest: Option<String>,
    pub architecture: Option<Architecture>,
    pub boot_mode: Option<BootMode>,
    pub disk_bytes: Option<u64>,
    pub boot_check: Option<String>,
    #[schemars(extend("enum" = ["active", "saving", "released"]))]
    pub state: &'static str,
    pub snapshot: Option<Uuid>,
    #[serde(flatten)]
    pub of_snapshot: Option<SnapshotImage>,
    pub created_at: Time,
}

// The members that only a snapshot's image has.
#[derive(Serialize, JsonSchema)]
pub struct SnapshotImage {
    /// The URL of the image that its server was deployed from.
    pub boots: String,
    pub stack: Option<Uuid>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewNetwork {
    pub name: String,
    /// Without it, the network is one that the cloud already has.
    pub cidr: Option<String>,
    /// That network's name or UUID in the cloud, by default `name`.
    pub cloud_network: Option<String>,
    pub gateway: Option<String>,
    pub dns_nameservers: Option<Vec<IpAddr>>,
}

#[derive(Serialize, JsonSchema)]
pub struct NetworkView {
    pub uuid: Uuid,
    pub name: String,
    pub cidr: Option<String>,
    pub gateway: Option<IpAddr>,
    pub subnets: Vec<SubnetView>,
    /// It is the cloud's, and has the same UUID there.
    pub in_cloud: bool,
    pub stack: Option<Uuid>,
    pub created_at: Time,
}

#[derive(Serialize, JsonSchema)]
pub struct SubnetView {
    pub uuid: Uuid,
    pub name: Option<String>,
    pub cidr: String,
    pub gateway: Option<IpAddr>,
    pub dns_nameservers: Vec<IpAddr>,
}

/// A network's port.
#[derive(Serialize, JsonSchema)]
pub struct VifView {
    pub uuid: Uuid,
    pub name: Option<String>,
    pub network: Uuid,
    pub network_name: Option<String>,
    pub address: Option<IpAddr>,
    pub addresses: Vec<AddressView>,
    pub lingering: Vec<LingeringView>,
    pub mac_address: String,
    /// Its port in the cloud, once that has been made.
    pub cloud_port: Option<String>,
    pub instance: Option<Uuid>,
    pub stack: Option<Uuid>,
}

#[derive(Serialize, JsonSchema)]
pub struct AddressView {
    pub subnet: Uuid,
    pub address: IpAddr,
}

/// Addresses that a machine may still be using.
#[derive(Serialize, JsonSchema)]
pub struct LingeringView {
    pub node: Uuid,
    pub addresses: Vec<AddressView>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKeyPair {
    pub name: String,
    pub public_key: String,
}

#[derive(Serialize, JsonSchema)]
pub struct KeyPairView {
    pub uuid: Uuid,
    pub name: String,
    pub public_key: String,
    pub stack: Option<Uuid>,
    pub created_at: Time,
}
