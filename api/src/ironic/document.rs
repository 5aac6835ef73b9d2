//! What a client sends to create or change a resource. A PATCH is applied to the writable fields as
//! they are shown, so that both arrive at the same kind of document.

use std::collections::BTreeSet;

use ironlease_types::names::quoted;
use ironlease_types::{Id, Object, Refusal};
use json_patch::PatchOperation;
use serde::Deserialize;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::resource::{Access, Field, Resource, Scene, Usage};
use crate::call::{Call, parse_flag};

const MAX_PATCH_OPERATIONS: usize = 1000;
const NODE: &str = "node_uuid";

pub struct Document {
    values: Map<String, Value>,
    given: BTreeSet<String>,
}

pub fn parse_uuid(field: &str, text: &str) -> Result<Uuid, Refusal> {
    Uuid::try_parse(text.trim())
        .map_err(|_| Refusal::invalid(format!("{field} must be a UUID, not '{}'.", quoted(text))))
}

fn check_writable<T: Resource>(call: &Call, name: &str, value: &Value, creates: bool) -> Result<(), Refusal> {
    let why = match T::field(name).map(|field| (field.access, field.since)) {
        _ if name == "reservation" && T::field(name).is_some() => {
            "It shows who holds the node's lease, and ends by itself. To take a node from a stuck \
             conductor, use DELETE /fleet/v1/nodes/{id}/reservation"
        }
        None => "There is no such field",
        Some((Access::ReadOnly, _)) => "It is read-only",
        Some((Access::CreateOnly | Access::Input, _)) if !creates => "It is set once, at creation",
        Some(_) if value.is_null() || *value == "" => return Ok(()),
        Some((_, since)) => {
            return T::require_field(call, if creates { Usage::Create } else { Usage::Patch }, name, since);
        }
    };
    let start = if creates { "Cannot set " } else { "Cannot patch /" };
    Err(Refusal::invalid(format!("{start}{}. {why}.", quoted(name))))
}

impl Document {
    /// The body of a POST.
    pub fn posted<T: Resource>(call: &Call) -> Result<Self, Refusal> {
        let values: Map<String, Value> = call.json()?;
        values.iter().try_for_each(|(name, value)| check_writable::<T>(call, name, value, true))?;
        Self::complete::<T>(values.keys().cloned().collect(), values)
    }

    pub fn complete<T: Resource>(
        given: BTreeSet<String>,
        values: Map<String, Value>,
    ) -> Result<Self, Refusal> {
        let document = Self { values, given };
        match T::REQUIRED.iter().find(|name| document.value(name).is_none()) {
            Some(name) => Err(Refusal::invalid(format!("'{name}' is a required property."))),
            None => Ok(document),
        }
    }

    /// Whether the request itself named the field.
    pub fn is_given(&self, name: &str) -> bool {
        self.given.contains(name)
    }

    pub fn gives_only(&self, name: &str) -> bool {
        self.given.len() == 1 && self.is_given(name)
    }

    pub fn value(&self, name: &str) -> Option<&Value> {
        self.values.get(name).filter(|value| !value.is_null())
    }

    /// A field's value, of which `read` makes nothing if it is not of this `kind`.
    fn typed<T>(&self, name: &str, kind: &str, read: fn(&Value) -> Option<T>) -> Result<Option<T>, Refusal> {
        let wrong_type = || Refusal::invalid(format!("{name} must be {kind}."));
        self.value(name).map(|value| read(value).ok_or_else(wrong_type)).transpose()
    }

    pub fn text(&self, name: &str) -> Result<Option<String>, Refusal> {
        self.typed(name, "a string", |value| value.as_str().map(str::to_owned))
    }

    pub fn required_text(&self, name: &str) -> Result<String, Refusal> {
        self.text(name)?.ok_or_else(|| Refusal::invalid(format!("'{name}' is a required property.")))
    }

