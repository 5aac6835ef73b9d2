//! A node's traits.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, put};
use ironlease_model::{Refusal, node};
use serde::{Deserialize, Serialize};

use crate::Routes;
use crate::call::{Call, ok};
use crate::error::Answer;
use crate::ironic::version::since;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Traits {
    traits: BTreeSet<String>,
}

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/nodes/{node}/traits", get(list).put(replace).delete(clear))
        .route("/v1/nodes/{node}/traits/{trait}", put(add).delete(remove))
}

async fn list(call: Call) -> Answer {
    call.version.require_route(since::TRAITS)?;
    Ok(ok(&Traits { traits: call.node().await?.settings.traits }))
}

async fn change(call: &Call, change: impl Fn(&mut BTreeSet<String>) -> Result<(), Refusal>) -> Answer {
    call.version.require_route(since::TRAITS)?;
    let changing = call.on_node(|draft, node| {
        let mut settings = node.settings.clone();
        change(&mut settings.traits)?;
        node::update(draft, node, settings)
    });
    changing.await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn replace(call: Call) -> Answer {
    change(&call, |traits| call.json().map(|body: Traits| *traits = body.traits)).await
}

async fn clear(call: Call) -> Answer {
    change(&call, |traits| {
        traits.clear();
        Ok(())
    })
    .await
}

async fn add(call: Call) -> Answer {
    change(&call, |traits| {
        traits.insert(call.parameter(1).to_owned());
        Ok(())
    })
    .await
}

async fn remove(call: Call) -> Answer {
    let name = call.parameter(1);
    change(&call, |traits| traits.remove(name).then_some(()).ok_or_else(|| Refusal::not_found("Trait", name)))
        .await
}
