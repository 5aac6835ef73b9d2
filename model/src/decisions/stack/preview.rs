//! What an update would do, by the same comparison that the update itself makes.

use std::collections::BTreeMap;

use ironlease_hot::{Blueprint, Change, Definition, Kind, Properties, Resolver, TemplateError};
use ironlease_types::names::quoted;
use ironlease_types::{Id, Refusal};
use serde_json::Value;
use strum::{Display, EnumIter};

use super::Attributes;
use super::build::change;
use crate::cache::Fleet;
use crate::records::Stack;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Fate {
    Added,
    Deleted,
    Replaced,
    Updated,
    Unchanged,
}

/// The stack as it would be. What does not exist yet has a stand-in, unlike anything that does.
struct Forecast<'a> {
    present: Attributes<'a>,
    fates: BTreeMap<String, Fate>,
    blueprint: &'a Blueprint,
}

const STAND_IN: &str = "(not yet known)";

impl Resolver for Forecast<'_> {
    fn id(&self, path: &str) -> Option<String> {
        match self.fates.get(path) {
            Some(Fate::Added | Fate::Replaced) => Some(STAND_IN.into()),
            _ => self.present.id(path),
        }
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        let is_value =
            self.blueprint.resources.get(path).is_some_and(|definition| definition.kind == Kind::Value);
        match self.fates.get(path) {
            Some(Fate::Added | Fate::Replaced) => Some(STAND_IN.into()),
            Some(Fate::Updated) if is_value => Some(STAND_IN.into()),
            _ => self.present.attribute(path, name),
        }
    }
}

impl Forecast<'_> {
    fn fate(&self, path: &str, definition: &Definition) -> Result<Fate, TemplateError> {
        let Some(current) = self.present.current(path) else { return Ok(Fate::Added) };
        if current.is_external {
            return Ok(Fate::Unchanged);
        }
        let wanted = definition
            .properties
            .evaluate(self)
            .and_then(|properties| Properties::parse(definition.kind, &properties));
        let Ok(wanted) = wanted else { return Ok(Fate::Replaced) };
        Ok(match change(self.present.fleet, current, &wanted) {
            Change::None => Fate::Unchanged,
            Change::InPlace => {
                current.properties().map_or(Ok(()), |old| wanted.check_update(&old))?;
                Fate::Updated
            }
            Change::Rebuild => Fate::Updated,
            Change::Replace => Fate::Replaced,
        })
    }
}

/// By path. It refuses a change that is bound to fail.
pub fn preview(
    fleet: &Fleet,
    stack: Id<Stack>,
    blueprint: &Blueprint,
) -> Result<BTreeMap<String, Fate>, Refusal> {
    let mut forecast = Forecast { present: Attributes { fleet, stack }, fates: BTreeMap::new(), blueprint };
    // Depth first, without recursion. A blueprint has no cycle.
    let mut to_do: Vec<_> = blueprint.resources.keys().map(|path| (path, false)).collect();
    while let Some((path, is_ready)) = to_do.pop() {
        let Some(definition) = blueprint.resources.get(path).filter(|_| !forecast.fates.contains_key(path))
        else {
            continue;
        };
        if is_ready {
            let fate = forecast.fate(path, definition);
            let fate =
                fate.map_err(|error| Refusal::invalid(format!("resources.{}.{error}", quoted(path))))?;
            forecast.fates.insert(path.clone(), fate);
        } else {
            to_do.push((path, true));
            to_do.extend(definition.depends_on.iter().map(|dependency| (dependency, false)));
        }
    }
    for resource in fleet.get(stack).into_iter().flat_map(|stack| stack.resources(fleet)) {
        forecast.fates.entry(resource.path.clone()).or_insert(Fate::Deleted);
    }
    Ok(forecast.fates)
}
