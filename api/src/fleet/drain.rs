//! Takes this conductor out of its cluster. It goes on answering requests, machines' included.

use std::time::Duration;

use axum::routing::post;
use ironlease_model::names::quoted;
use ironlease_model::ownership::Member;
use ironlease_model::{Fleet, Key, Refusal};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::Routes;
use crate::call::{Call, ok};
use crate::error::{Answer, ApiError};

const LEAVE_PATIENCE: Duration = Duration::from_secs(30);

pub fn routes(leaving: CancellationToken) -> Routes {
    Routes::new().route("/fleet/v1/drain", post(move |call| drain(call, leaving)))
}

fn require_successor(fleet: &Fleet, name: &str) -> Result<(), Refusal> {
    let Some(Member { conductor_group: group, .. }) = fleet.member(name) else { return Ok(()) };
    if fleet.live_members().any(|other| other.name != name && other.conductor_group == *group) {
        return Ok(());
    }
    Err(Refusal::conflict(format!(
        "{name} is the last conductor of the group '{}', whose nodes would wait. Start another, or force it (--force).",
        quoted(group)
    )))
}

async fn drain(call: Call, leaving: CancellationToken) -> Answer {
    call.allow_params(&["force"])?;
    let name = &call.api.name;
    if !call.flag("force")? {
        call.read(|fleet| require_successor(fleet, name)).await?;
    }
    tracing::info!(by = call.origin.user.as_deref(), "draining: handing the work over until a restart");
    leaving.cancel();
    let has_left = |fleet: &Fleet| fleet.member(name).is_none().then_some(());
    let left = call.api.wait_for(Key::of(Member::id_for(name)), LEAVE_PATIENCE, has_left).await;
    left.ok_or_else(|| {
        ApiError::unavailable("Its work has stopped, but the store has yet to end its lease.")
    })?;
    Ok(ok(&json!({"name": name, "state": "drained"})))
}
