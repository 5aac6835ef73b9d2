//! What templates may contain, and checking one without creating anything.

use ironlease_hot::{VERSIONS, functions, inspect, resource_types};
use ironlease_types::Refusal;
use serde_json::{Map, json};

use super::body::Body;
use super::{ROOT, RULE};
use crate::call::{Call, ok};
use crate::error::Answer;
use crate::route::{Route, get, post};

pub fn routes() -> Vec<Route> {
    let of_versions = format!("{ROOT}/template_versions");
    vec![
        post(format!("{ROOT}/validate"), RULE, validate, "Check a template").body::<Body>(),
        get(format!("{ROOT}/build_info"), RULE, build_info, "Show the release"),
        get(format!("{ROOT}/resource_types"), RULE, types, "List resource types"),
        get(format!("{ROOT}/resource_types/{{type}}"), RULE, one_type, "Show a resource type"),
        get(&of_versions, RULE, versions, "List template versions"),
        get(of_versions + "/{version}/functions", RULE, functions_of, "List its functions"),
    ]
}

async fn validate(call: Call) -> Answer {
    let template = Body::of(&call)?.new_template(&call)?;
    let found = inspect(&template.source, &template.context).map_err(Refusal::from)?;
    let mut view = json!({"Description": found.description, "Parameters": found.parameter_schema, "Warnings": found.warnings});
    if found.template["parameter_groups"].get(0).is_some() {
        view["ParameterGroups"] = found.template["parameter_groups"].clone();
    }
    Ok(ok(&view))
}

async fn build_info(_: Call) -> Answer {
    let build = json!({"revision": env!("CARGO_PKG_VERSION")});
    Ok(ok(&json!({"api": build, "engine": build})))
}

async fn types(_: Call) -> Answer {
    Ok(ok(&json!({"resource_types": resource_types().iter().map(|known| known.name).collect::<Vec<_>>()})))
}

async fn one_type(call: Call) -> Answer {
    let name = call.named("type").unwrap_or_default();
    let found = resource_types().into_iter().find(|known| known.name == name);
    let found = found.ok_or_else(|| Refusal::not_found("Resource type", name))?;
    let attributes: Map<_, _> = found.attributes.iter().map(|&name| (name.to_owned(), json!({}))).collect();
    Ok(ok(
        &json!({"resource_type": found.name, "properties": found.properties, "attributes": attributes, "support_status": {"status": "SUPPORTED"}}),
    ))
}

async fn versions(_: Call) -> Answer {
    let named = |version: &str| format!("heat_template_version.{version}");
    let versions = VERSIONS.into_iter().map(|known| {
        json!({"version": named(known.date), "type": "hot", "aliases": Vec::from_iter(known.alias.map(named))})
    });
    Ok(ok(&json!({"template_versions": versions.collect::<Vec<_>>()})))
}

async fn functions_of(call: Call) -> Answer {
    let version = call.named("version").unwrap_or_default().trim_start_matches("heat_template_version.");
    let found = functions(version).ok_or_else(|| Refusal::not_found("Template version", version))?;
    let views = found.iter().map(|(name, purpose)| json!({"functions": name, "description": purpose}));
    Ok(ok(&json!({"template_functions": views.collect::<Vec<_>>()})))
}
