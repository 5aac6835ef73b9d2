//! Conductors and their webhooks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::Time;

#[derive(Serialize, JsonSchema)]
pub struct ConductorView {
    pub name: String,
    pub conductor_group: String,
    pub version: String,
    pub joined_at: Time,
    pub lease_ttl_secs: u64,
    pub reservations: usize,
    pub evicted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DepartureReason {
    /// It was stopped or drained, and handed its work over.
    Stopped,
    Evicted,
    /// It died, froze or was cut off from the store.
    LeaseLost,
}

/// A conductor's leaving the cluster.
#[derive(Serialize, JsonSchema)]
pub struct DepartureView {
    pub uuid: Uuid,
    pub name: String,
    pub conductor_group: String,
    pub joined_at: Time,
    /// For a lost lease, when a member noticed.
    pub left_at: Option<Time>,
    pub reason: Option<DepartureReason>,
    /// It was not stopped, has not come back, and no admin has acknowledged that.
    pub is_missing: bool,
}

/// Who the caller is.
#[derive(Serialize, JsonSchema)]
pub struct LoginView {
    /// Null where the API has no logins.
    pub user: Option<String>,
    /// `admin`, `member` or `reader`.
    pub role: &'static str,
    /// The project that the caller is confined to.
    pub project: Option<String>,
}

/// The conductor that a drain has taken out of its cluster.
#[derive(Serialize, JsonSchema)]
pub struct Drained {
    pub name: String,
    pub state: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct WebhookView {
    pub uuid: Uuid,
    pub url: String,
    pub events: Vec<String>,
    pub cursor: String,
    pub conductors: Vec<String>,
    pub dead_letters: usize,
}

/// An event that a webhook did not take.
#[derive(Serialize, JsonSchema)]
pub struct DeadLetterView {
    pub uuid: Uuid,
    pub url: Option<String>,
    pub webhook: Uuid,
    /// Null for events that left the log before they could be delivered.
    pub event: Value,
    pub error: String,
    pub at: Time,
    pub requeued: bool,
}
