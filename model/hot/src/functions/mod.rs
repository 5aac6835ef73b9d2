//! The intrinsic functions that depend on nothing but their argument.

mod collections;
mod make_url;
mod text;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::{Display, EnumString};

use crate::error::{Result, TemplateError, Under, refuse};
use crate::expr::Node;
use crate::limits::{Budget, weight};
use crate::parameter::Parameter;
use crate::python;
use crate::version::WALLABY;
pub use collections::substitute_index;

/// The serde names are part of the stored form of an expression.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Function {
    StrReplace,
    StrReplaceStrict,
    StrReplaceVstrict,
    #[strum(to_string = "list_join", serialize = "Fn::Join")]
    ListJoin,
    #[strum(to_string = "str_split", serialize = "Fn::Split")]
    StrSplit,
    Digest,
    MakeUrl,
    Repeat,
    MapMerge,
    MapReplace,
    Filter,
    ListConcat,
    ListConcatUnique,
    Contains,
    #[strum(serialize = "Fn::Select")]
    Select,
    #[strum(serialize = "Fn::Replace")]
    Replace,
    // The compiler writes the rest; templates cannot.
    /// `[value, keys, what a missing key gives]`
    Path,
    /// `[name, definition, value]`: a nested template's parameter.
    Parameter,
    /// `[value, index_var, index]`: a group member's copy of a value.
    Index,
}

enum Signature {
    /// The fewest and most items.
    List(usize, usize),
    /// The required and optional keys.
    Map(&'static [&'static str], &'static [&'static str]),
}

impl Function {
    fn signature(self) -> (Signature, &'static str) {
        use Signature::{List, Map};
        match self {
            Self::StrReplace | Self::StrReplaceStrict | Self::StrReplaceVstrict => {
                (Map(&["template", "params"], &[]), "{template: text, params: {placeholder: value}}")
            }
            Self::Repeat => (
                Map(&["template", "for_each"], &["permutations"]),
                "{template: value, for_each: {placeholder: list}}",
            ),
            Self::MakeUrl => (
                Map(&[], &["scheme", "username", "password", "host", "port", "path", "query", "fragment"]),
                "a map of scheme, username, password, host, port, path, query and fragment",
            ),
            Self::ListJoin => (List(2, usize::MAX), "[delimiter, list, ...]"),
            Self::StrSplit => (List(2, 3), "[delimiter, text] or [delimiter, text, index]"),
            Self::Digest => (List(2, 2), "[algorithm, text]"),
            Self::MapMerge => (List(0, usize::MAX), "[map, ...]"),
            Self::MapReplace => (List(2, 2), "[map, {keys: map, values: map}]"),
            Self::Filter => (List(2, 2), "[values to drop, list]"),
            Self::ListConcat | Self::ListConcatUnique => (List(0, usize::MAX), "[list, ...]"),
            Self::Contains => (List(2, 2), "[value, list]"),
            Self::Select => (List(2, 2), "[index or key, list or map]"),
            Self::Replace => (List(2, 2), "[{placeholder: value}, text]"),
            Self::Path | Self::Parameter | Self::Index => (List(3, 3), "three values"),
        }
    }

    /// Whether the argument's outline is right, or not known yet.
    pub fn takes(self, argument: &Node) -> bool {
        match argument {
            Node::Value(value) => self.takes_value(value),
            Node::List(items) => self.takes_items(items.len()),
            Node::Map(entries) => self.takes_keys(entries.keys()),
            _ => true,
        }
    }

    pub fn takes_value(self, argument: &Value) -> bool {
        match argument {
            Value::Array(items) => self.takes_items(items.len()),
            Value::Object(map) => self.takes_keys(map.keys()),
            _ => false,
        }
    }

    fn takes_items(self, count: usize) -> bool {
        matches!(self.signature().0, Signature::List(min, max) if (min..=max).contains(&count))
    }

    fn takes_keys<'a>(self, keys: impl Iterator<Item = &'a String>) -> bool {
        let Signature::Map(required, optional) = self.signature().0 else { return false };
        let keys: Vec<&str> = keys.map(String::as_str).filter(|key| !optional.contains(key)).collect();
        keys.len() == required.len() && keys.iter().all(|key| required.contains(key))
    }

    pub fn misused<T>(self) -> Result<T> {
        refuse!("wrong arguments; `{self}` takes {}", self.signature().1)
    }

    pub fn apply(self, argument: &Value, budget: &Budget) -> Result<Value> {
        if !self.takes_value(argument) {
            return self.misused();
        }
        budget.spend(weight(argument) / 4)?;
        let all = argument.as_array().map_or(&[][..], Vec::as_slice);
        let (first, second, third) = (&argument[0], &argument[1], &argument[2]);
        let result = match self {
            Self::StrReplace | Self::StrReplaceStrict | Self::StrReplaceVstrict => {
                text::replace(&argument["template"], &argument["params"], self, budget)
            }
            Self::Replace => text::replace(second, first, self, budget),
            Self::ListJoin => text::join(first, &all[1..], budget),
            Self::StrSplit => text::split(first, second, all.get(2), budget),
            Self::Digest => text::digest(first, second),
            Self::MakeUrl => make_url::build(argument, budget),
            Self::Repeat => collections::repeat(argument, budget),
            Self::MapMerge => collections::merge(all),
            Self::MapReplace => collections::replace_in_map(first, second, budget),
            Self::Filter => collections::filter(first, second),
            Self::ListConcat => collections::concat(all).map(|items| items.into_iter().cloned().collect()),
            Self::ListConcatUnique => collections::concat_unique(all),
            Self::Contains => collections::contains(first, second),
            Self::Select => collections::select(first, second, budget),
            Self::Path => Ok(list(second)?.iter().try_fold(first, python::child).unwrap_or(third).clone()),
            Self::Index => substitute_index(first, string(second)?, string(third)?, budget),
            Self::Parameter => {
                let parameter = Parameter::parse(second, WALLABY, budget)?;
                return parameter.accept(third.clone(), budget).under(string(first)?).under("parameters");
            }
        };
        result.map_err(|error| TemplateError::new(format!("`{self}` failed: {}", error.message)))
    }
}

fn mismatch<T>(expected: &str, value: &Value) -> Result<T> {
    let found = match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    };
    refuse!("it was given {found} where it needs {expected}")
}

fn string(value: &Value) -> Result<&str> {
    value.as_str().map_or_else(|| mismatch("a string", value), Ok)
}

/// Null and "" count as empty, since that is what a missing attribute or key gives.
fn list(value: &Value) -> Result<&[Value]> {
    match value {
        Value::Array(items) => Ok(items),
        _ if python::is_empty(value) => Ok(&[]),
        _ => mismatch("a list", value),
    }
}

fn map(value: &Value) -> Result<impl Iterator<Item = (&String, &Value)>> {
    if !value.is_object() && !python::is_empty(value) {
        return mismatch("a map", value);
    }
    Ok(value.as_object().into_iter().flat_map(Map::iter))
}
