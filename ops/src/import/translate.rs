//! Turns what the source shows into what a conductor is sent.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use ironlease_types::MASK;
use ironlease_types::fleet::{Entry, EntryKind};
use ironlease_types::hardware::{Driver, Interface};
use serde_json::{Map, Value};

use super::{ImportSummary, Source};
use crate::client::batch::Group;
use crate::roster::Row;

/// What a node has, each kind after those that it refers to.
const PARTS: [EntryKind; 5] = [
    EntryKind::Portgroup,
    EntryKind::Port,
    EntryKind::VolumeConnector,
    EntryKind::VolumeTarget,
    EntryKind::Allocation,
];

#[derive(Clone)]
pub struct Mapping {
    field: String,
    old: String,
    new: String,
}

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once(':').and_then(|(field, values)| Some((field, values.split_once('=')?)));
        let (field, (old, new)) = parts.ok_or("write it like boot_interface:pxe=ipxe")?;
        let is_interface =
            field.strip_suffix("_interface").is_some_and(|name| name.parse::<Interface>().is_ok());
        if !is_interface && !["driver", "conductor_group"].contains(&field) {
            return Err("the field must be driver, conductor_group or an interface, such as boot_interface");
        }
        Ok(Self { field: field.into(), old: old.into(), new: new.into() })
    }
}

pub struct Translator<'a> {
    /// The rows of the credentials file, by their node's UUID or name.
    pub credentials: BTreeMap<&'a str, &'a Row>,
    pub mappings: &'a [Mapping],
}

fn entry(kind: EntryKind, record: &Value) -> Entry {
    Entry { kind, fields: record.as_object().cloned().unwrap_or_default() }
}

impl Translator<'_> {
    /// The groups to send: each node with all that it has, and each record that belongs to no node.
    pub fn groups(&self, source: &Source, report: &mut ImportSummary) -> Vec<Group> {
        let mut parts = BTreeMap::<Option<&str>, Group>::new();
        for (kind, part) in PARTS.into_iter().flat_map(|kind| source.of(kind).map(move |part| (kind, part))) {
            parts.entry(part["node_uuid"].as_str()).or_default().push(entry(kind, part));
        }
        let used: BTreeSet<_> =
            source.of(EntryKind::Node).filter_map(|node| node["chassis_uuid"].as_str()).collect();
        let is_wanted = |chassis: &&Value| {
            !source.is_partial || chassis["uuid"].as_str().is_some_and(|uuid| used.contains(uuid))
        };
        let mut loners: Vec<_> = source
            .of(EntryKind::Chassis)
            .filter(is_wanted)
            .map(|chassis| entry(EntryKind::Chassis, chassis))
            .collect();
        for kind in [EntryKind::DeployTemplate, EntryKind::Runbook] {
            loners.extend(source.of(kind).map(|record| entry(kind, record)));
        }
        // An allocation without a node is in no conductor group.
        loners.extend(parts.remove(&None).filter(|_| !source.is_partial).unwrap_or_default());
        for rule in &source.inspection_rules {
            let uuid = rule["uuid"].as_str().unwrap_or_default();
            report.note("inspection_rule", uuid, "Inspection rules are not imported. Create it here again.");
        }
        let nodes = source.of(EntryKind::Node).map(|node| {
            let parts = node["uuid"].as_str().and_then(|uuid| parts.remove(&Some(uuid)));
            std::iter::once(self.node(node, report)).chain(parts.unwrap_or_default()).collect()
        });
        loners.into_iter().map(|entry| vec![entry]).chain(nodes).collect()
    }

    fn node(&self, shown: &Value, report: &mut ImportSummary) -> Entry {
        let mut node = entry(EntryKind::Node, shown);
        let label = node.label().to_owned();
        for Mapping { field, new, .. } in
            self.mappings.iter().filter(|mapping| shown[&mapping.field] == mapping.old)
        {
            node.fields.insert(field.clone(), new.clone().into());
        }
        let driver = node.fields.get("driver").and_then(Value::as_str).unwrap_or_default().to_owned();
        // No operation depends on these two, so they are no reason to leave a node behind.
        for interface in [Interface::Console, Interface::Vendor] {
            let field = format!("{interface}_interface");
            if let Ok(driver) = serde_json::from_value::<Driver>(driver.clone().into())
                && let Some(name) = node.fields.get(&field).and_then(Value::as_str)
                && !interface.offered(driver).contains(&name)
            {
                report.note(
                    "node",
                    &label,
                    &format!("There is no {field} '{name}' here, so it is turned off."),
                );
                node.fields.remove(&field);
            }
        }
        let row = ["uuid", "name"].iter().find_map(|key| self.credentials.get(shown[key].as_str()?));
        if let Some((row, info)) = row.zip(node.fields.get_mut("driver_info").and_then(Value::as_object_mut))
        {
            let filled = row.driver_info(&driver).map_err(|problem| problem.to_string());
            if let Err(problem) = filled.and_then(|given| unmask(info, given)) {
                report.note("node", &label, &format!("Its credentials in the file are not used: {problem}."));
            }
        }
        node
    }
}

/// Takes from the file only what the source masks.
fn unmask(info: &mut Map<String, Value>, given: Map<String, Value>) -> Result<(), String> {
    let differs =
        |key: &String| key.ends_with("_username") && info.get(key).is_some_and(|name| *name != given[key]);
    if let Some(key) = given.keys().find(|key| differs(key)) {
        return Err(format!("the source has another {key}"));
    }
    for (key, value) in given {
        if let Some(shown) = info.get_mut(&key).filter(|shown| shown.to_string().contains(MASK)) {
            *shown = value;
        }
    }
    Ok(())
}
