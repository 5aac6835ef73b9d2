//! What has happened to one node, read from the event log.

use axum::routing::get;
use ironlease_model::Kind;
use ironlease_model::event::Cursor;
use ironlease_model::faults::Hint;
use ironlease_model::node::Node;
use serde_json::json;

use crate::Routes;
use crate::call::{Call, ok};
use crate::error::Answer;

pub fn routes() -> Routes {
    Routes::new().route("/fleet/v1/nodes/{id}/events", get(list))
}

/// Its own events and its hints, newest first.
async fn list(call: Call) -> Answer {
    call.allow_params(&["limit", "marker"])?;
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
    let next = found.get(limit).map(|_| call.next_url(limit, found[limit - 1].0));
    let events: Vec<_> = found.into_iter().take(limit).map(|(_, event)| event).collect();
    Ok(ok(&json!({"events": events, "next": next})))
}
