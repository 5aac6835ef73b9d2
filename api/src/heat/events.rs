//! A stack's events, read from the event log.

use ironlease_model::{Event, Stack};
use ironlease_types::{Id, Refusal};
use serde_json::{Value, json};

use super::resources::{dotted, reaches, resource_url, split};
use super::{RULE, link, time};
use crate::call::{Call, ok};
use crate::error::Answer;
use crate::route::{Route, get};

/// `stack` is the path of a stack.
pub fn routes(stack: &str) -> Vec<Route> {
    const QUERY: &str = "resource_name resource_type resource_action resource_status limit:integer marker \
                         sort_dir:asc|desc nested_depth";
    let of_resource = format!("{stack}/resources/{{resource}}/events");
    vec![
        get(format!("{stack}/events"), RULE, list, "List its events").query(QUERY).reading_log(),
        get(&of_resource, RULE, list, "List a resource's events").query(QUERY).reading_log(),
        get(of_resource + "/{event}", RULE, show, "Show an event").reading_log(),
    ]
}

/// An event of the stack itself goes by the stack's name.
fn path_of<'a>(stack: &'a Stack, event: &'a Event) -> &'a str {
    event.data["resource"].as_str().unwrap_or(&stack.name)
}

fn view(call: &Call, stack: &Stack, event: &Event) -> Value {
    let (path, stack_url, data) = (path_of(stack, event), call.stack_url(stack), &event.data);
    let resource = resource_url(&stack_url, path);
    json!({
        "id": event.id,
        "event_time": time(event.at),
        "resource_name": path,
        "logical_resource_id": split(path).0,
        "physical_resource_id": data["physical_resource_id"],
        "resource_type": data["resource_type"],
        "resource_status": data["status"],
        "resource_status_reason": data["reason"],
        "hint": data["hint"],
        "links": [
            link("self", format!("{resource}/events/{}", event.id)),
            link("resource", resource),
            link("root_stack", stack_url.clone()),
            link("stack", stack_url),
        ],
    })
}

async fn list(call: Call) -> Answer {
    let filters = ["resource_name", "resource_type", "resource_action", "resource_status"];
    let stack = call.read(|fleet| call.stack(fleet).cloned()).await?;
    let (reaches, descending) = (reaches(&call)?, call.param("sort_dir") == Some("desc"));
    let limit = if call.param("limit").is_some() { call.limit()? } else { usize::MAX };
    let marker = call.param("marker").and_then(|marker| marker.parse().ok()).map(Id::new);

    // A marker that is no longer in the log is older than all that is.
    let beyond_marker = |ids: &[Id<Event>]| match (ids.iter().position(|id| Some(*id) == marker), descending)
    {
        (Some(place), true) => 0..place,
        (Some(place), false) => place + 1..ids.len(),
        (None, _) => 0..ids.len(),
    };
    let mut events = call.api.cluster.events_of((Stack::TOPIC, stack.id.uuid()), beyond_marker).await?;
    if descending {
        events.reverse();
    }
    let is_wanted = |event: &&Event| {
        let (path, status) = (path_of(&stack, event), event.data["status"].as_str().unwrap_or_default());
        let (action, stage) = status.split_once('_').unwrap_or_default();
        let values = [path, event.data["resource_type"].as_str().unwrap_or_default(), action, stage];
        call.named("resource")
            .map_or_else(|| reaches(path), |resource| resource == path || resource == dotted(path))
            && filters
                .iter()
                .zip(values)
                .all(|(name, value)| call.param(name).is_none_or(|wanted| wanted == value))
    };
    let views: Vec<_> =
        events.iter().filter(is_wanted).take(limit).map(|event| view(&call, &stack, event)).collect();
    Ok(ok(&json!({"events": views})))
}

async fn show(call: Call) -> Answer {
    let stack = call.read(|fleet| call.stack(fleet).cloned()).await?;
    let wanted = call.named("event").unwrap_or_default();
    let only = |ids: &[Id<Event>]| {
        ids.iter().position(|id| id.to_string() == wanted).map_or(0..0, |place| place..place + 1)
    };
    let event = call.api.cluster.events_of((Stack::TOPIC, stack.id.uuid()), only).await?.pop();
    Ok(ok(&json!({"event": view(&call, &stack, &event.ok_or_else(|| Refusal::not_found("Event", wanted))?)})))
}
