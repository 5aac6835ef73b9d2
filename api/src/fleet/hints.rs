//! Past hints, read from the event log.

use ironlease_model::{Event, Instance, Node};
use ironlease_types::{Fault, Hint, Id};
use serde_json::{Value, json};

use super::{filter_id, page_schema};
use crate::call::{Call, ok, parse_word};
use crate::error::Answer;
use crate::route::{Route, Rule, get};

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/hints", Rule::OWN, list, "List past failures, newest first")
            .query("node instance limit:integer marker")
            .choice::<Fault>("fault")
            .answer_schema(|named| page_schema::<Hint>("hints", named))
            .reading_log(),
    ]
}

async fn list(call: Call) -> Answer {
    let (limit, before) = (call.limit()?, call.param("marker").map(str::parse).transpose()?);
    let fault = call.param("fault").map(|word| parse_word::<Fault>("fault", word)).transpose()?;
    let (node, instance) = call
        .read(|fleet| {
            Ok((filter_id::<Node>(&call, fleet, "node")?, filter_id::<Instance>(&call, fleet, "instance")?))
        })
        .await?;
    let wanted = [("fault", json!(fault)), ("instance", json!(instance))];
    let is_wanted = |event: &Event| {
        call.is_among(&event.projects)
            && wanted.iter().all(|(key, value)| value.is_null() || event.data[key] == *value)
    };

    let mut found =
        call.api.cluster.history((Hint::TOPIC, node.map(Id::uuid)), before, limit + 1, is_wanted).await?;
    let has_more = found.len() > limit;
    found.truncate(limit);
    let next = found.last().filter(|_| has_more).map(|(cursor, _)| call.next_url(limit, cursor, None));
    let hints: Vec<Value> = found.into_iter().map(|(_, event)| event.data).collect();
    Ok(ok(&json!({"hints": hints, "next": next})))
}
