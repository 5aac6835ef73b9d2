//! What an import or an enrolment sends, and what it is told of each record.

use std::collections::BTreeSet;

use ironlease_types::Refusal;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use strum::{Display, EnumIter};

use crate::transaction::Draft;

/// In one request.
pub const MAX_GROUPS: usize = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter)]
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

/// One record in Ironic's terms, with its `uuid`. It may hold secrets, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    /// What an update changed.
    pub changed: Vec<String>,
    pub notes: Vec<String>,
    /// Why it was refused, and the field at fault if that is known.
    pub message: Option<String>,
    pub field: Option<String>,
}

impl From<Outcome> for Report {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, changed: Vec::new(), notes: Vec::new(), message: None, field: None }
    }
}

/// Keeps what `decide` writes only if that is `wanted`, is a change, and can be committed.
pub fn attempt(
    draft: &mut Draft,
    wanted: bool,
    decide: impl FnOnce(&mut Draft) -> Result<Report, Refusal>,
) -> Result<Report, Refusal> {
    let mut undone = None;
    let kept = draft.all_or_nothing(|draft| match draft.all_or_nothing(decide)? {
        report if wanted && matches!(report.outcome, Outcome::Created | Outcome::Updated) => Ok(report),
        report => {
            undone = Some(report);
            Err(Refusal::conflict("This is never shown."))
        }
    });
    undone.map_or(kept, Ok)
}

/// The names of a record's fields and settings that differ, `updated_at` aside. Secrets count too.
pub fn changed_fields<T: Serialize>(old: &T, new: &T) -> Vec<String> {
    let [old, new] = [old, new].map(|record| {
        let mut fields = json!(record).as_object_mut().map(std::mem::take).unwrap_or_default();
        if let Some(Value::Object(settings)) = fields.remove("settings") {
            fields.extend(settings);
        }
        fields
    });
    let names =
        old.keys().chain(new.keys()).filter(|name| *name != "updated_at" && old.get(*name) != new.get(*name));
    names.cloned().collect::<BTreeSet<_>>().into_iter().collect()
}
