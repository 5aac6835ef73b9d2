//! Turns a template's value into an expression, evaluating all that is known.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::scope::Scope;
use super::settled;
use crate::error::{Result, Under, refuse, unknown};
use crate::expr::Node;
use crate::functions::Function;
use crate::limits::{CALL_DEPTH, MAP_WEIGHT, NODE_WEIGHT};
use crate::python;
use crate::source::missing_file;
use crate::version::{LIBERTY, PIKE, Version, WALLABY};

pub fn single_entry(value: &Value) -> Option<(&str, &Value)> {
    let (key, value) = value.as_object().filter(|map| map.len() == 1)?.iter().next()?;
    Some((key, value))
}

impl Scope<'_, '_> {
    pub fn translate(&mut self, written: &Value) -> Result<Node> {
        Ok(self.optional(written)?.unwrap_or(Node::NULL))
    }

    pub fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= CALL_DEPTH {
            return refuse!(
                "conditions and functions nest beyond the limit of {CALL_DEPTH} levels; simplify them"
            );
        }
        self.compiler.budget.spend(NODE_WEIGHT)?;
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    /// `None` comes from an `if` without an else, and removes the item from its list or map.
    fn optional(&mut self, written: &Value) -> Result<Option<Node>> {
        self.deeper(|scope| match (written, single_entry(written)) {
            (_, Some((name, argument))) if scope.is_function(name, argument).under(name)? => match name {
                "if" => scope.choose(argument).under(name),
                _ => scope.call(name, argument).map(Some).under(name),
            },
            (Value::Array(items), _) => {
                let items = items
                    .iter()
                    .enumerate()
                    .filter_map(|(index, item)| scope.optional(item).under(index).transpose());
                Ok(Some(Node::list(items.collect::<Result<_>>()?)))
            }
            (Value::Object(map), _) => {
                scope.compiler.budget.spend(MAP_WEIGHT + map.keys().map(String::len).sum::<usize>())?;
                let mut entries = BTreeMap::new();
                for (key, item) in map {
                    entries.extend(scope.optional(item).under(key)?.map(|node| (key.clone(), node)));
                }
                Ok(Some(Node::map(entries)))
            }
            _ => Ok(Some(Node::Value(scope.compiler.budget.copy(written)?))),
        })
    }

    fn is_function(&self, name: &str, argument: &Value) -> Result<bool> {
        let version = self.template.version;
        match Version::span_of(name) {
            None if name == "yaql" || name.starts_with("Fn::") => {
                refuse!(
                    "the function `{name}` is not supported; use other functions, or pass the value as a parameter"
                )
            }
            None => Ok(false),
            Some((_, last)) if version > last => {
                refuse!("`{name}` was removed after template version {}; use its HOT counterpart", last.date)
            }
            Some((first, _)) if version >= first => Ok(true),
            // To Heat a later function is plain data. That is kept only where it cannot be a call.
            Some((first, _)) => {
                let function = name.parse::<Function>();
                if function.map_or(argument.is_array(), |function| function.takes_value(argument)) {
                    version.require(first, &format!("`{name}`"))?;
                }
                Ok(false)
            }
        }
    }

    fn choose(&mut self, argument: &Value) -> Result<Option<Node>> {
        let Some(parts) = argument.as_array().filter(|parts| matches!(parts.len(), 2 | 3)) else {
            return refuse!("`if` takes [condition, value if true, value if false]");
        };
        if parts.len() == 2 {
            self.template.version.require(WALLABY, "`if` without a value for false")?;
        }
        let Some(holds) = self.condition(&parts[0]).under(0)? else { return Ok(Some(Node::unset())) };
        let branch = if holds { 1 } else { 2 };
        parts.get(branch).map_or(Ok(None), |value| self.optional(value).under(branch))
    }

    fn call(&mut self, name: &str, written: &Value) -> Result<Node> {
        let version = self.template.version;
        if name == "list_join" && written.get(2).is_some() {
            version.require(LIBERTY, "joining several lists")?;
        }
        if name == "repeat" && written.get("permutations").is_some() {
            version.require(PIKE, "`permutations`")?;
        }
        let argument = self.translate(written)?;
        if let Ok(function) = name.parse() {
            let ingredients = self.compiler.discretion.ingredients(&argument);
            let result = Node::call(function, argument, &self.compiler.budget)?;
            self.compiler.discretion.learn_result(ingredients, &result);
            return Ok(result);
        }
        if name == "Fn::Base64" {
            return Ok(argument);
        }
        // The rest take a name, which `get_param` and `get_attr` may follow with a path.
        let takes_path = matches!(name, "get_param" | "get_attr") && argument.is_list();
        let parts = if takes_path { argument.into_items().unwrap_or_default() } else { vec![argument] };
        let Some((subject, path)) = parts.split_first() else { return refuse!("`{name}` needs a name") };
        let subject = match settled(subject, "the name")? {
            None => return Ok(Node::unset()),
            Some(subject @ (Value::String(_) | Value::Number(_))) => python::text(subject),
            Some(_) => return refuse!("`{name}` takes a name, which must be a string"),
        };
        match name {
            "get_param" => self.parameter(&subject, path),
            "Ref" if !self.handles.contains_key(&subject) => self.parameter(&subject, path),
            "get_file" => self.file(&subject),
            "resource_facade" => self.facade(&subject),
            "get_attr" if !takes_path => refuse!("`get_attr` takes [resource, attribute, ...]"),
            "get_attr" => {
                if path.is_empty() {
                    version.require(LIBERTY, "`get_attr` without an attribute")?;
                }
                self.mention(&subject)?;
                self.handles[&subject].attribute(path, self.compiler)
            }
            _ => self.mention(&subject).and_then(|()| self.handles[&subject].reference(self.compiler)),
        }
    }

    fn parameter(&self, name: &str, path: &[Node]) -> Result<Node> {
        match self.parameters.get(name) {
            Some(value) => value.select(path, &"".into(), &self.compiler.budget),
            None => Err(unknown("parameter", self.compiler.discretion.quote(name), self.parameters.keys())),
        }
    }

    fn file(&self, name: &str) -> Result<Node> {
        let Some((_, text)) = self.compiler.source.file(name, self.template.origin.file.as_deref()) else {
            return missing_file(self.compiler.discretion.quote(name));
        };
        self.compiler.budget.spend(text.len())?;
        Ok(Node::text(text))
    }

    fn facade(&self, part: &str) -> Result<Node> {
        match (self.facade, part) {
            (None, _) if self.compiler.purpose == super::Purpose::Inspect => Ok(Node::unset()),
            (None, _) => refuse!("`resource_facade` works only in a nested template"),
            (Some(metadata), "metadata") => metadata.copy(&self.compiler.budget),
            (_, "deletion_policy") => Ok(Node::Value(json!(self.placement.deletion_policy))),
            (_, "update_policy") => Ok(Node::Value(json!({}))),
            _ => refuse!("`resource_facade` takes metadata, deletion_policy or update_policy"),
        }
    }

    fn mention(&mut self, name: &str) -> Result<()> {
        let quoted = self.compiler.discretion.quote(name);
        if self.in_condition {
            return refuse!(
                "the condition depends on a resource, but must be known before anything is created; use a parameter"
            );
        }
        if self.handles.contains_key(name) {
            self.mentioned.insert(name.to_owned());
            Ok(())
        } else if self.template.body["resources"].get(name).is_some() {
            refuse!(
                "the resource `{quoted}` is switched off by its condition; guard this with `if` or the same condition"
            )
        } else {
            Err(unknown("resource", quoted, self.handles.keys()))
        }
    }
}
