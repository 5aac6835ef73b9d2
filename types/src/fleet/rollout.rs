//! Rollouts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumIter};
use uuid::Uuid;

use super::Time;
use crate::Hint;

/// An `image` over a `group`, or a `runbook` over `nodes`.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRollout {
    pub name: String,
    pub group: Option<String>,
    pub image: Option<String>,
    pub checksum: Option<String>,
    /// Each filter with a pattern, or a list of patterns of which one must match.
    pub nodes: Option<BTreeMap<String, Value>>,
    pub runbook: Option<String>,
    /// Runs the runbook on nodes that have a tenant too.
    pub include_tenants: Option<bool>,
    /// How many machines are worked on at a time; 1 by default.
    pub batch: Option<usize>,
    /// How many may fail after the first batch without stopping it; 0 by default.
    pub max_failures: Option<usize>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, EnumIter,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RolloutState {
    #[default]
    Running,
    Paused,
    Complete,
    Failed,
    Cancelled,
}

/// How far a rollout has got with one machine.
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
pub enum TurnState {
    #[default]
    Pending,
    Running,
    Done,
    Failed,
    Skipped,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RolloutView<H = Hint> {
    pub uuid: Uuid,
    pub name: String,
    pub state: RolloutState,
    pub waiting_for: Option<String>,
    pub group: Option<Uuid>,
    /// The stack whose `update_policy` it carries out.
    pub stack: Option<Uuid>,
    pub image: Option<String>,
    pub runbook: Option<String>,
    pub include_tenants: bool,
    pub batch: usize,
    pub max_failures: usize,
    /// How many machines are in each state.
    pub counts: BTreeMap<String, usize>,
    /// In their order. A list of rollouts leaves them out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machines: Option<Vec<TurnView<H>>>,
    /// Why it has stopped by itself.
    pub hint: Option<H>,
    pub created_at: Time,
    pub updated_at: Option<Time>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TurnView<H = Hint> {
    pub node: Option<Uuid>,
    pub node_name: Option<String>,
    pub instance: Option<Uuid>,
    pub instance_name: Option<String>,
    /// The member of a stack's group.
    pub resource: Option<String>,
    pub state: TurnState,
    /// Why it was skipped.
    pub reason: Option<String>,
    /// Why it has failed.
    pub hint: Option<H>,
}
