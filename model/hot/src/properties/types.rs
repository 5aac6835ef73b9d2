//! Each kind's properties, with defaults filled in. Those that may hold secrets have no `Debug`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub name: Option<String>,
    pub image: String,
    pub flavor: String,
    pub key_name: Option<String>,
    pub admin_pass: Option<String>,
    /// Empty if there is none.
    pub user_data: String,
    pub user_data_format: UserDataFormat,
    pub config_drive: bool,
    pub metadata: BTreeMap<String, String>,
    pub tags: Vec<String>,
    pub networks: Vec<ServerNetwork>,
    pub security_groups: Vec<String>,
    pub image_update_policy: UpdatePolicy,
    pub flavor_update_policy: UpdatePolicy,
    pub user_data_update_policy: UpdatePolicy,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub availability_zone: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduler_hints: Option<SchedulerHints>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SchedulerHints {
    pub group: Option<String>,
}

impl Server {
    /// The name that Nova gives its first zone.
    pub const DEFAULT_ZONE: &str = "nova";

    /// In lower case.
    pub fn zone(&self) -> String {
        self.availability_zone.as_deref().unwrap_or(Self::DEFAULT_ZONE).trim().to_lowercase()
    }

    pub fn group(&self) -> Option<&str> {
        self.scheduler_hints.as_ref()?.group.as_deref()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerGroup {
    pub name: Option<String>,
    pub policies: Vec<GroupPolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GroupPolicy {
    AntiAffinity,
    SoftAntiAffinity,
}

/// Has at least one of `network`, `subnet` and `port`, and never both `port` and `fixed_ip`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerNetwork {
    pub network: Option<String>,
    pub subnet: Option<String>,
    pub port: Option<String>,
    pub fixed_ip: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum UserDataFormat {
    HeatCfntools,
    /// With no software deployments, `SOFTWARE_CONFIG` leaves only the user data.
    #[serde(alias = "SOFTWARE_CONFIG")]
    Raw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum UpdatePolicy {
    Rebuild,
    Replace,
    Resize,
    Ignore,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub name: Option<String>,
    pub network: String,
    pub fixed_ips: Vec<FixedIp>,
    /// In lower case, with colons.
    pub mac_address: Option<String>,
    pub security_groups: Vec<String>,
    pub port_security_enabled: Option<bool>,
    pub tags: Vec<String>,
    pub replacement_policy: ReplacementPolicy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FixedIp {
    pub subnet: Option<String>,
    pub ip_address: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ReplacementPolicy {
    Auto,
    ReplaceAlways,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Net {
    pub name: Option<String>,
    pub shared: bool,
    pub tags: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subnet {
    pub name: Option<String>,
    pub network: String,
    /// Valid, and without host bits.
    pub cidr: String,
    /// The default is already filled in, so `None` means no gateway.
    pub gateway_ip: Option<IpAddr>,
    /// Inside `cidr`; empty if the template gives none.
    pub allocation_pools: Vec<AllocationPool>,
    pub dns_nameservers: Vec<IpAddr>,
    pub ip_version: u8,
    pub enable_dhcp: bool,
    pub tags: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AllocationPool {
    pub start: IpAddr,
    pub end: IpAddr,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyPair {
    pub name: String,
    pub public_key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecurityGroup {
    pub name: Option<String>,
    pub description: Option<String>,
    pub rules: Vec<Value>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RandomString {
    pub length: usize,
    /// Includes the old `sequence` property.
    pub character_classes: Vec<CharacterClass>,
    pub character_sequences: Vec<CharacterSequence>,
    pub salt: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CharacterClass {
    pub class: String,
    pub min: usize,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CharacterSequence {
    pub sequence: String,
    pub min: usize,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TypedValue {
    /// Already converted to the `type`, if there was one.
    pub value: Value,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CloudConfig {
    pub cloud_config: Map<String, Value>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SoftwareConfig {
    pub config: String,
    pub group: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct MultipartMime {
    pub parts: Vec<MimePart>,
    pub group: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct MimePart {
    pub config: String,
    pub filename: Option<String>,
    pub subtype: Option<String>,
    #[serde(rename = "type")]
    pub part_type: MimePartType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MimePartType {
    Text,
    Multipart,
}
