//! Trying one entry of an import or an enrolment, and telling what it changed.

use std::collections::BTreeSet;

use ironlease_types::Refusal;
use ironlease_types::fleet::{EntryResult, Outcome};
use serde::Serialize;
use serde_json::{Value, json};

use crate::transaction::Draft;

/// Keeps what `decide` writes only if that is `wanted`, is a change, and can be committed.
pub fn attempt(
    draft: &mut Draft,
    wanted: bool,
    decide: impl FnOnce(&mut Draft) -> Result<EntryResult, Refusal>,
) -> Result<EntryResult, Refusal> {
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
