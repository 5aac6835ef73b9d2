//! What a node's BMC shows and does outside provisioning.

mod boot_device;
mod components;
mod indicators;
mod validation;
mod vendor;
mod virtual_media;

use axum::http::StatusCode;
use ironlease_drivers::{DriverError, Terms};
use ironlease_model::{Key, Node, node};
use ironlease_types::Cause;
use ironlease_types::hardware::{Action, Listed, Listing, Management, Observation};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::states::accepted;
use crate::call::{Call, json_flag, ok};
use crate::error::{Answer, ApiError};
use crate::ironic::version::since;
use crate::route::{Route, Rule, get, put};

pub fn routes() -> Vec<Route> {
    let own = vec![
        put(
            "/v1/nodes/{node}/management/inject_nmi",
            Rule::Admin,
            inject_nmi,
            "Send a non-maskable interrupt",
        )
        .since(since::INJECT_NMI),
        put(
            "/v1/nodes/{node}/states/secure_boot",
            Rule::Admin,
            set_secure_boot,
            "Turn secure boot on or off",
        )
        .since(since::CHANGE_BOOT_MODE)
        .body::<SecureBoot>()
        .status(202),
        get("/v1/nodes/{node}/states/console", Rule::Admin, console, "Show the console's state"),
        put("/v1/nodes/{node}/states/console", Rule::Admin, set_console, "Turn the console on or off")
            .body::<Console>()
            .status(202),
        // Ironic's router takes the node here too, and tempest's client puts it here.
        get("/v1/nodes/states/console/{node}", Rule::Admin, console, "Show the console's state"),
    ];
    let parts = [
        boot_device::routes,
        components::routes,
        indicators::routes,
        validation::routes,
        vendor::routes,
        virtual_media::routes,
    ];
    own.into_iter().chain(parts.into_iter().flat_map(|routes| routes())).collect()
}

fn bmc_failed(cause: Option<Cause>, message: String) -> ApiError {
    match cause {
        Some(Cause::Unsupported) => ApiError::invalid(message),
        _ => ApiError::new(StatusCode::BAD_GATEWAY, "bmc_failed", message),
    }
}

impl Call {
    /// Reads from a node's BMC. That needs no reservation, so any conductor does it.
    async fn read_bmc(&self, node: &Node, action: Action) -> Result<Observation, ApiError> {
        node.require_addressable()?;
        let terms = Terms::one_read(self.api.bmc_request_timeout);
        self.api.hardware.perform(&node.bmc(), &action, &terms).await.map_err(|error| match error {
            DriverError::Failed(evidence) => bmc_failed(Some(evidence.cause), evidence.detail),
            DriverError::NoPermit(error) => bmc_failed(None, error.to_string()),
        })
    }

    async fn read_rows(&self, node: &Node, listing: Listing) -> Result<Vec<Value>, ApiError> {
        match self.read_bmc(node, Action::List(listing)).await?.listed {
            Some(Listed::Rows(rows)) => Ok(rows),
            _ => Ok(Vec::new()),
        }
    }

    /// The owner makes a change under a reservation; Ironic's clients expect the answer to wait for it.
    async fn await_change(&self, asked: Node) -> Answer<()> {
        let operation = asked.work.as_ref().map(|work| work.id);
        let ended = self.api.wait_for(Key::of(asked.id), 4 * self.api.bmc_request_timeout, |fleet| {
            let node = fleet.get(asked.id);
            let has_ended = node.and_then(|node| node.work.as_ref()).map(|work| work.id) != operation;
            has_ended.then(|| node?.failure.as_ref().map(|failure| failure.hint.clone()))
        });
        match ended.await {
            None => {
                Err(ApiError::unavailable("The change is still under way. Read the node to see its result."))
            }
            Some(Some(hint)) if asked.failure.as_ref().is_none_or(|earlier| earlier.hint != hint) => {
                Err(bmc_failed(Some(hint.code), hint.one_line()))
            }
            Some(_) => Ok(()),
        }
    }
}

async fn inject_nmi(call: Call) -> Answer<()> {
    let asking = call.on_node(|draft, node| node::manage(draft, node, Management::InjectNmi));
    call.await_change(asking.await?).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SecureBoot {
    #[schemars(with = "bool")]
    target: Value,
}

async fn set_secure_boot(call: Call) -> Answer {
    let wanted = json_flag("target", &call.json::<SecureBoot>()?.target)?;
    let asking = call.on_node(|draft, node| node::manage(draft, node, Management::SecureBoot(wanted)));
    accepted(&call, &asking.await?)
}

/// Only a fake machine has a console, and as in Ironic there is nothing to connect to.
async fn console(call: Call) -> Answer {
    let is_enabled = call.node().await?.console_enabled;
    Ok(ok(&json!({"console_enabled": is_enabled, "console_info": is_enabled.then(|| json!({}))})))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Console {
    #[schemars(with = "bool")]
    enabled: Value,
}

async fn set_console(call: Call) -> Answer {
    let wanted = json_flag("enabled", &call.json::<Console>()?.enabled)?;
    let asking = call.on_node(|draft, node| Ok(node::set_console(draft, node, wanted)?.id));
    let id = asking.await?;
    Ok(call.located(&format!("/v1/nodes/{id}/states/console"), StatusCode::ACCEPTED))
}
