//! A node's history, told from the event log. It outlives the node.

use ironlease_model::{Event, Node};
use ironlease_types::names::quoted;
use ironlease_types::{Id, Refusal, Timestamp};
use serde_json::{Value, json};

use crate::call::{Call, ok};
use crate::error::{Answer, ApiError};
use crate::ironic::document::parse_uuid;
use crate::ironic::resource::{Resource, python_time, unknown};
use crate::ironic::version::since;
use crate::route::{Route, Rule, get};

/// How many of a node's latest events are read.
const MAX_EVENTS: usize = 5000;
const BRIEF_CHARS: usize = 255;

pub fn routes() -> Vec<Route> {
    vec![
        get("/v1/nodes/{node}/history", Rule::OWN_NODE, list, "List what happened to a node")
            .since(since::HISTORY)
            .query("detail:flag limit:integer marker sort_key sort_dir:asc|desc")
            .reading_log(),
        get("/v1/nodes/{node}/history/{event}", Rule::OWN_NODE, show, "Show an entry of its history")
            .since(since::HISTORY)
            .query("")
            .reading_log(),
    ]
}

struct Entry {
    event: Event,
    kind: &'static str,
    text: String,
    is_error: bool,
    /// The node's summary after it.
    node: Value,
    /// When the node entered the state that it was in before it.
    state_since: Option<Timestamp>,
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or("none")
}

/// What differs between two summaries: the kind of the first difference, and a sentence for each.
fn difference(before: &Value, after: &Value) -> Option<(&'static str, String)> {
    const FIELDS: [(&str, &str); 6] = [
        ("provision_state", "provisioning"),
        ("target_power_state", "power"),
        ("power_state", "power"),
        ("maintenance", "maintenance"),
        ("instance_uuid", "provisioning"),
        ("last_error", "error"),
    ];
    let tell = |(field, kind): (&str, _)| {
        let (old, new) = (&before[field], &after[field]);
        let text = match field {
            _ if old == new => return None,
            "last_error" => new.as_str()?.to_owned(),
            "target_power_state" if after["operation"] == "reboot" => "Asked for a reboot.".into(),
            "target_power_state" => format!("Asked for {}.", new.as_str()?),
            "maintenance" => format!("Maintenance {}.", if *new == true { "began" } else { "ended" }),
            _ => format!("{field} went from {} to {}.", word(old), word(new)),
        };
        Some((kind, text))
    };
    let steps = after["steps"].as_array().map(|steps| Vec::from_iter(steps.iter().map(word)).join(", "));
    let reasons = [
        after["stop"].as_str().map(|verb| ("provisioning", format!("Asked to {verb}."))),
        after["maintenance_reason"].as_str().map(|reason| ("maintenance", format!("The reason: {reason}"))),
        after["image"].as_str().map(|image| ("provisioning", format!("The image: {image}"))),
        steps.map(|steps| ("provisioning", format!("The steps: {steps}"))),
    ];
    let (kinds, sentences): (Vec<_>, Vec<_>) =
        FIELDS.into_iter().filter_map(tell).chain(reasons.into_iter().flatten()).unzip();
    Some((*kinds.first()?, sentences.join(" ")))
}

/// An event's kind and its sentence. `None` for a write that changed nothing worth telling.
fn tell(event: &Event, before: &Value) -> Option<(&'static str, String)> {
    let data = &event.data;
    let list = |key| Vec::from_iter(data[key].as_array().into_iter().flatten().map(word));
    Some(match event.event_type.strip_prefix("node.")? {
        "created" => ("enrollment", format!("Enrolled as {}.", word(&data["provision_state"]))),
        "updated" if before.is_null() => return None,
        "updated" => return difference(before, data),
        "edited" => ("update", format!("Changed {}.", list("fields").join(", "))),
        "deleted" => ("deletion", "Deleted.".into()),
        "deletion_forced" => ("deletion", "The deletion was forced, and the machine left as it was.".into()),
        "taken_over" => {
            let to = data["to"].as_str().unwrap_or("Another conductor");
            let from = data["from"].as_str().map(|name| format!(" from {name}")).unwrap_or_default();
            ("takeover", format!("{to} took over its {}{from}.", word(&data["operation"])))
        }
        "reservation_broken" => {
            ("takeover", format!("The reservation of {} was broken.", word(&data["holder"])))
        }
        "rules_applied" => (
            "inspection",
            format!("Applied the rules {}. {}", list("rules").join(", "), list("log").join(" ")),
        ),
        other => ("other", format!("{other}: {data}")),
    })
}

