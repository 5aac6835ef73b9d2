//! The cutover of observed nodes, and the way back.

use axum::http::StatusCode;
use ironlease_drivers::{DriverError, Terms};
use ironlease_model::node::{self, Grounds};
use ironlease_model::{Draft, Identity, Node};
use ironlease_types::Refusal;

use crate::call::{Call, parse_word};
use crate::error::{Answer, ApiError};
use crate::route::{Route, Rule, post};

pub fn routes() -> Vec<Route> {
    vec![
        post("/fleet/v1/cutover", Rule::Admin, accept_wipe, "After a wipe of the store, command new nodes"),
        post("/fleet/v1/nodes/{id}/cutover", Rule::Admin, cut_over, "Check an observed node, and command it")
            .query("dry_run:flag trust:record|machine"),
        post("/fleet/v1/nodes/{id}/observe", Rule::Admin, observe, "Stop commanding a node"),
    ]
}

async fn look(call: &Call, node: &Node) -> Result<Grounds, ApiError> {
    let Some(action) = node.action_to_compare() else { return Ok(Grounds::Seen(Box::default())) };
    let terms = Terms::one_read(call.api.bmc_request_timeout);
    match call.api.hardware.perform(&node.bmc(), &action, &terms).await {
        Ok(seen) => Ok(Grounds::Seen(Box::new(seen))),
        Err(DriverError::Failed(evidence)) => Ok(Grounds::Unreachable(evidence)),
        Err(error) => Err(ApiError::unavailable(error.to_string())),
    }
}

async fn cut_over(call: Call) -> Answer<()> {
    let trust = call.param("trust").map(|word| parse_word("trust", word)).transpose()?;
    let (dry_run, read) =
        (call.flag("dry_run")?, call.read(|fleet| fleet.require::<Node>(call.ident()).cloned()));
    let read = read.await?;
    let grounds = match trust {
        Some(trust) => Grounds::Trusted(trust),
        None => look(&call, &read).await?,
    };
    let decide = |draft: &mut Draft| {
        let node = draft.get(read.id).filter(|node| node.settings.driver_info == read.settings.driver_info);
        let node =
            node.ok_or_else(|| Refusal::conflict("The node was changed meanwhile. Cut it over again."))?;
        let difference = node::cut_over(draft, node, &grounds)?;
        if dry_run {
            draft.discard();
        }
        Ok(difference)
    };
    match call.transact(decide).await? {
        None => Ok(()),
        Some(difference) => Err(ApiError::new(StatusCode::CONFLICT, "machine_differs", difference)),
    }
}

async fn observe(call: Call) -> Answer<()> {
    call.transact(|draft| draft.require(call.ident()).and_then(|node| node::observe(draft, node))).await
}

async fn accept_wipe(call: Call) -> Answer<()> {
    call.transact(|draft| {
        Identity::accept_wipe(draft);
        Ok(())
    })
    .await
}
