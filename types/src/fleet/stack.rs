//! Stacks, as far as they concern the fleet. Heat's API has the rest.

use schemars::JsonSchema;
use serde::Serialize;
use uuid::Uuid;

use super::Time;
use crate::Hint;

#[derive(Serialize, JsonSchema)]
pub struct StackView {
    pub uuid: Uuid,
    pub name: String,
    pub project: String,
    pub description: String,
    /// As Heat has it, such as `CREATE_COMPLETE`.
    pub status: String,
    pub reason: String,
    pub hint: Option<Hint>,
    pub created_at: Time,
    pub updated_at: Option<Time>,
}

#[derive(Serialize, JsonSchema)]
pub struct ResourceView {
    /// Its name, after those of the groups and templates that it is in.
    pub path: String,
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub hint: Option<Hint>,
    /// Of a server.
    pub instance: Option<Uuid>,
}

#[derive(Serialize, JsonSchema)]
pub struct SnapshotView {
    pub uuid: Uuid,
    pub name: Option<String>,
    pub status: String,
    pub reason: String,
    pub hint: Option<Hint>,
    pub created_at: Time,
}
