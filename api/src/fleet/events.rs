//! The event log as server-sent events.

use std::convert::Infallible;
use std::fmt::Write;
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::StreamExt;
use futures_util::stream::{iter, unfold};
use ironlease_cluster::{FollowError, Follower};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use crate::access::{Permit, open_stream, turn_at_log};
use crate::call::Call;
use crate::error::{Answer, ApiError};
use crate::route::{Route, Rule, get};

const MAX_PATTERNS: usize = 32;
const STORE_TROUBLE_PAUSE: Duration = Duration::from_secs(1);
const KEEP_ALIVE_PERIOD: Duration = Duration::from_secs(15);
/// Each open stream adds this to the time for which all gather events between two writes. Otherwise
/// every commit would cost a system call for each stream.
const GATHERING_PER_STREAM: Duration = Duration::from_micros(100);

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/events", Rule::OWN, stream, "Follow the event log")
            .query("types after")
            .streams("text/event-stream"),
    ]
}

async fn stream(call: Call) -> Answer {
    let patterns: Vec<_> =
        call.param("types").unwrap_or("*").split(',').map(|pattern| pattern.trim().to_owned()).collect();
    if patterns.len() > MAX_PATTERNS {
        return Err(ApiError::invalid(format!(
            "types has at most {MAX_PATTERNS} patterns. Use wider ones, such as ticket.*."
        )));
    }
    patterns.iter().try_for_each(|pattern| ironlease_model::check_pattern(pattern))?;
    let last_seen = call.headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()));
    let after = last_seen.as_deref().or(call.param("after")).filter(|id| !id.is_empty());
    let cursor = after.map(str::parse).transpose()?;
    let place = open_stream()?;
    let follower = call.api.cluster.follow(cursor, patterns, 0).await?;
    let start = follower.cursor().to_string();
    let (stopping, lapse) = (call.api.stopping.clone(), call.lapse.clone());
    let ended = async move { stopping.run_until_cancelled(lapse.passed()).await };

    // The log is read only as fast as the client reads, so a slow client costs no memory.
    let chunks = unfold(Some(Stream { follower, call, place }), async |stream| {
        let mut stream = stream?;
        Some(match stream.next_chunk().await {
            Ok(chunk) => (chunk, Some(stream)),
            Err(too_old) => {
                let problem = json!({"code": "cursor_too_old", "detail": too_old.to_string()});
                (format!("event: stream.expired\ndata: {problem}\n\n"), None)
            }
        })
    });
    let chunks =
        iter([": following\n\n".to_owned()]).chain(chunks).map(Ok::<_, Infallible>).take_until(ended);
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache"),
        ("x-ironlease-cursor", &start),
    ];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

struct Stream {
    follower: Follower,
    call: Call,
    place: Permit,
}

impl Stream {
    /// Some messages or, after a quiet time, a comment that keeps the connection open.
    async fn next_chunk(&mut self) -> Result<String, FollowError> {
        let others = self.place.total_held() - 1;
        if others > 0 && !self.follower.is_behind() {
            sleep(GATHERING_PER_STREAM * others as u32).await;
        }
        let (mut chunk, quiet_until) = (String::new(), Instant::now() + KEEP_ALIVE_PERIOD);
        while chunk.is_empty() {
            let reading = async {
                let _turn = if self.follower.is_behind() { turn_at_log(&self.place).await } else { None };
                self.follower.next().await
            };
            match timeout_at(quiet_until, reading).await {
                Ok(Ok(events)) => {
                    let seen = events.iter().filter(|(_, event)| self.call.is_among(&event.projects));
                    for (cursor, event) in seen {
                        let (name, data) = (&event.event_type, &event.json);
                        let _ = write!(chunk, "id: {cursor}\nevent: {name}\ndata: {data}\n\n");
                    }
                }
                Ok(Err(FollowError::Failed(_))) => sleep(STORE_TROUBLE_PAUSE).await,
                Ok(Err(too_old)) => return Err(too_old),
                Err(_) => chunk.push_str(":\n\n"),
            }
        }
        Ok(chunk)
    }
}
