//! Instances.

use std::collections::BTreeSet;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumIter};
use uuid::Uuid;

use super::Time;
use crate::Hint;

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInstance {
    pub name: String,
    pub image: String,
    pub checksum: Option<String>,
    pub resource_class: Option<String>,
    pub traits: Option<BTreeSet<String>>,
    pub candidate_nodes: Option<Vec<String>>,
    pub exclude_nodes: Option<Vec<String>>,
    pub owner: Option<String>,
    pub spread: Option<SpreadGroup>,
    pub anti_affinity: Option<SpreadGroup>,
    pub max_attempts: Option<usize>,
    pub boot_check: Option<String>,
    pub user_data: Option<String>,
    pub key_name: Option<String>,
    pub networks: Option<Vec<NetworkChoice>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a network's name, or an object with network and fixed_ip, or with port"
)]
pub enum NetworkChoice {
    Named(String),
    Port {
        port: String,
    },
    OnNetwork {
        #[serde(alias = "uuid")]
        network: String,
        fixed_ip: Option<IpAddr>,
    },
}

/// Instances to keep apart, and the node property that names their failure domains.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SpreadGroup {
    pub group: String,
    pub over: Option<String>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumIter,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum InstanceState {
    #[default]
    Building,
    Active,
    Error,
    Deleting,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct InstanceView<H = Hint> {
    pub uuid: Uuid,
    pub name: String,
    pub state: InstanceState,
    pub step: Option<String>,
    pub waiting_for: Option<String>,
    pub node: Option<Uuid>,
    pub node_name: Option<String>,
    pub failure_domain: Option<String>,
    pub attempts: Vec<AttemptView<H>>,
    pub hint: Option<H>,
    /// Its BMC or its boot check has shown that the system started.
    #[serde(default)]
    pub boot_verified: bool,
    pub image: String,
    pub addresses: Vec<IpAddr>,
    pub network_data: Option<Value>,
    pub stack: Option<Uuid>,
    pub group: Option<Uuid>,
    pub resource_class: Option<String>,
    pub traits: BTreeSet<String>,
    pub candidate_nodes: Vec<Uuid>,
    pub exclude_nodes: Vec<Uuid>,
    pub owner: Option<String>,
    pub spread: Option<SpreadGroup>,
    pub anti_affinity: Option<SpreadGroup>,
    pub max_attempts: usize,
    /// By name, in the order of its interfaces.
    #[serde(default)]
    pub networks: Vec<String>,
    pub key_name: Option<String>,
    pub boot_check: Option<String>,
    /// The data itself may hold secrets, and is never shown.
    #[serde(default)]
    pub has_user_data: bool,
    pub created_at: Time,
    pub updated_at: Option<Time>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AttemptView<H = Hint> {
    pub node: Uuid,
    pub node_name: Option<String>,
    pub started_at: Time,
    pub hint: Option<H>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rebuild {
    /// By default the one that it has.
    pub image: Option<String>,
    pub checksum: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reboot {
    /// Cuts the power, and does not ask the system to shut down.
    #[serde(default)]
    pub hard: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rescue {
    pub password: String,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replace {
    /// With one, the machine that it leaves is reported as bad.
    pub reason: Option<String>,
}