    pub fn texts(&self, name: &str) -> Result<Vec<String>, Refusal> {
        Ok(self.typed(name, "a list of strings", |value| Vec::deserialize(value).ok())?.unwrap_or_default())
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, Refusal> {
        match self.value(name) {
            Some(Value::String(text)) => parse_flag(name, text).map(Some),
            _ => self.typed(name, "true or false", Value::as_bool),
        }
    }

    pub fn integer(&self, name: &str) -> Result<Option<i64>, Refusal> {
        self.typed(name, "a whole number", Value::as_i64)
    }

    pub fn id<T>(&self, name: &str) -> Result<Option<Id<T>>, Refusal> {
        Ok(self.uuid(name)?.map(Id::new))
    }

    pub fn required_id<T>(&self, name: &str) -> Result<Id<T>, Refusal> {
        parse_uuid(name, &self.required_text(name)?).map(Id::new)
    }

    pub fn uuid(&self, name: &str) -> Result<Option<Uuid>, Refusal> {
        self.text(name)?.map(|text| parse_uuid(name, &text)).transpose()
    }

    pub fn map(&self, name: &str) -> Result<Map<String, Value>, Refusal> {
        Ok(self.typed(name, "a JSON object", |value| value.as_object().cloned())?.unwrap_or_default())
    }

    pub fn object(&self, name: &str) -> Result<Object, Refusal> {
        Object::new(name, &self.map(name)?)
    }
}

/// A JSON Patch that has been checked against a resource's fields.
pub struct Patch {
    operations: Vec<PatchOperation>,
    written: BTreeSet<String>,
    tested: BTreeSet<String>,
}

impl Patch {
    pub fn parse<T: Resource>(call: &Call) -> Result<Self, Refusal> {
        let operations: Vec<Map<String, Value>> = call.json()?;
        if operations.len() > MAX_PATCH_OPERATIONS {
            return Err(Refusal::invalid(format!(
                "A patch has at most {MAX_PATCH_OPERATIONS} operations. Split it."
            )));
        }
        let mut patch = Self { operations: Vec::new(), written: BTreeSet::new(), tested: BTreeSet::new() };
        operations.into_iter().try_for_each(|operation| patch.push::<T>(call, operation))?;
        Ok(patch)
    }

    fn push<T: Resource>(&mut self, call: &Call, operation: Map<String, Value>) -> Result<(), Refusal> {
        let malformed = || {
            Refusal::invalid(
                "Each patch operation needs an op (add, replace, remove or test), a path such as /extra/key and, unless it removes, a value.",
            )
        };
        let text = |key: &str| operation.get(key).and_then(Value::as_str);
        let (Some(op @ ("add" | "replace" | "remove" | "test")), Some(path)) =
            (text("op"), text("path").and_then(|path| path.strip_prefix('/')))
        else {
            return Err(malformed());
        };
        // Without this, operations that each add to the last could nest a document without bound.
        if path.split('/').count() > Object::MAX_DEPTH {
            return Err(Refusal::invalid(format!("A patch path has at most {} parts.", Object::MAX_DEPTH)));
        }
        let name = path.split('/').next().unwrap_or_default().to_owned();
        if op == "test" {
            let unknown =
                || Refusal::invalid(format!("Cannot test /{}. There is no such field.", quoted(&name)));
            call.version.require(T::field(&name).ok_or_else(unknown)?.since, &name)?;
            self.tested.insert(name);
        } else {
            let value = operation.get("value").unwrap_or(&Value::Null);
            check_writable::<T>(call, &name, if name == path { value } else { &Value::Bool(true) }, false)?;
            self.written.insert(name);
        }
        self.operations.push(serde_json::from_value(operation.into()).map_err(|_| malformed())?);
        Ok(())
    }

    pub fn only_tests(&self) -> bool {
        self.written.is_empty()
    }

    /// A test sees a field as it is shown, so it cannot probe a secret.
    pub fn apply<T: Resource>(&self, record: &T, scene: Scene) -> Result<Document, Refusal> {
        let is_wanted =
            |field: &Field<T>| field.access == Access::Writable || self.tested.contains(field.name);
        let mut document = Value::Object(record.shown_fields(scene, is_wanted));
        let node = document.get(NODE).cloned();
        json_patch::patch_unsafe(&mut document, &self.operations).map_err(|error| {
            let path = quoted(error.path.as_str());
            match self.operations.get(error.operation) {
                Some(PatchOperation::Test(_)) => Refusal::conflict(format!(
                    "The test of {path} failed, so nothing was changed. Read the resource again."
                )),
                _ => Refusal::invalid(format!(
                    "Cannot patch {path}: nothing is at that path. Use add for a new key, and add its parent first."
                )),
            }
        })?;
        let mut values = document.as_object_mut().map(std::mem::take).unwrap_or_default();
        // Ironic passes over its removal.
        node.into_iter().for_each(|node| _ = values.entry(NODE).or_insert(node));
        Document::complete::<T>(self.written.clone(), values)
    }
}
