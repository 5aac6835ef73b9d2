//! What has happened to one node, read from the event log.

use ironlease_model::{Cursor, Kind, Node};
use ironlease_types::Hint;
use serde_json::{Map, Value, json};

use super::page_schema;
use crate::call::{Call, ok};
use crate::error::Answer;
use crate::route::{Route, Rule, get};

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/nodes/{id}/events", Rule::OWN_NODE, list, "List a node's events, newest first")
            .query("limit:integer marker")
            .answer_schema(|named| page_schema::<Map<String, Value>>("events", named))
            .reading_log(),
    ]
}

/// Lists a node's own events and its hints, newest first.
async fn list(call: Call) -> Answer {
    let (limit, before) = (call.limit()?, call.param("marker").map(str::parse::<Cursor>).transpose()?);
    let id = call.read(|fleet| Ok(fleet.require::<Node>(call.ident())?.id)).await?;
    let mut found = Vec::new();
    for topic in [Kind::Node.word(), Hint::TOPIC] {
        found.extend(
            call.api
                .cluster
                .history((topic, Some(id.uuid())), before, limit + 1, |event| call.is_among(&event.projects))
                .await?,
        );
    }
    found.sort_unstable_by_key(|(cursor, _)| std::cmp::Reverse(*cursor));
    let next = found.get(limit).map(|_| call.next_url(limit, found[limit - 1].0, None));
    let events: Vec<_> = found.into_iter().take(limit).map(|(_, event)| event).collect();
    Ok(ok(&json!({"events": events, "next": next})))
}
