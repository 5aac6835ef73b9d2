//! One template's sections, checked as far as they can be without parameter values.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::Kind;
use crate::document::{self, Origin, entries, items, only_keys, string};
use crate::error::{Result, TemplateError, Under, refuse, unknown};
use crate::limits::{Budget, NAME_BYTES, TEMPLATE_BYTES};
use crate::parameter::Parameter;
use crate::properties::schema;
use crate::version::{NEWTON, Version};

const SECTIONS: [&str; 7] = [
    "heat_template_version",
    "description",
    "parameter_groups",
    "parameters",
    "resources",
    "outputs",
    "conditions",
];
const RESOURCE_KEYS: [&str; 9] = [
    "type",
    "properties",
    "metadata",
    "depends_on",
    "deletion_policy",
    "update_policy",
    "description",
    "external_id",
    "condition",
];

pub struct Template {
    pub body: Value,
    pub origin: Origin,
    pub version: Version,
    pub parameters: BTreeMap<String, Parameter>,
}

impl Template {
    pub fn read(document: &Value, file: Option<&str>, budget: &Budget) -> Result<Self> {
        if crate::source::text_bytes(document) > TEMPLATE_BYTES {
            let message =
                format!("the template exceeds the limit of {} KiB; split it up", TEMPLATE_BYTES >> 10);
            return Err(TemplateError { file: file.map(str::to_owned), ..TemplateError::new(message) });
        }
        let (body, origin) = document::read(document, file)?;
        let (version, parameters) = check(&body, budget).map_err(|error| origin.locate(error))?;
        Ok(Self { body, origin, version, parameters })
    }
}

fn check(body: &Value, budget: &Budget) -> Result<(Version, BTreeMap<String, Parameter>)> {
    if body.get("AWSTemplateFormatVersion").or(body.get("HeatTemplateFormatVersion")).is_some() {
        return refuse!("CloudFormation templates are not supported; write the template in HOT");
    }
    let Some(version) = body.get("heat_template_version") else {
        return refuse!(
            "this is not a HOT template; it must be a map with `heat_template_version: 2021-04-16` or the like"
        );
    };
    let version = Version::parse(version).under("heat_template_version")?;
    if let Some((name, _)) =
        entries(body)?.find(|(key, value)| !SECTIONS.contains(&key.as_str()) && is_resource(value))
    {
        return refuse!("`{name}` looks like a resource; indent it under `resources`").under(name);
    }
    only_keys(body, "section", &SECTIONS)?;
    require_newton(body, version, &["conditions"])?;
    let mut parameters = BTreeMap::new();
    each_entry(body, "parameters", |name, definition| {
        parameters.insert(name.to_owned(), Parameter::parse(definition, version, budget)?);
        Ok(())
    })?;
    check_groups(&body["parameter_groups"], &parameters).under("parameter_groups")?;
    each_entry(body, "conditions", |_, _| Ok(()))?;
    each_entry(body, "resources", |name, resource| check_resource(name, resource, version))?;
    each_entry(body, "outputs", |_, output| {
        only_keys(output, "output key", &["value", "description", "condition"])?;
        require_newton(output, version, &["condition"])?;
        output.get("value").map_or_else(|| refuse!("an output needs a `value`"), |_| Ok(()))
    })?;
    Ok((version, parameters))
}

fn each_entry(body: &Value, section: &str, mut check: impl FnMut(&str, &Value) -> Result<()>) -> Result<()> {
    let mut check_named = |name: &str, value| {
        if name.is_empty() || name.len() > NAME_BYTES {
            return refuse!("a name must have 1 to {NAME_BYTES} bytes");
        }
        check(name, value).under(name)
    };
    entries(&body[section])
        .and_then(|mut all| all.try_for_each(|(name, value)| check_named(name, value)))
        .under(section)
}

fn require_newton(map: &Value, version: Version, keys: &[&str]) -> Result<()> {
    let mut present = keys.iter().filter(|key| map.get(key).is_some());
    present.try_for_each(|key| version.require(NEWTON, &format!("`{key}`")).under(key))
}

fn check_groups(groups: &Value, parameters: &BTreeMap<String, Parameter>) -> Result<()> {
    let mut grouped = BTreeSet::new();
    let mut check_member = |member| {
        let name = string(member)?;
        if !parameters.contains_key(name) {
            return Err(unknown("parameter", name, parameters.keys()));
        }
        if grouped.insert(name) { Ok(()) } else { refuse!("`{name}` is already in a group; list it once") }
    };
    for (index, group) in items(groups)?.iter().enumerate() {
        only_keys(group, "key", &["label", "description", "parameters"]).under(index)?;
        let Some(members) = group["parameters"].as_array() else {
            return refuse!("a group needs a list of `parameters`").under(index);
        };
        members.iter().try_for_each(&mut check_member).under("parameters").under(index)?;
    }
    Ok(())
}

fn check_resource(name: &str, resource: &Value, version: Version) -> Result<()> {
    if name.contains('/') {
        return refuse!("a resource's name may not contain `/`; rename it");
    }
    check_indentation(name, resource)?;
    only_keys(resource, "resource key", &RESOURCE_KEYS)?;
    require_newton(resource, version, &["condition", "external_id"])?;
    match &resource["type"] {
        Value::String(_) => Ok(()),
        Value::Null => refuse!("a resource needs a `type`; add one, such as OS::Nova::Server"),
        _ => {
            refuse!("a type must be written out; choose between types in the resource_registry").under("type")
        }
    }
}

/// Runs before references are followed, or the error would be that the stray resource does not exist.
fn check_indentation(name: &str, resource: &Value) -> Result<()> {
    let parent = format!("`{name}`");
    // A bare `port_2:` is left when only that line moved and the client merged the two resources' keys.
    let is_stray = |value: &Value| value.get("type").is_some() || value.is_null();
    if let Some((key, _)) =
        entries(resource)?.find(|(key, value)| !RESOURCE_KEYS.contains(&key.as_str()) && is_stray(value))
    {
        return Err(misindented(key, &parent));
    }
    let kind = resource["type"].as_str().and_then(Kind::of).filter(|kind| *kind != Kind::None);
    let (Some(kind), Some(properties)) = (kind, resource["properties"].as_object()) else { return Ok(()) };
    match properties.iter().find(|(key, value)| schema::of(kind).field(key).is_none() && is_resource(value)) {
        Some((key, _)) => Err(misindented(key, &format!("the properties of {parent}")).under("properties")),
        None => Ok(()),
    }
}

pub fn is_resource(value: &Value) -> bool {
    value["type"].as_str().is_some_and(|name| name.contains("::") || is_file_name(name))
}

pub fn is_file_name(type_name: &str) -> bool {
    type_name.contains('/')
        || [".yaml", ".yml", ".json", ".template"].iter().any(|end| type_name.ends_with(end))
}

pub fn misindented(name: &str, parent: &str) -> TemplateError {
    let message = format!(
        "`{name}` looks like a definition of its own that is indented under {parent} by mistake; move it left, \
         level with its siblings"
    );
    TemplateError::new(message).under(name)
}
