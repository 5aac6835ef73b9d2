//! What an audit finds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditReport {
    /// What exists with no owner.
    pub leaks: Vec<Finding>,
    /// What is recorded and gone.
    pub missing: Vec<Finding>,
    /// The records that cannot be read. While there is one, a repair deletes nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<Finding>,
    /// How many objects in the image store are outside this cluster's folder.
    pub foreign_objects: usize,
    /// What a repair deleted. Only its answer has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repaired: Option<Vec<Finding>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// `object`, `network_port`, `template`, `setting`, or a kind of record.
    pub kind: String,
    pub name: String,
    pub detail: String,
    /// Only an object or a network port that this cluster made is ever deleted by a repair.
    pub repairable: bool,
}
