//! `/openapi.json`, made from the declarations of the routes.

use std::fmt::Display;

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};
use strum::IntoEnumIterator;

use crate::call::ok;
use crate::ironic::Version;
use crate::route::{Route, Rule, get};

pub const JSON: &str = "application/json";

pub fn routes() -> Vec<Route> {
    // Made anew each time: few ask for it, and none should pay for its memory.
    vec![get("/openapi.json", Rule::Open, async |_| Ok(ok(&document())), "Describe the three APIs")]
}

/// The schema for a short name of a type, or for `a|b|c`: one of some words.
pub fn schema(shape: &str) -> Schema {
    match shape {
        "text" => json_schema!({"type": "string"}),
        "flag" => json_schema!({"type": "boolean"}),
        "integer" => json_schema!({"type": "integer"}),
        "uuid" => json_schema!({"type": "string", "format": "uuid"}),
        "time" => json_schema!({"type": "string", "format": "date-time"}),
        "map" => json_schema!({"type": "object"}),
        "any" => json_schema!({}),
        _ => match shape.strip_suffix("[]") {
            Some(item) => json_schema!({"type": "array", "items": schema(item)}),
            None => one_of(shape.split('|')),
        },
    }
}

pub fn one_of(words: impl IntoIterator<Item = impl ToString>) -> Schema {
    json_schema!({"type": "string", "enum": Vec::from_iter(words.into_iter().map(|word| word.to_string()))})
}

/// The schema of a text that [`parse_word`](crate::call::parse_word) reads as a `T`.
pub fn words<T: IntoEnumIterator + Display>(_: &mut SchemaGenerator) -> Schema {
    one_of(T::iter())
}

/// The names and shapes in a list such as `name wait:flag traits:text[]`. The default shape is text.
pub fn members(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.split_whitespace().map(|member| member.split_once(':').unwrap_or((member, "text")))
}

/// The schema of an object with these [`members`], for a body that has no type. `!` marks a required one.
pub fn object(list: &str) -> Schema {
    let required: Vec<_> = members(list).filter_map(|(name, _)| name.strip_suffix('!')).collect();
    let properties: Map<_, _> = members(list)
        .map(|(name, shape)| (name.trim_end_matches('!').into(), schema(shape).into()))
        .collect();
    json_schema!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

/// Puts a schema among the document's components, and returns a reference to it.
pub fn component(generator: &mut SchemaGenerator, name: &str, schema: Schema) -> Schema {
    generator.definitions_mut().insert(name.into(), schema.into());
    Schema::new_ref(format!("#/components/schemas/{name}"))
}

/// `named` collects the components. A request's schema is written in place, since a type can have one
/// schema as it is read and another as it is written.
fn operation(route: &Route, named: &mut SchemaGenerator) -> Value {
    let (tag, error_type, error_name, error_members) = match route.path.split('/').nth(1) {
        Some("fleet") => (
            "fleet",
            "application/problem+json",
            "problem",
            "type! title! status!:integer code! detail! hint:map",
        ),
        Some("heat") => ("heat", JSON, "heat_error", "code!:integer title! explanation! error!:map hint:any"),
        _ => ("ironic", JSON, "ironic_error", "error_message!"),
    };
    let mut error = object(error_members);
    error.insert("additionalProperties".into(), true.into());
    let error = component(named, error_name, error);
    let failure = json!({"description": "A failure", "content": {error_type: {"schema": error}}});
    let mut success = json!({"description": "Success"});
    if let Some((media_type, describe)) = route.answer {
        success["content"] = json!({media_type: {"schema": describe(named)}});
    }
    let mut operation = json!({
        "summary": route.summary,
        "tags": [tag],
        "parameters": parameters(route),
        "responses": {route.status.as_str(): success, "4XX": failure, "5XX": failure},
    });
    if let Some(describe) = route.body {
        let mut in_place =
            SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true).into_generator();
        operation["requestBody"] = json!({"content": {JSON: {"schema": describe(&mut in_place)}}});
    }
    operation
}

fn parameters(route: &Route) -> Vec<Value> {
    let in_path = route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let in_path =
        in_path.map(|name| json!({"name": name, "in": "path", "required": true, "schema": schema("text")}));
    let in_query = route.query.iter().map(|parameter| {
        let mut schema = schema(&parameter.shape);
        schema
            .ensure_object()
            .extend(parameter.since.map(|since| ("x-since".into(), format!("1.{since}").into())));
        json!({"name": parameter.name, "in": "query", "schema": schema})
    });
    // Without it a request is of the earliest version, which this is no description of.
    let version = route.path.starts_with("/v1").then(|| {
        let versions = one_of([Version::LATEST.to_string(), "latest".into()]);
        json!({"name": "X-OpenStack-Ironic-API-Version", "in": "header", "required": true, "schema": versions})
    });
    in_path.chain(in_query).chain(version).collect()
}

fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let (mut paths, mut named) = (json!({}), settings.for_serialize().into_generator());
    for route in crate::api_routes() {
        if let Some(method) = &route.method {
            paths[&route.path][method.as_str().to_lowercase()] = operation(&route, &mut named);
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Ironlease",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "/v1 is described as of Ironic's latest API version; x-since is the version that brought a field or filter.",
        },
        "paths": paths,
        "components": {
            "schemas": named.definitions(),
            "securitySchemes": {"basic": {"type": "http", "scheme": "basic"}, "token": {"type": "http", "scheme": "bearer"}},
        },
        // The empty one is for a conductor without logins.
        "security": [{}, {"basic": []}, {"token": []}],
    })
}
