//! What an import or an enrolment sends, and what it is told of each record.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::{Display, EnumIter};

/// The most groups that one batch may have.
pub const MAX_GROUPS: usize = 250;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    #[serde(default)]
    pub dry_run: bool,
    /// Each group's entries are taken in order, such as a node and then its ports.
    #[schemars(length(max = MAX_GROUPS))]
    pub groups: Vec<Vec<Entry>>,
}

/// One result for each entry of a batch.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BatchResult {
    pub groups: Vec<Vec<EntryResult>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, EnumIter)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EntryKind {
    Node,
    Port,
    Portgroup,
    VolumeConnector,
    VolumeTarget,
    Allocation,
    Chassis,
    DeployTemplate,
    Runbook,
}

/// One record in Ironic's terms, with its `uuid`.
// It may hold secrets, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub kind: EntryKind,
    pub fields: Map<String, Value>,
}

impl Entry {
    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    /// What to call it in a message.
    pub fn label(&self) -> &str {
        let description = self.text("description").filter(|_| self.kind == EntryKind::Chassis);
        description
            .or_else(|| ["name", "address", "uuid"].iter().find_map(|field| self.text(field)))
            .unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Created,
    Updated,
    Unchanged,
    /// Ours takes precedence, and was not touched.
    Kept,
    Refused,
    /// Its node was refused.
    Skipped,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EntryResult {
    pub outcome: Outcome,
    /// What an update changed.
    pub changed: Vec<String>,
    pub notes: Vec<String>,
    /// Why it was refused, and the field at fault if that is known.
    pub message: Option<String>,
    pub field: Option<String>,
}

impl From<Outcome> for EntryResult {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, changed: Vec::new(), notes: Vec::new(), message: None, field: None }
    }
}
