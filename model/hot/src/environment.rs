//! Environments: parameter values and the resource registry.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::document::{self, entries, only_keys, string};
use crate::error::{Result, Under, refuse};
use crate::python;
use crate::source::{Source, missing_file};

#[derive(Default)]
pub struct Environment {
    /// For the main template.
    pub parameters: BTreeMap<String, Value>,
    /// For every template that has such a parameter.
    pub parameter_defaults: BTreeMap<String, Value>,
    registry: BTreeMap<String, String>,
}

/// Steps from a type to the next through the registry; more is taken for a loop.
const REGISTRY_STEPS: usize = 16;

impl Environment {
    pub fn of(source: &Source) -> Result<Self> {
        let mut environment = Self::default();
        environment.read(&source.environment, "environment")?;
        // Only a file's last turn has an effect, and reading it for each would multiply the work.
        let last_turn: BTreeMap<_, _> = source.environment_files.iter().zip(0..).collect();
        for (name, _) in
            source.environment_files.iter().zip(0..).filter(|(name, turn)| last_turn[name] == *turn)
        {
            let Some(text) = source.files.get(name) else {
                return missing_file(name).under("environment_files");
            };
            environment.read(&text.as_str().into(), name)?;
        }
        environment.parameters.extend(source.parameters.clone());
        Ok(environment)
    }

    fn read(&mut self, document: &Value, file: &str) -> Result<()> {
        let (value, origin) = document::read(document, Some(file))?;
        self.merge(&value).map_err(|error| origin.locate(error))
    }

    fn merge(&mut self, document: &Value) -> Result<()> {
        const UNSUPPORTED: [&str; 2] = ["event_sinks", "parameter_merge_strategies"];
        // Every stored parameter is sealed, so `encrypted_param_names` asks for nothing more.
        const SUPPORTED: [&str; 4] =
            ["parameters", "parameter_defaults", "resource_registry", "encrypted_param_names"];
        only_keys(document, "environment section", &[&SUPPORTED[..], &UNSUPPORTED].concat())?;
        if let Some(section) = UNSUPPORTED.iter().find(|section| !python::is_empty(&document[section])) {
            return refuse!("`{section}` is not supported; remove it").under(section);
        }
        for (section, values) in
            [("parameters", &mut self.parameters), ("parameter_defaults", &mut self.parameter_defaults)]
        {
            let given = entries(&document[section]).under(section)?;
            values.extend(given.map(|(name, value)| (name.clone(), value.clone())));
        }
        self.register(&document["resource_registry"]).under("resource_registry")
    }

    fn register(&mut self, registry: &Value) -> Result<()> {
        for (name, target) in entries(registry)? {
            match name.as_str() {
                // The client has already made the URLs absolute.
                "base_url" => {}
                "resources" if !python::is_empty(target) => {
                    return refuse!("mappings and hooks for single resources are not supported; map a type")
                        .under(name);
                }
                _ if python::is_empty(target) => drop(self.registry.remove(name)),
                _ => drop(self.registry.insert(name.clone(), string(target).under(name)?.to_owned())),
            }
        }
        Ok(())
    }

    /// Follows the registry. A mapping to a template that `encloses` the resource is passed over, so
    /// that a template can wrap the very type that it stands in for.
    pub fn resolve(&self, type_name: &str, encloses: impl Fn(&str) -> bool) -> Result<String> {
        let mut name = type_name.to_owned();
        for _ in 0..REGISTRY_STEPS {
            match self.mapping(&name) {
                Some(target) if target != name && !encloses(&target) => name = target,
                _ => return Ok(name),
            }
        }
        refuse!("the resource_registry maps this type in a loop; end the chain at a real type or a template")
    }

    fn mapping(&self, name: &str) -> Option<String> {
        let exact = self.registry.get(name);
        if exact.is_some() || name.len() > crate::limits::NAME_BYTES {
            return exact.cloned();
        }
        let mut splits = (0..=name.len()).rev().filter_map(|at| name.split_at_checked(at));
        let (target, rest) =
            splits.find_map(|(prefix, rest)| Some((self.registry.get(&format!("{prefix}*"))?, rest)))?;
        Some(target.strip_suffix('*').map_or_else(|| target.clone(), |prefix| format!("{prefix}{rest}")))
    }
}
