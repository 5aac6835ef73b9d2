//! Groups of instances.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{InstanceState, NewInstance, Time};
use crate::Hint;

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewGroup {
    pub count: usize,
    /// The node property that names the failure domains to spread its members over.
    pub spread_over: Option<String>,
    #[serde(flatten)]
    pub members: NewInstance,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GroupView<H = Hint> {
    pub uuid: Uuid,
    pub name: String,
    pub state: InstanceState,
    pub step: Option<String>,
    pub waiting_for: Option<String>,
    pub count: usize,
    /// How many members are in each state.
    pub members: BTreeMap<String, usize>,
    pub spread_over: Option<String>,
    /// How many members are in each failure domain.
    pub failure_domains: BTreeMap<String, usize>,
    pub image: String,
    pub resource_class: Option<String>,
    pub owner: Option<String>,
    pub hint: Option<H>,
    pub created_at: Time,
    pub updated_at: Option<Time>,
}
