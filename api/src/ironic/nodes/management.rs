//! What a node's BMC shows and does outside provisioning.

mod components;
mod indicators;
mod validation;
mod vendor;
mod virtual_media;

use axum::http::StatusCode;
use ironlease_drivers::{DriverError, Terms};
use ironlease_model::{Key, Node, node};
use ironlease_types::Cause;
use ironlease_types::hardware::{Action, BootDevice, Listed, Listing, Management, Observation};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::{Call, json_flag, ok, parse_word};
use crate::error::{Answer, ApiError};
use crate::ironic::version::since;
use crate::openapi::words;
use crate::route::{Route, Rule, get, put};

pub fn routes() -> Vec<Route> {
    let path = |rest: &str| format!("/v1/nodes/{{node}}/management/{rest}");
    let own = vec![
        put(path("inject_nmi"), Rule::Admin, inject_nmi, "Send a non-maskable interrupt")
            .since(since::INJECT_NMI),
        get(path("boot_device"), Rule::OWN_NODE, boot_device, "Ask the BMC for the boot device"),
        put(path("boot_device"), Rule::Admin, set_boot_device, "Set the boot device").body::<BootOrder>(),
        get(path("boot_device/supported"), Rule::OWN_NODE, boot_devices, "List the boot devices"),
    ];
    let parts = [
        own,
        components::routes(),
        indicators::routes(),
        validation::routes(),
        vendor::routes(),
        virtual_media::routes(),
    ];
    parts.into_iter().flatten().collect()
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

async fn boot_device(call: Call) -> Answer {
    let node = call.node().await?;
    let boot = node.forgotten_boot.or(call.read_bmc(&node, Action::ReadPower).await?.boot_override);
    Ok(ok(
        &json!({"boot_device": boot.map(|boot| boot.device), "persistent": boot.map(|boot| boot.persistent)}),
    ))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BootOrder {
    #[schemars(schema_with = "words::<BootDevice>")]
    boot_device: String,
    #[schemars(with = "Option<bool>")]
    persistent: Option<Value>,
}

async fn set_boot_device(call: Call) -> Answer<()> {
    let body: BootOrder = call.json()?;
    let device = parse_word("boot device", &body.boot_device)?;
    let persistent = body.persistent.map_or(Ok(false), |value| json_flag("persistent", &value))?;
    let asking = call.on_node(|draft, node| node::set_boot_device(draft, node, device, persistent));
    call.await_change(asking.await?).await
}

async fn boot_devices(call: Call) -> Answer {
    Ok(ok(&json!({"supported_boot_devices": call.node().await?.settings.driver.boot_devices})))
}
