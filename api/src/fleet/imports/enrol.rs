//! A roster's entry: what it gives is set, under the rules of Ironic's API, and the rest stays.

use std::collections::BTreeSet;

use ironlease_model::{Chassis, Draft, Node, Port, PortGroup, node};
use ironlease_types::fleet::{Entry, EntryKind, EntryResult, Outcome};
use ironlease_types::names::quoted;
use ironlease_types::{Architecture, Refusal, State, ordered};
use serde_json::{Map, Value};

use super::{compare, has_mask, id_of};
use crate::call::Call;
use crate::ironic::collection::Editable;
use crate::ironic::document::Document;
use crate::ironic::nodes;
use crate::ironic::resource::{Access, Scene};

/// Their keys are set one by one.
const MERGED: [&str; 4] = ["driver_info", "instance_info", "properties", "extra"];

pub fn decide(draft: &mut Draft, entry: &Entry, call: &Call) -> Result<EntryResult, Refusal> {
    match entry.kind {
        EntryKind::Node => node(draft, entry, call),
        EntryKind::Port => other::<Port>(draft, entry, call),
        EntryKind::Portgroup => other::<PortGroup>(draft, entry, call),
        EntryKind::Chassis => other::<Chassis>(draft, entry, call),
        kind => Err(Refusal::invalid(format!("A {kind} cannot be enrolled. Create it through /v1."))),
    }
}

/// The record's fields with the given ones laid over them, and whether that differs from what is shown.
fn overlay<T: Editable>(
    given: Map<String, Value>,
    old: Option<&T>,
    scene: Scene,
) -> Result<(Document, bool), Refusal> {
    let shown = old.map(|old| old.shown_fields(scene, |field| field.access == Access::Writable));
    let (mut values, mut changed): (Map<_, _>, _) = (shown.unwrap_or_default(), BTreeSet::new());
    for (name, mut value) in given {
        match T::field(&name).map(|field| field.access) {
            Some(Access::Writable) => {}
            Some(Access::CreateOnly) if old.is_none() => {}
            Some(Access::CreateOnly) => continue,
            _ => {
                return Err(Refusal::invalid(format!(
                    "There is no field {} that can be set.",
                    quoted(&name)
                )));
            }
        }
        if let (Some(Value::Object(kept)), Value::Object(keys), true) =
            (values.get(&name), &mut value, MERGED.contains(&name.as_str()))
        {
            *keys = kept.clone().into_iter().chain(std::mem::take(keys)).collect();
        }
        if values.get(&name) != Some(&value) {
            changed.insert(name.clone());
            values.insert(name, value);
        }
    }
    let differs = !changed.is_empty();
    Ok((Document::complete::<T>(changed, values)?, differs))
}

fn other<T: Editable>(draft: &mut Draft, entry: &Entry, call: &Call) -> Result<EntryResult, Refusal> {
    let (old, scene) = (draft.get(id_of::<T>(entry)?), Scene { fleet: draft.fleet, call });
    let (document, differs) = overlay(entry.fields.clone(), old.as_ref(), scene)?;
    let new = match old.clone() {
        _ if !differs => return Ok(Outcome::Unchanged.into()),
        Some(old) => old.update(draft, &document, call)?,
        None => T::create(draft, &document, call)?,
    };
    Ok(compare(old.as_ref(), &new))
}

fn node(draft: &mut Draft, entry: &Entry, call: &Call) -> Result<EntryResult, Refusal> {
    let (id, scene) = (id_of::<Node>(entry)?, Scene { fleet: draft.fleet, call });
    let (old, mut given) = (draft.get(id), entry.fields.clone());
    let notes = drop_masks(&mut given, old.as_ref());
    old.iter().for_each(|old| keep_findings(&mut given, old));
    let traits = given.remove("traits").map(serde_json::from_value::<BTreeSet<String>>).transpose();
    let traits = traits.map_err(|_| Refusal::invalid("traits must be a list of strings."))?;
    let (document, _) = overlay(given, old.as_ref(), scene)?;
    let mut settings = nodes::settings(&document, old.as_ref().map(|old| &*old.settings), scene)?;
    let found = old.as_ref().map(|old| &old.found_traits & &old.settings.traits).unwrap_or_default();
    settings.traits = traits.map_or(settings.traits, |traits| &traits | &found);
    settings.conductor_group.make_ascii_lowercase();
    let mut new = match old.clone() {
        // An edit would be refused while the node is busy.
        Some(old) if *old.settings == settings => old,
        Some(old) => node::update(draft, old, settings)?,
        None => node::create(draft, Some(id), settings, State::Enroll)?,
    };
    let reach = |node: &Node| (node.settings.driver, node.settings.driver_info.clone());
    if old.as_ref().is_none_or(|old| reach(old) != reach(&new)) {
        new.settings.check_driver_info().map_err(|evidence| Refusal::invalid(evidence.detail))?;
    }
    if document.flag("maintenance")? == Some(true) && !new.in_maintenance() {
        new = node::set_maintenance(draft, new, true, None)?;
    }
    Ok(EntryResult { notes, ..compare(old.as_ref(), &new) })
}

/// A roster's `memory_mb` and the like say what was ordered, and do not undo what an inspection has found.
fn keep_findings(given: &mut Map<String, Value>, old: &Node) {
    let (Some(Value::Object(given)), had) = (given.get_mut("properties"), old.settings.properties.to_map())
    else {
        return;
    };
    for (key, order) in ordered::OVERWRITTEN {
        let is_order = given.contains_key(key) && given.get(key) == given.get(order);
        if is_order && old.inspection_started_at.is_some() && had.contains_key(key) {
            given.remove(key);
        }
    }
    let text = |properties: &Map<String, Value>, key: &str| Some(properties.get(key)?.as_str()?.to_owned());
    let pair = |key| text(given, key).zip(text(&had, key)).filter(|_| old.inspection_started_at.is_some());
    let architecture = |name: &str| name.parse::<Architecture>().ok();
    let words = |list: &str| BTreeSet::from_iter(list.split(',').map(|word| word.trim().to_owned()));
    let agreeing = [
        pair("cpu_arch")
            .filter(|(given, had)| architecture(given).is_some_and(|it| architecture(had) == Some(it)))
            .map(|_| "cpu_arch"),
        // An inspection adds the boot mode.
        pair("capabilities")
            .filter(|(given, had)| {
                (&words(given) ^ &words(had))
                    .iter()
                    .all(|it| it.starts_with("boot_mode:") && !given.contains("boot_mode"))
            })
            .map(|_| "capabilities"),
    ];
    agreeing.into_iter().flatten().for_each(|key| _ = given.remove(key));
}

/// A mask stands for whatever the node has. Returns a note for each key at which it has nothing.
fn drop_masks(given: &mut Map<String, Value>, old: Option<&Node>) -> Vec<String> {
    let mut notes = Vec::new();
    let had = [old.map(|old| &old.settings.driver_info), old.map(|old| &old.settings.instance_info)];
    for (field, had) in ["driver_info", "instance_info"].into_iter().zip(had) {
        let Some(Value::Object(keys)) = given.get_mut(field) else { continue };
        let had = had.map(|had| had.shown().to_map()).unwrap_or_default();
        for (key, _) in keys.iter().filter(|(key, value)| has_mask(value) && !had.contains_key(*key)) {
            notes.push(format!(
                "{field}.{} is masked in the file, and is left out. Give its value.",
                quoted(key)
            ));
        }
        keys.retain(|_, value| !has_mask(value));
    }
    notes
}
