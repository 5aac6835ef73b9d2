//! Conductors and their webhooks.

use schemars::JsonSchema;
use serde::Serialize;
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
