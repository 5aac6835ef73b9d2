//! Past hints and a node's events, read from the event log.

use ironlease_model::{Cursor, Event, Fleet, Instance, Kind, Node};
use ironlease_types::{Fault, Hint, Id};
use serde_json::{Map, Value, json};

use super::{filter_id, page_schema};
use crate::call::{Call, ok, parse_word};
use crate::error::Answer;
use crate::route::{Route, Rule, get};

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/hints", Rule::OWN, hints, "List past failures, newest first")
            .query("node instance limit:integer marker")
            .choice::<Fault>("fault")
            .answer_schema(|named| page_schema::<Hint>("hints", named))
            .reading_log(),
        get("/fleet/v1/nodes/{id}/events", Rule::OWN_NODE, events, "List a node's events, newest first")
            .query("limit:integer marker")
            .answer_schema(|named| page_schema::<Map<String, Value>>("events", named))
            .reading_log(),
    ]
}

async fn hints(call: Call) -> Answer {
    let (limit, before) = (call.limit()?, call.param("marker").map(str::parse).transpose()?);
    let fault = call.param("fault").map(|word| parse_word::<Fault>("fault", word)).transpose()?;
    let filters = |fleet: &Fleet| {
        Ok((filter_id::<Node>(&call, fleet, "node")?, filter_id::<Instance>(&call, fleet, "instance")?))
    };
    let (node, instance) = call.read(filters).await?;
    let wanted = [("fault", json!(fault)), ("instance", json!(instance))];
    let is_wanted = |event: &Event| {
        call.is_among(&event.projects)
            && wanted.iter().all(|(key, value)| value.is_null() || event.data[key] == *value)
    };
    let found = call.api.cluster.history((Hint::TOPIC, node.map(Id::uuid)), before, limit + 1, is_wanted);
    let (events, next) = cut(&call, found.await?, limit);
    Ok(ok(&json!({"hints": Value::from_iter(events.into_iter().map(|event| event.data)), "next": next})))
}

/// Lists a node's own events and its hints.
async fn events(call: Call) -> Answer {
    let (limit, before) = (call.limit()?, call.param("marker").map(str::parse).transpose()?);
    let id = call.read(|fleet| Ok(fleet.require::<Node>(call.ident())?.id)).await?;
    let (mut found, is_seen) = (Vec::new(), |event: &Event| call.is_among(&event.projects));
    for topic in [Kind::Node.word(), Hint::TOPIC] {
        found.extend(call.api.cluster.history((topic, Some(id.uuid())), before, limit + 1, is_seen).await?);
    }
    found.sort_unstable_by_key(|(cursor, _)| std::cmp::Reverse(*cursor));
    let (events, next) = cut(&call, found, limit);
    Ok(ok(&json!({"events": events, "next": next})))
}

/// The first `limit` events, and the link to the next page if there are more.
fn cut(call: &Call, found: Vec<(Cursor, Event)>, limit: usize) -> (Vec<Event>, Option<String>) {
    let next = found.get(limit).map(|_| call.next_url(limit, found[limit - 1].0, None));
    (found.into_iter().take(limit).map(|(_, event)| event).collect(), next)
}
