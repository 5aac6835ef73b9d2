//! What a client sends to create or change a resource. A PATCH is applied to the writable fields as
//! they are shown, so that both arrive at the same kind of document.

use ironlease_model::names::quoted;
use ironlease_model::{Object, Refusal};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::resource::{Access, Resource, Scene};
use crate::call::{Call, parse_flag};

const MAX_PATCH_OPERATIONS: usize = 1000;

pub struct Document(Map<String, Value>);

pub fn parse_uuid(field: &str, text: &str) -> Result<Uuid, Refusal> {
    Uuid::try_parse(text.trim())
        .map_err(|_| Refusal::invalid(format!("{field} must be a UUID, not '{}'.", quoted(text))))
}

fn is_default(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Object(map) => map.is_empty(),
        Value::String(text) => parse_flag("", text) == Ok(false),
        _ => false,
    }
}

fn check_writable<T: Resource>(call: &Call, name: &str, value: &Value) -> Result<(), Refusal> {
    let Some(field) = T::field(name).filter(|field| field.access != Access::ReadOnly) else {
        let why = match name {
            "reservation" => {
                "It shows who holds the node's lease, and ends by itself. To take a node from a stuck \
                 conductor, use DELETE /fleet/v1/nodes/{id}/reservation"
            }
            _ if T::field(name).is_some() => "It is read-only",
            _ => "There is no such field",
        };
        return Err(Refusal::invalid(format!("{}. {why}.", quoted(name))));
    };
    if is_default(value) {
        return Ok(());
    }
    call.version.require(field.since, name)?;
    if field.access == Access::DefaultOnly {
        return Err(Refusal::invalid(format!("{name}. This release does not support it: leave it unset.")));
    }
    Ok(())
}

fn prefixed(start: &str, refusal: Refusal) -> Refusal {
    match refusal.kind {
        ironlease_model::RefusalKind::Invalid => Refusal::invalid(format!("{start}{refusal}")),
        _ => refusal,
    }
}

impl Document {
    /// The body of a POST, which may also have the `create_only` fields.
    pub fn posted<T: Resource>(call: &Call, create_only: &[&str]) -> Result<Self, Refusal> {
        let map: Map<String, Value> = call.json()?;
        for (name, value) in map.iter().filter(|(name, _)| !create_only.contains(&name.as_str())) {
            check_writable::<T>(call, name, value).map_err(|refusal| prefixed("Cannot set ", refusal))?;
        }
        Ok(Self(map))
    }

    fn value(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    fn wrong_type(name: &str, wanted: &str) -> Refusal {
        Refusal::invalid(format!("{name} must be {wanted}."))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>, Refusal> {
        let text = |value: &Value| {
            value.as_str().map(str::to_owned).ok_or_else(|| Self::wrong_type(name, "a string"))
        };
        self.value(name).map(text).transpose()
    }

    pub fn required_text(&self, name: &str) -> Result<String, Refusal> {
        self.text(name)?.ok_or_else(|| Refusal::invalid(format!("'{name}' is a required property.")))
    }

    pub fn texts(&self, name: &str) -> Result<Vec<String>, Refusal> {
        let texts = |value: &Value| {
            serde_json::from_value(value.clone()).map_err(|_| Self::wrong_type(name, "a list of strings"))
        };
        self.value(name).map_or(Ok(Vec::new()), texts)
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, Refusal> {
        let flag = |value: &Value| match value {
            Value::Bool(flag) => Ok(*flag),
            Value::String(text) => parse_flag(name, text),
            _ => Err(Self::wrong_type(name, "true or false")),
        };
        self.value(name).map(flag).transpose()
    }

    pub fn uuid(&self, name: &str) -> Result<Option<Uuid>, Refusal> {
        self.text(name)?.map(|text| parse_uuid(name, &text)).transpose()
    }

    pub fn map(&self, name: &str) -> Result<Map<String, Value>, Refusal> {
        let map =
            |value: &Value| value.as_object().cloned().ok_or_else(|| Self::wrong_type(name, "a JSON object"));
        self.value(name).map_or(Ok(Map::new()), map)
    }

    pub fn object(&self, name: &str) -> Result<Object, Refusal> {
        Object::new(name, &self.map(name)?)
    }
}

/// A JSON Patch that has been checked against a resource's fields.
pub struct Patch {
    operations: Vec<json_patch::PatchOperation>,
    fields: Vec<String>,
}

impl Patch {
    pub fn parse<T: Resource>(call: &Call) -> Result<Self, Refusal> {
        let operations: Vec<Map<String, Value>> = call.json()?;
        if operations.len() > MAX_PATCH_OPERATIONS {
            return Err(Refusal::invalid(format!(
                "A patch has at most {MAX_PATCH_OPERATIONS} operations. Split it."
            )));
        }
        let (operations, fields) = operations
            .into_iter()
            .map(|operation| Self::check::<T>(call, operation))
            .collect::<Result<_, _>>()?;
        Ok(Self { operations, fields })
    }

    fn check<T: Resource>(
        call: &Call,
        operation: Map<String, Value>,
    ) -> Result<(json_patch::PatchOperation, String), Refusal> {
        let malformed = || {
            Refusal::invalid(
                "Each patch operation needs an op (add, replace or remove), a path such as /extra/key and, unless it removes, a value.",
            )
        };
        let (op, path) =
            (operation.get("op").and_then(Value::as_str), operation.get("path").and_then(Value::as_str));
        let (Some("add" | "replace" | "remove"), Some(path)) =
            (op, path.and_then(|path| path.strip_prefix('/')))
        else {
            return Err(malformed());
        };
        // Without this, operations that each add to the last could nest a document without bound.
        if path.split('/').count() > Object::MAX_DEPTH {
            return Err(Refusal::invalid(format!("A patch path has at most {} parts.", Object::MAX_DEPTH)));
        }
        let name = path.split('/').next().unwrap_or_default().to_owned();
        let value =
            if name == path { operation.get("value").unwrap_or(&Value::Null) } else { &Value::Bool(true) };
        check_writable::<T>(call, &name, value).map_err(|refusal| prefixed("Cannot patch /", refusal))?;
        Ok((serde_json::from_value(operation.into()).map_err(|_| malformed())?, name))
    }

    pub fn touches(&self, field: &str) -> bool {
        self.fields.iter().any(|touched| touched == field)
    }

    pub fn touches_only(&self, field: &str) -> bool {
        self.touches(field) && self.fields.iter().all(|touched| touched == field)
    }

    pub fn apply<T: Resource>(&self, record: &T, scene: Scene) -> Result<Document, Refusal> {
        let writable = T::FIELDS.iter().filter(|field| field.access != Access::ReadOnly);
        let mut document = Value::Object(
            writable.map(|field| (field.name.to_owned(), json!((field.read)(record, scene)))).collect(),
        );
        json_patch::patch_unsafe(&mut document, &self.operations).map_err(|error| {
            Refusal::invalid(format!(
                "Cannot patch {}: nothing is at that path. Use add for a new key, and add its parent first.",
                quoted(error.path.as_str())
            ))
        })?;
        Ok(Document(document.as_object_mut().map(std::mem::take).unwrap_or_default()))
    }
}
