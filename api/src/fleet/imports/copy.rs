//! An import's entry: a record as another service shows it, which ours is made equal to.

use std::collections::BTreeSet;

use ironlease_model::{
    Allocation, ChassisSettings, ConnectorSettings, DeployTemplateSettings, Draft, Node, Plain,
    PortGroupSettings, PortSettings, RunbookSettings, TargetSettings, import,
};
use ironlease_types::fleet::{Entry, EntryKind, EntryResult, ImportedTimes, Outcome};
use ironlease_types::names::quoted;
use ironlease_types::{Object, Refusal, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{compare, has_mask, id_of};
use crate::call::Call;
use crate::ironic::collection::{Editable, Parsed};
use crate::ironic::document::Document;
use crate::ironic::nodes;
use crate::ironic::resource::{Resource, Scene};

pub fn decide(draft: &mut Draft, entry: &Entry, call: &Call) -> Result<EntryResult, Refusal> {
    let vif = entry.fields.get("internal_info").and_then(|info| info["tenant_vif_port_id"].as_str());
    ironlease_types::names::check_length("A VIF's id", vif, ironlease_types::names::MAX_NAME_CHARS)?;
    let vif = vif.map(str::to_owned);
    match entry.kind {
        EntryKind::Node => node(draft, entry, call),
        EntryKind::Allocation => allocation(draft, entry),
        EntryKind::Port => plain(draft, entry, call, |port: &mut PortSettings| port.vif = vif),
        EntryKind::Portgroup => plain(draft, entry, call, |group: &mut PortGroupSettings| group.vif = vif),
        EntryKind::VolumeConnector => plain::<ConnectorSettings>(draft, entry, call, |_| {}),
        EntryKind::VolumeTarget => plain::<TargetSettings>(draft, entry, call, |_| {}),
        EntryKind::Chassis => plain::<ChassisSettings>(draft, entry, call, |_| {}),
        EntryKind::DeployTemplate => plain::<DeployTemplateSettings>(draft, entry, call, |_| {}),
        EntryKind::Runbook => {
            let traits = field::<BTreeSet<String>>(entry, "traits")?;
            plain(draft, entry, call, |runbook: &mut RunbookSettings| runbook.traits = traits)
        }
    }
}

/// Some of an entry's fields, as a struct.
fn read<T: DeserializeOwned>(entry: &Entry) -> Result<T, Refusal> {
    serde_path_to_error::deserialize(&entry.fields).map_err(|error| {
        let problem: String = error.to_string().chars().take(400).collect();
        Refusal::invalid(format!("It is not as Ironic shows it: {problem}."))
    })
}

fn field<T: DeserializeOwned + Default>(entry: &Entry, name: &str) -> Result<T, Refusal> {
    let parsed = entry.fields.get(name).filter(|value| !value.is_null()).map(T::deserialize).transpose();
    parsed
        .map(Option::unwrap_or_default)
        .map_err(|_| Refusal::invalid(format!("{name} is not as Ironic shows it.")))
}

/// Our own writes also move `updated_at`, so only a later one is news.
fn report<T: Resource>(
    entry: &Entry,
    old: Option<&T>,
    new: &T,
    updated_at: fn(&T) -> Option<Timestamp>,
) -> EntryResult {
    let mut report = compare(old, new);
    if report.outcome == Outcome::Unchanged && old.is_some_and(|old| updated_at(old) < updated_at(new)) {
        report = EntryResult { changed: vec!["updated_at".into()], ..Outcome::Updated.into() };
    }
    let is_lost = |(name, value): &(&String, &Value)| {
        T::field(name).is_none()
            && *name != "links"
            && ![json!(null), json!(false), json!({}), json!([])].contains(value)
    };
    let lost = entry.fields.iter().filter(is_lost);
    report
        .notes
        .extend(lost.map(|(name, _)| format!("There is no field {} here, so it is left out.", quoted(name))));
    report
}

/// `complete` sets what Ironic's API shows and does not take.
fn plain<S: Parsed>(
    draft: &mut Draft,
    entry: &Entry,
    call: &Call,
    complete: impl FnOnce(&mut S),
) -> Result<EntryResult, Refusal>
where
    Plain<S>: Editable,
{
    let (id, times, scene) =
        (id_of::<Plain<S>>(entry)?, read::<ImportedTimes>(entry)?, Scene { fleet: draft.fleet, call });
    let old = draft.get(id);
    if old.as_ref().is_some_and(|old| old.settings.node().is_none() && old.updated_at > times.updated_at) {
        return Ok(Outcome::Kept.into());
    }
    for name in ["steps", "properties"] {
        let had =
            old.as_ref().zip(Plain::<S>::field(name)).map(|(old, field)| json!((field.read)(old, scene)));
        if entry.fields.get(name).is_some_and(|value| has_mask(value) && had.as_ref() != Some(value)) {
            return Err(Refusal::invalid(format!(
                "The source masks a secret in its {name}. Create it here by hand, with the same UUID."
            )));
        }
    }
    // With no field counted as given, the rules for what a request may change do not apply.
    let given = BTreeSet::from(["local_link_connection".to_owned()]);
    let document = Document::complete::<Plain<S>>(given, entry.fields.clone())?;
    let mut settings = S::parse(&document, old.as_ref().map(|old| &old.settings), scene)?;
    complete(&mut settings);
    let new = import::plain(draft, id, settings, times)?;
    Ok(report(entry, old.as_ref(), &new, |record| record.updated_at))
}

fn allocation(draft: &mut Draft, entry: &Entry) -> Result<EntryResult, Refusal> {
    let old = draft.get(id_of::<Allocation>(entry)?);
    let new = import::allocation(draft, read(entry)?, read(entry)?)?;
    Ok(report(entry, old.as_ref(), &new, |allocation| allocation.updated_at))
}

fn node(draft: &mut Draft, entry: &Entry, call: &Call) -> Result<EntryResult, Refusal> {
    let (id, scene) = (id_of::<Node>(entry)?, Scene { fleet: draft.fleet, call });
    let old = draft.get(id);
    if old.as_ref().is_some_and(|old| !old.follows_imports()) {
        return Ok(Outcome::Kept.into());
    }
    let (had, mut fields, mut notes) =
        (old.as_ref().map(|old| &*old.settings), entry.fields.clone(), Vec::new());
    // The mask stays in `driver_info`, where it shows that a secret is missing.
    keep_secrets(&mut fields, "driver_info", had.map(|had| had.driver_info.shown()));
    for key in keep_secrets(&mut fields, "instance_info", had.map(|had| had.instance_info.shown())) {
        notes.push(format!(
            "The source masks instance_info.{}, so it is left out. A rebuild may need it.",
            quoted(&key)
        ));
        fields["instance_info"].as_object_mut().and_then(|info| info.remove(&key));
    }
    let given = fields.keys().filter(|name| name.ends_with("_interface")).cloned().collect();
    let mut settings = nodes::settings(&Document::complete::<Node>(given, fields)?, had, scene)?;
    settings.traits = field(entry, "traits")?;
    settings.target_raid_config =
        Object::new("target_raid_config", &field::<Map<_, _>>(entry, "target_raid_config")?)?;
    let new = import::node(draft, id, settings, read(entry)?, read(entry)?)?;
    if new.lacks_credentials() {
        notes.push("The source masks a secret of its driver_info. Give it with --credentials.".into());
    }
    if let Some(fault) = entry.text("fault") {
        notes.push(format!(
            "Its maintenance for a {} is now an operator's, which nothing lifts by itself.",
            quoted(fault)
        ));
    }
    if entry.fields.get("console_enabled") == Some(&true.into()) {
        notes.push("Its console is enabled there. Enable it here after the cutover.".into());
    }
    let mut report = report(entry, old.as_ref(), &new, |node| node.updated_at);
    report.notes.extend(notes);
    Ok(report)
}

/// Replaces each masked value by what stands for the one that the node has. Returns the keys that it lacks.
fn keep_secrets(fields: &mut Map<String, Value>, name: &str, had: Option<&Object>) -> Vec<String> {
    let (mut had, mut lacking) = (had.map(Object::to_map).unwrap_or_default(), Vec::new());
    let keys = fields.get_mut(name).and_then(Value::as_object_mut).into_iter().flatten();
    for (key, value) in keys.filter(|(_, value)| has_mask(value)) {
        match had.remove(key) {
            Some(shown) => *value = shown,
            None => lacking.push(key.clone()),
        }
    }
    lacking
}
