//! Inspection rules.

use ironlease_model::{InspectionRule, RuleSettings, Script};
use ironlease_types::{Refusal, Unknown};
use serde_json::{Value, json};

use super::collection::{self, Parsed, Rules};
use super::document::Document;
use super::listing::{Filter, Listed, Match};
use super::resource::Access::{CreateOnly, ReadOnly, Writable};
use super::resource::Json::{Flag, Integer, Maps, Text, Time, Uuid};
use super::resource::{Field, Resource, Scene, Shown, field};
use super::version::since;
use crate::route::{Route, Rule};

/// The only one that Ironic has.
const PHASE: &str = "main";

pub fn routes() -> Vec<Route> {
    // A rule can hold a secret.
    collection::routes::<InspectionRule>(Rules::to_read(Rule::Admin, Rule::Admin), [])
}

fn unless_sensitive(rule: &InspectionRule, part: fn(&Script) -> Value) -> Shown<'_> {
    if rule.settings.sensitive { Shown::Null } else { Shown::Json(part(&rule.settings.script)) }
}

impl Resource for InspectionRule {
    const PLURAL: &str = "inspection_rules";
    const SINCE: u32 = since::INSPECTION_RULES;
    const HAS_NAMES: bool = false;
    // A sensitive rule does not show its actions, so a patch need not bring them.
    const REQUIRED: &[&str] = &[];
    const WRITES_SINCE: u32 = since::INSPECTION_RULES;
    const BRIEF: &[&str] = &["uuid", "priority", "phase", "description"];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",        96, Uuid,    CreateOnly, |r, _| r.id.into()),
        field("created_at",  96, Time,    ReadOnly,   |r, _| r.created_at.into()),
        field("updated_at",  96, Time,    ReadOnly,   |r, _| r.updated_at.into()),
        field("description", 96, Text,    Writable,   |r, _| (&r.settings.description).into()),
        field("priority",    96, Integer, Writable,   |r, _| r.settings.priority.into()),
        field("sensitive",   96, Flag,    Writable,   |r, _| r.settings.sensitive.into()),
        field("phase",       96, Text,    Writable,   |_, _| PHASE.into()),
        field("conditions",  96, Maps,    Writable,   |r, _| unless_sensitive(r, Script::conditions)),
        field("actions",     96, Maps,    Writable,   |r, _| unless_sensitive(r, Script::actions)),
    ];
}

impl Listed for InspectionRule {
    const FILTERS: &[Filter<Self>] = &[("phase", 96, Match::Text)];
}

impl Parsed for RuleSettings {
    fn parse(document: &Document, old: Option<&Self>, _: Scene) -> Result<Self, Refusal> {
        if document.text("phase")?.is_some_and(|phase| phase != PHASE) {
            return Err(Refusal::invalid(format!("phase must be {PHASE}.")));
        }
        let part = |name, kept: fn(&Script) -> Value| match old.filter(|_| !document.is_given(name)) {
            Some(old) => kept(&old.script),
            None => document.value(name).cloned().unwrap_or(json!([])),
        };
        Ok(Self {
            description: document.text("description")?,
            priority: document.integer("priority")?.unwrap_or(0),
            sensitive: document.flag("sensitive")?.unwrap_or(false),
            script: Script::parse(
                &part("conditions", Script::conditions),
                &part("actions", Script::actions),
            )?,
            unknown: Unknown::new(),
        })
    }
}
