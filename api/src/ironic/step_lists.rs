//! Deploy templates and runbooks.

use ironlease_model::{DeployTemplate, DeployTemplateSettings, Runbook, RunbookSettings};
use ironlease_types::names::check_traits;
use ironlease_types::{DriverStep, Refusal, Unknown};
use serde_json::{Value, json};

use super::collection::{self, Parsed, Rules};
use super::document::Document;
use super::listing::Listed;
use super::resource::Access::{CreateOnly, Input, ReadOnly, Writable};
use super::resource::Json::{Flag, Map, Maps, Text, Texts, Time, Uuid};
use super::resource::{Field, Resource, Scene, Shown, field};
use super::traits;
use super::version::since;
use crate::ironic::driver_steps::parse_driver_steps;
use crate::route::{Route, Rule};

pub fn routes() -> Vec<Route> {
    let rules = || Rules::to_read(Rule::WholeFleet, Rule::WholeFleet);
    let runbooks = collection::routes::<Runbook>(rules(), traits::routes::<Runbook>(Rule::WholeFleet));
    collection::routes::<DeployTemplate>(rules(), runbooks)
}

/// `rank` is what the list calls a step's priority.
fn show_steps<'a>(steps: &[DriverStep], rank: &str) -> Shown<'a> {
    let show = |step: &DriverStep| json!({"interface": step.interface, "step": step.step, "args": step.args.shown(), rank: step.priority});
    Shown::Json(steps.iter().map(show).collect())
}

fn parse_steps(
    document: &Document,
    rank: &str,
    is_complete: fn(&Value) -> bool,
) -> Result<Vec<DriverStep>, Refusal> {
    let list = document.value("steps").unwrap_or(&Value::Null);
    let steps = parse_driver_steps("steps", list, Some(rank))?;
    match list.as_array().and_then(|steps| steps.iter().position(|step| !is_complete(step))) {
        Some(index) => {
            Err(Refusal::invalid(format!("steps[{index}] takes interface, step, args and {rank}.")))
        }
        None => Ok(steps),
    }
}

impl Resource for DeployTemplate {
    const PLURAL: &str = "deploy_templates";
    const SINCE: u32 = since::DEPLOY_TEMPLATES;
    const REQUIRED: &[&str] = &["name", "steps"];
    const WRITES_SINCE: u32 = since::DEPLOY_TEMPLATES;
    const BRIEF: &[&str] = &["uuid", "name"];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",        55, Uuid, CreateOnly, |t, _| t.id.into()),
        field("created_at",  55, Time, ReadOnly,   |t, _| t.created_at.into()),
        field("updated_at",  55, Time, ReadOnly,   |t, _| t.updated_at.into()),
        field("name",        55, Text, Writable,   |t, _| (&t.settings.name).into()),
        field("steps",       55, Maps, Writable,   |t, _| show_steps(&t.settings.steps, "priority")),
        field("extra",       55, Map,  Writable,   |t, _| (&t.settings.extra).into()),
        // Ironic takes it, and does not keep it.
        field("description", 55, Text, Input,      |_, _| Shown::Null),
    ];
}

impl Listed for DeployTemplate {}

impl Parsed for DeployTemplateSettings {
    fn parse(document: &Document, _: Option<&Self>, _: Scene) -> Result<Self, Refusal> {
        Ok(Self {
            name: document.required_text("name")?,
            steps: parse_steps(document, "priority", |step| step.get("args").is_some())?,
            extra: document.object("extra")?,
            unknown: Unknown::new(),
        })
    }
}

impl Resource for Runbook {
    const PLURAL: &str = "runbooks";
    const SINCE: u32 = since::RUNBOOKS;
    const REQUIRED: &[&str] = &["name", "steps"];
    const WRITES_SINCE: u32 = since::RUNBOOKS;
    const BRIEF: &[&str] = &["uuid", "name"];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",            92,  Uuid,  CreateOnly, |r, _| r.id.into()),
        field("created_at",      92,  Time,  ReadOnly,   |r, _| r.created_at.into()),
        field("updated_at",      92,  Time,  ReadOnly,   |r, _| r.updated_at.into()),
        field("name",            92,  Text,  Writable,   |r, _| (&r.settings.name).into()),
        field("steps",           92,  Maps,  Writable,   |r, _| show_steps(&r.settings.steps, "order")),
        field("disable_ramdisk", 92,  Flag,  Writable,   |r, _| r.settings.disable_ramdisk.into()),
        field("public",          92,  Flag,  Writable,   |r, _| r.settings.public.into()),
        field("owner",           92,  Text,  Writable,   |r, _| (&r.settings.owner).into()),
        field("extra",           92,  Map,   Writable,   |r, _| (&r.settings.extra).into()),
        field("description",     112, Text,  Writable,   |r, _| (&r.settings.description).into()),
        field("traits",          112, Texts, ReadOnly,   |r, _| Shown::Json(json!(r.settings.traits))),
    ];
}

impl Listed for Runbook {}

impl Parsed for RunbookSettings {
    fn parse(document: &Document, old: Option<&Self>, scene: Scene) -> Result<Self, Refusal> {
        let name = document.required_text("name")?;
        // Until runbooks had traits, the name was the trait.
        if document.is_given("name") && !scene.call.version.has(since::RUNBOOK_TRAITS) {
            check_traits(&[name.clone()].into())?;
        }
        let loses_owner = document.is_given("public") && !document.is_given("owner");
        Ok(Self {
            name,
            description: document.text("description")?,
            steps: parse_steps(document, "order", |step| step.get("priority").is_none())?,
            disable_ramdisk: document.flag("disable_ramdisk")?.unwrap_or(false),
            traits: old.map(|old| old.traits.clone()).unwrap_or_default(),
            public: document.flag("public")?.unwrap_or(false),
            owner: document.text("owner")?.filter(|_| !loses_owner),
            extra: document.object("extra")?,
            unknown: Unknown::new(),
        })
    }
}
