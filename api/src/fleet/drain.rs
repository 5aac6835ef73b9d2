//! Takes this conductor out of its cluster. It goes on answering requests, machines' included.

use std::time::Duration;

use ironlease_model::{Fleet, Key, Member, drain};
use ironlease_types::fleet::Drained;

use crate::call::{Call, ok};
use crate::error::{Answer, ApiError};
use crate::route::{Route, Rule, post};

const LEAVE_TIMEOUT: Duration = Duration::from_secs(30);

pub fn routes() -> Vec<Route> {
    vec![
        post(
            "/fleet/v1/drain",
            Rule::Admin,
            drain,
            "Have this conductor hand its work over until it restarts",
        )
        .query("force:flag")
        .answers::<Drained>(),
    ]
}

async fn drain(call: Call) -> Answer {
    let name = &call.api.name;
    if !call.flag("force")? {
        call.read(|fleet| drain::require_successor(fleet, name)).await?;
    }
    tracing::info!(by = call.origin.user.as_deref(), "draining: handing the work over until a restart");
    call.api.leaving.cancel();
    let has_left = |fleet: &Fleet| fleet.member(name).is_none().then_some(());
    let left = call.api.wait_for(Key::of(Member::id_for(name)), LEAVE_TIMEOUT, has_left).await;
    left.ok_or_else(|| {
        ApiError::unavailable("Its work has stopped, but the store has yet to end its lease.")
    })?;
    Ok(ok(&Drained { name: name.clone(), state: "drained" }))
}
