//! The event log as server-sent events.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use axum::response::sse::{Event as Message, KeepAlive, Sse};
use axum::routing::get;
use futures_util::StreamExt;
use futures_util::stream::{iter, unfold};
use ironlease_cluster::{FollowError, Follower};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::Routes;
use crate::call::Call;
use crate::error::{Answer, ApiError};

const MAX_STREAMS: usize = 2000;
const MAX_PATTERNS: usize = 32;
const STORE_TROUBLE_PAUSE: Duration = Duration::from_secs(1);

pub fn routes() -> Routes {
    let places = Arc::new(Semaphore::new(MAX_STREAMS));
    Routes::new().route("/fleet/v1/events", get(move |call| stream(call, places)))
}

async fn stream(call: Call, places: Arc<Semaphore>) -> Answer {
    call.allow_params(&["types", "after"])?;
    let patterns: Vec<_> =
        call.param("types").unwrap_or("*").split(',').map(|pattern| pattern.trim().to_owned()).collect();
    if patterns.len() > MAX_PATTERNS {
        return Err(ApiError::invalid(format!(
            "types has at most {MAX_PATTERNS} patterns. Use wider ones, such as ticket.*."
        )));
    }
    patterns.iter().try_for_each(|pattern| ironlease_model::event::check_pattern(pattern))?;
    let last_seen = call.headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()));
    let cursor = last_seen
        .as_deref()
        .or(call.param("after"))
        .filter(|id| !id.is_empty())
        .map(str::parse)
        .transpose()?;
    let place = places.try_acquire_owned().map_err(|_| {
        ApiError::unavailable(format!(
            "This conductor already serves {MAX_STREAMS} event streams. Use another."
        ))
    })?;
    let follower = call.api.cluster.follow(cursor, patterns).await?;
    let start = follower.cursor().to_string();
    let (stopping, revoked) = (call.api.stopping.clone(), call.revoked.clone());
    let ended = async move { stopping.run_until_cancelled(revoked.cancelled()).await };

    // The log is read only as fast as the client reads, so a slow client costs no memory.
    let messages = unfold(Some((follower, call, place)), async |state| {
        let (mut follower, call, place) = state?;
        Some(match next_messages(&call, &mut follower).await {
            Ok(messages) => (iter(messages), Some((follower, call, place))),
            Err(last_words) => (iter(vec![*last_words]), None),
        })
    });
    let messages = iter([Message::default().comment("following")]).chain(messages.flatten());
    let messages = messages.map(Ok::<_, Infallible>).take_until(ended);
    Ok(([("x-ironlease-cursor", start)], Sse::new(messages).keep_alive(KeepAlive::default())).into_response())
}

async fn next_messages(call: &Call, follower: &mut Follower) -> Result<Vec<Message>, Box<Message>> {
    match follower.next().await {
        Ok(events) => Ok(events
            .into_iter()
            .filter(|(_, event)| call.sees_event(event))
            .map(|(cursor, event)| {
                Message::default()
                    .id(cursor.to_string())
                    .event(&event.event_type)
                    .data(json!(event).to_string())
            })
            .collect()),
        Err(FollowError::Failed(_)) => {
            tokio::time::sleep(STORE_TROUBLE_PAUSE).await;
            Ok(Vec::new())
        }
        Err(too_old) => {
            let problem = json!({"code": "cursor_too_old", "detail": too_old.to_string()});
            Err(Box::new(Message::default().event("stream.expired").data(problem.to_string())))
        }
    }
}
