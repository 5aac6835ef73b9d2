//! One method on one path, and its description in OpenAPI's terms.

use serde_json::{Map, Value, json};

use crate::ironic::Version;

pub struct Operation {
    pub method: &'static str,
    /// As the router has it, such as `/v1/nodes/{node}`.
    pub path: String,
    /// A schema that this and other operations refer to by its name.
    pub(super) component: Option<(String, Value)>,
    summary: String,
    status: u16,
    query: Map<String, Value>,
    body: Option<Value>,
    answer: Option<(&'static str, Value)>,
}

const JSON: &str = "application/json";

/// `status` is that of its usual success.
pub fn operation(
    method: &'static str,
    path: impl Into<String>,
    status: u16,
    summary: impl Into<String>,
) -> Operation {
    let answer = (status == 200 || status == 201).then(|| (JSON, json!({"type": "object"})));
    Operation {
        method,
        path: path.into(),
        component: None,
        summary: summary.into(),
        status,
        query: Map::new(),
        body: None,
        answer,
    }
}

pub fn get(path: impl Into<String>, summary: impl Into<String>) -> Operation {
    operation("GET", path, 200, summary)
}

/// By a short name of a type, or by `a|b|c` for one of some words.
pub fn schema(shape: &str) -> Value {
    match shape {
        "text" => json!({"type": "string"}),
        "flag" => json!({"type": "boolean"}),
        "integer" => json!({"type": "integer"}),
        "uuid" => json!({"type": "string", "format": "uuid"}),
        "time" => json!({"type": "string", "format": "date-time"}),
        "map" => json!({"type": "object"}),
        "any" => json!({}),
        _ => match shape.strip_suffix("[]") {
            Some(item) => json!({"type": "array", "items": schema(item)}),
            None => one_of(shape.split('|')),
        },
    }
}

pub fn one_of(words: impl IntoIterator<Item = impl ToString>) -> Value {
    json!({"type": "string", "enum": Vec::from_iter(words.into_iter().map(|word| word.to_string()))})
}

/// Reads members such as `name! wait:flag traits:text[]`. The default is text, and `!` marks a required one.
fn members(list: &str) -> impl Iterator<Item = (&str, bool, Value)> {
    list.split_whitespace().map(|member| {
        let (name, shape) = member.split_once(':').unwrap_or((member, "text"));
        (name.trim_end_matches('!'), name.ends_with('!'), schema(shape))
    })
}

pub fn object(list: &str) -> Value {
    let required: Vec<_> =
        members(list).filter(|(_, required, _)| *required).map(|(name, ..)| name).collect();
    let properties: Map<_, _> = members(list).map(|(name, _, schema)| (name.to_owned(), schema)).collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

pub fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

pub fn error_schemas() -> Value {
    let open = |list| {
        let mut schema = object(list);
        schema["additionalProperties"] = true.into();
        schema
    };
    json!({
        "ironic_error": open("error_message!"),
        "heat_error": open("code!:integer title! explanation! error!:map hint:any"),
        "problem": open("type! title! status!:integer code! detail! hint:map"),
    })
}

impl Operation {
    pub(super) fn query(self, list: &str) -> Self {
        members(list).fold(self, |operation, (name, _, schema)| operation.parameter(name, schema))
    }

    pub(super) fn parameter(mut self, name: &str, schema: Value) -> Self {
        self.query.insert(name.to_owned(), schema);
        self
    }

    pub(super) fn body(self, list: &str) -> Self {
        self.takes(object(list))
    }

    /// Gives a member of the body a schema that has no short name.
    pub(super) fn member(mut self, name: &str, schema: Value) -> Self {
        self.body.get_or_insert_with(|| object(""))["properties"][name] = schema;
        self
    }

    pub(super) fn takes(self, schema: Value) -> Self {
        Self { body: Some(schema), ..self }
    }

    pub(super) fn answers(self, schema: Value) -> Self {
        Self { answer: Some((JSON, schema)), ..self }
    }

    pub(super) fn streams(self, media_type: &'static str) -> Self {
        Self { answer: Some((media_type, schema("text"))), ..self }
    }

    pub(super) fn describe(&self) -> Value {
        let (tag, error_type, error) = match self.path.split('/').nth(1) {
            Some("fleet") => ("fleet", "application/problem+json", "problem"),
            Some("heat") => ("heat", JSON, "heat_error"),
            _ => ("ironic", JSON, "ironic_error"),
        };
        let in_path = self.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let mut parameters: Vec<_> = in_path
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": schema("text")}))
            .collect();
        parameters.extend(
            self.query.iter().map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema})),
        );
        if self.path.starts_with("/v1") {
            // Without it a request is of the earliest version, which this is no description of.
            let versions = one_of([Version::LATEST.to_string(), "latest".into()]);
            parameters.push(json!({"name": "X-OpenStack-Ironic-API-Version", "in": "header", "required": true, "schema": versions}));
        }
        let mut success = json!({"description": "Success"});
        if let Some((media_type, schema)) = &self.answer {
            success["content"] = json!({*media_type: {"schema": schema}});
        }
        let failure =
            json!({"description": "A failure", "content": {error_type: {"schema": reference(error)}}});
        let mut described = json!({
            "summary": self.summary,
            "tags": [tag],
            "parameters": parameters,
            "responses": {self.status.to_string(): success, "4XX": failure, "5XX": failure},
        });
        if let Some(schema) = &self.body {
            described["requestBody"] = json!({"content": {JSON: {"schema": schema}}});
        }
        described
    }
}