/// Oldest first.
async fn entries(call: &Call) -> Result<(Id<Node>, Vec<Entry>), ApiError> {
    let ident = call.ident();
    let found = call.read(|fleet| {
        let departed = || fleet.table::<Node>().last_named(ident).map(|node| node.id);
        let id = Node::id_of(fleet, ident).or_else(departed).ok_or_else(|| unknown::<Node>(ident))?;
        Ok((id, fleet.get(id).is_some()))
    });
    let (id, exists) = found.await?;
    let latest = |ids: &[_]| ids.len().saturating_sub(MAX_EVENTS)..ids.len();
    let mut events = call.api.cluster.events_of(("node", id.uuid()), latest).await?;
    events.retain(|event| call.is_among(&event.projects));
    if events.is_empty() && !exists {
        return Err(unknown::<Node>(ident).into());
    }
    let (mut entries, mut node, mut entered) = (Vec::new(), Value::Null, None);
    for event in events {
        let (told, state_since, mut is_error) = (tell(&event, &node), entered, false);
        if matches!(event.event_type.as_str(), "node.created" | "node.updated") {
            is_error = !event.data["last_error"].is_null() && event.data["last_error"] != node["last_error"];
            if event.data["provision_state"] != node["provision_state"] {
                entered = Some(event.at);
            }
            node = event.data.clone();
        }
        let Some((kind, text)) = told else { continue };
        entries.push(Entry { event, kind, text, is_error, node: node.clone(), state_since });
    }
    Ok((id, entries))
}

fn view(call: &Call, node: Id<Node>, entry: &Entry, in_detail: bool) -> Value {
    let Entry { event, kind, text, is_error, state_since, .. } = entry;
    let mut view = json!({
        "uuid": event.id,
        "created_at": python_time(event.at),
        "severity": if *is_error { "ERROR" } else { "INFO" },
        "event": text.trim_end(),
        "links": [{"href": format!("{}/v1/nodes/{node}/history/{}", call.base_url, event.id), "rel": "self"}],
    });
    if !in_detail {
        if text.chars().nth(BRIEF_CHARS).is_some() {
            view["event"] = (text.chars().take(BRIEF_CHARS - 3).collect::<String>() + "...").into();
        }
        return view;
    }
    let state_secs = state_since.map(|then| event.at.duration_since(then).as_secs());
    let details = [
        ("event_type", since::HISTORY, json!(kind)),
        ("user", since::HISTORY, json!(event.by)),
        // The log knows neither.
        ("conductor", since::HISTORY, Value::Null),
        ("project", since::HISTORY_PROJECT, Value::Null),
        ("state", since::HISTORY_STATES, entry.node["provision_state"].clone()),
        ("target_provision_state", since::HISTORY_STATES, entry.node["target_provision_state"].clone()),
        ("duration_seconds", since::HISTORY_STATES, json!(state_secs)),
    ];
    for (name, _, value) in details.into_iter().filter(|(_, since, _)| call.version.has(*since)) {
        view[name] = value;
    }
    view
}

fn position(entries: &[Entry], ident: &str) -> Result<usize, Refusal> {
    let uuid = parse_uuid("A history event's id", ident)?;
    entries
        .iter()
        .position(|entry| entry.event.id.uuid() == uuid)
        .ok_or_else(|| Refusal::not_found("History event", ident))
}

async fn list(call: Call) -> Answer {
    let (node, mut entries) = entries(&call).await?;
    let (limit, in_detail) = (call.limit()?, call.flag("detail")?);
    match call.param("sort_key").unwrap_or("id") {
        "id" | "created_at" => {}
        "severity" => entries.sort_by_key(|entry| !entry.is_error),
        "event_type" => entries.sort_by_key(|entry| entry.kind),
        "user" => entries.sort_by(|a, b| a.event.by.cmp(&b.event.by)),
        other => return Err(ApiError::invalid(format!("History cannot be sorted by '{}'.", quoted(other)))),
    }
    if call.sorts_descending()? {
        entries.reverse();
    }
    let start =
        call.param("marker").map(|marker| position(&entries, marker)).transpose()?.map_or(0, |at| at + 1);
    let page: Vec<_> = entries.iter().skip(start).take(limit).collect();
    let mut body =
        json!({"history": Vec::from_iter(page.iter().map(|entry| view(&call, node, entry, in_detail)))});
    if let Some(last) = page.last().filter(|_| page.len() == limit) {
        body["next"] = call.next_url(limit, last.event.id, None).into();
    }
    Ok(ok(&body))
}

async fn show(call: Call) -> Answer {
    let (node, entries) = entries(&call).await?;
    Ok(ok(&view(&call, node, &entries[position(&entries, call.parameter(1))?], true)))
}
