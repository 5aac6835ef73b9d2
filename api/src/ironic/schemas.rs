//! The schemas of Ironic's resources, made from their tables of fields.

use ironlease_types::hardware::Driver;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::resource::{Access, Field, Resource};
use crate::openapi::{component, object, schema, words};

fn of_field<T>(field: &Field<T>) -> Value {
    let mut schema = Value::from(schema(field.json.into()));
    schema["type"] = json!([schema["type"], "null"]);
    schema["x-since"] = format!("1.{}", field.since).into();
    schema
}

fn properties<T: Resource>(without: Access) -> Map<String, Value> {
    let fields = T::FIELDS.iter().filter(|field| field.access != without);
    fields.map(|field| (field.name.to_owned(), of_field(field))).collect()
}

pub fn record<T: Resource>(generator: &mut SchemaGenerator) -> Schema {
    let mut shown = properties::<T>(Access::Input);
    shown.insert("links".into(), schema("map[]").into());
    let record = json_schema!({"type": "object", "properties": shown, "additionalProperties": false});
    component(generator, T::KIND.word(), record)
}

pub fn page<T: Resource>(generator: &mut SchemaGenerator) -> Schema {
    let mut page = object(&format!("{}! next", T::PLURAL));
    page.ensure_object()["properties"]["total"] = json!({"type": "integer"});
    page.ensure_object()["properties"][T::PLURAL] = json!({"type": "array", "items": record::<T>(generator)});
    page
}

pub fn posted<T: Resource>(generator: &mut SchemaGenerator) -> Schema {
    let mut posted = properties::<T>(Access::ReadOnly);
    posted.entry("driver").and_modify(|driver| *driver = words::<Driver>(generator).into());
    json_schema!({"type": "object", "properties": posted, "required": T::REQUIRED, "additionalProperties": false})
}

pub fn patch<T: Resource>(_: &mut SchemaGenerator) -> Schema {
    let writable = T::FIELDS.iter().filter(|field| field.access == Access::Writable);
    let mut change = Value::from(object("op!:add|replace|remove|test path! value:any"));
    change["properties"]["path"]["examples"] = writable.map(|field| format!("/{}", field.name)).collect();
    json_schema!({"type": "array", "items": change})
}
