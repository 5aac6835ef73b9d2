//! A stack's resources. Those inside groups and nested templates belong to the one stack, under
//! paths such as `group/0`.

use std::collections::BTreeMap;

use ironlease_model::stack::Attributes;
use ironlease_model::{Fleet, Record, Resource, Stack};
use ironlease_types::{Id, MASK, Refusal};
use serde_json::{Value, json};

use super::{RULE, link, segment, stack_path, time};
use crate::call::{Call, ok};
use crate::error::Answer;
use crate::route::{Route, get};

/// `stack` is the path of a stack.
pub fn routes(stack: &str) -> Vec<Route> {
    vec![
        get(format!("{stack}/resources"), RULE, list, "List its resources")
            .query("nested_depth with_detail:flag name type status action physical_resource_id"),
        get(format!("{stack}/resources/{{resource}}"), RULE, show, "Show a resource"),
        get(format!("{stack}/resources/{{resource}}/metadata"), RULE, metadata, "Show a resource's metadata"),
    ]
}

/// Whether the request's `nested_depth` reaches a resource.
pub(super) fn reaches(call: &Call) -> Result<impl Fn(&str) -> bool + use<>, Refusal> {
    let depth = match call.param("nested_depth").unwrap_or("0") {
        "MAX" => usize::MAX,
        text => text.parse().map_err(|_| Refusal::invalid("nested_depth must be a whole number."))?,
    };
    Ok(move |path: &str| path.matches('/').count() <= depth)
}

/// Splits a resource's path into its own name and its parent's path.
pub(super) fn split(path: &str) -> (&str, Option<&str>) {
    path.rsplit_once('/').map_or((path, None), |(parent, name)| (name, Some(parent)))
}

pub(super) fn resource_url(stack_url: &str, path: &str) -> String {
    format!("{stack_url}/resources/{}", segment(path))
}

/// Clients do not escape a slash in a name, so a path may also be written with dots.
pub(super) fn dotted(path: &str) -> String {
    path.replace('/', ".")
}

/// The paths of the resources that depend on each.
type Dependents<'a> = BTreeMap<Id<Resource>, Vec<&'a str>>;

fn dependents<'a>(fleet: &'a Fleet, stack: &Stack) -> Dependents<'a> {
    let mut dependents = Dependents::new();
    for resource in stack.resources(fleet) {
        for &id in &resource.depends_on {
            dependents.entry(id).or_default().push(resource.path.as_str());
        }
    }
    dependents
}

fn physical_id(fleet: &Fleet, resource: &Resource) -> String {
    resource.shown_physical().map(|physical| physical.reference(fleet)).unwrap_or_default()
}

fn view(call: &Call, fleet: &Fleet, stack: &Stack, resource: &Resource, dependents: &Dependents) -> Value {
    let ((name, parent), stack_url) = (split(&resource.path), call.stack_url(stack));
    let mut view = json!({
        "resource_name": name,
        "logical_resource_id": name,
        "path": resource.path,
        "physical_resource_id": physical_id(fleet, resource),
        "resource_type": resource.type_name,
        "resource_status": resource.status.to_string(),
        "resource_status_reason": resource.status.reason,
        "hint": resource.status.hint,
        "required_by": dependents.get(&resource.id()).map_or(&[][..], Vec::as_slice),
        "creation_time": time(stack.created_at),
        "updated_time": time(resource.updated_at.unwrap_or(stack.created_at)),
        "links": [link("self", resource_url(&stack_url, &resource.path)), link("stack", stack_url)],
    });
    if let Some(parent) = parent {
        view["parent_resource"] = parent.into();
        // The client tells namesakes apart by the stack's name in this link.
        let path = stack_path(&stack.project, &format!("{}.{}", stack.name, dotted(parent)), stack.id);
        view["links"][1]["href"] = format!("{}{path}", call.base_url).into();
    }
    view
}

fn with_attributes(mut view: Value, fleet: &Fleet, resource: &Resource) -> Value {
    let mut attributes =
        resource.current.as_ref().and_then(|current| current.show(fleet)).unwrap_or_default();
    // A config is user data, which is where hidden parameters go.
    attributes.entry("config").and_modify(|config| *config = MASK.into());
    view["attributes"] = attributes.into();
    view["description"] = "".into();
    view
}

async fn list(call: Call) -> Answer {
    let (reaches, in_detail) = (reaches(&call)?, call.flag("with_detail")?);
    call.read(|fleet| {
        let stack = call.stack(fleet)?;
        let matches = |resource: &&Resource| {
            let values = [
                ("name", split(&resource.path).0.to_owned()),
                ("type", resource.type_name.clone()),
                ("status", resource.status.stage.to_string()),
                ("action", resource.status.action.to_string()),
                ("physical_resource_id", physical_id(fleet, resource)),
            ];
            reaches(&resource.path)
                && values.iter().all(|(name, value)| call.param(name).is_none_or(|wanted| wanted == value))
        };
        let mut resources: Vec<_> = stack.resources(fleet).filter(matches).collect();
        resources.sort_by_key(|resource| &resource.path);
        let dependents = dependents(fleet, stack);
        let views = resources.into_iter().map(|resource| {
            let view = view(&call, fleet, stack, resource, &dependents);
            if in_detail { with_attributes(view, fleet, resource) } else { view }
        });
        // Each becomes text at once, since a parsed value can take a hundred times as much.
        let views: Vec<_> = views.flat_map(|view| serde_json::value::to_raw_value(&view)).collect();
        Ok(ok(&BTreeMap::from([("resources", views)])))
    })
    .await
}

fn named<'a>(call: &Call, fleet: &'a Fleet) -> Result<(&'a Stack, &'a Resource), Refusal> {
    let (stack, path) = (call.stack(fleet)?, call.named("resource").unwrap_or_default());
    let by_dots = || stack.resources(fleet).find(|resource| dotted(&resource.path) == path);
    let found = fleet.get(Resource::id_for(stack.id, path)).or_else(by_dots);
    Ok((stack, found.ok_or_else(|| Refusal::not_found("Resource", path))?))
}

async fn show(call: Call) -> Answer {
    call.read(|fleet| {
        let (stack, resource) = named(&call, fleet)?;
        let view = view(&call, fleet, stack, resource, &dependents(fleet, stack));
        Ok(ok(&json!({"resource": with_attributes(view, fleet, resource)})))
    })
    .await
}

async fn metadata(call: Call) -> Answer {
    call.read(|fleet| {
        let (stack, resource) = named(&call, fleet)?;
        let evaluated = resource.definition().map(|definition| definition.metadata.evaluate(&Attributes { fleet, stack: stack.id }));
        Ok(ok(&json!({"metadata": evaluated.transpose()?.filter(|value| !value.is_null()).unwrap_or_else(|| json!({}))})))
    })
    .await
}
