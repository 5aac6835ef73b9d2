//! The boot device, and validation.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use ironlease_drivers::{Terms, supported_boot_devices};
use ironlease_model::hardware::{Action, Driver};
use ironlease_model::node::{self, BootRequest, Interface};
use ironlease_model::{Key, Refusal};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use strum::IntoEnumIterator;

use super::bmc;
use super::states::require_addressable;
use crate::Routes;
use crate::call::{Call, ok, parse_flag, parse_word};
use crate::error::{Answer, ApiError};

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/nodes/{node}/management/boot_device", get(boot_device).put(set_boot_device))
        .route("/v1/nodes/{node}/management/boot_device/supported", get(supported))
        .route("/v1/nodes/{node}/validate", get(validate))
}

fn bmc_failed(message: impl ToString) -> ApiError {
    ApiError::new(StatusCode::BAD_GATEWAY, "bmc_failed", message.to_string())
}

/// Only reads, so whichever conductor took the request asks the BMC.
async fn boot_device(call: Call) -> Answer {
    let node = call.node().await?;
    require_addressable(&node)?;
    let terms = Terms::one_read(call.api.bmc_request_timeout);
    let seen =
        call.api.hardware.perform(&bmc(&node), &Action::ReadPower, &terms).await.map_err(bmc_failed)?;
    let boot = seen.boot_override;
    Ok(ok(
        &json!({"boot_device": boot.map(|boot| boot.device), "persistent": boot.map(|boot| boot.persistent)}),
    ))
}

/// The owner makes the change under a reservation; Ironic's clients expect the answer to wait for it.
async fn set_boot_device(call: Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        boot_device: String,
        #[serde(default)]
        persistent: Value,
    }
    let body: Body = call.json()?;
    let device = parse_word("boot device", &body.boot_device)?;
    let persistent = match body.persistent {
        Value::Null => false,
        Value::String(text) => parse_flag("persistent", &text)?,
        other => parse_flag("persistent", &other.to_string())?,
    };
    let asking = call.on_node(|draft, node| {
        require_addressable(&node)?;
        if !supported_boot_devices(node.settings.driver).contains(&device) {
            return Err(Refusal::invalid(format!(
                "The driver {} cannot boot from {device}.",
                node.settings.driver
            )));
        }
        node::set_boot_device(draft, node, device, persistent)
    });
    let asked = asking.await?;
    let operation = asked.work.as_ref().map(|work| work.id);
    let ended = call.api.wait_for(Key::of(asked.id), 4 * call.api.bmc_request_timeout, |fleet| {
        let node = fleet.get(asked.id);
        let has_ended = node.and_then(|node| node.work.as_ref()).map(|work| work.id) != operation;
        has_ended.then(|| node?.failure.as_ref().map(|failure| failure.hint.clone()))
    });
    match ended.await {
        None => Err(ApiError::unavailable(
            "The change is still under way. Read the boot device to see its result.",
        )),
        Some(Some(hint)) if asked.failure.as_ref().is_none_or(|earlier| earlier.hint != hint) => {
            Err(bmc_failed(hint.one_line()))
        }
        Some(_) => Ok(StatusCode::NO_CONTENT.into_response()),
    }
}

async fn supported(call: Call) -> Answer {
    Ok(ok(&json!({"supported_boot_devices": supported_boot_devices(call.node().await?.settings.driver)})))
}

async fn validate(call: Call) -> Answer {
    let node = call.node().await?;
    let driver = node.settings.driver;
    let check = |interface: Interface| match interface {
        _ if interface.implementation(driver).starts_with("no-") => {
            Err(format!("Driver {driver} does not support {interface}."))
        }
        Interface::Power | Interface::Management => {
            ironlease_drivers::validate(&bmc(&node)).map_err(|evidence| evidence.detail)
        }
        Interface::Boot | Interface::Deploy if driver != Driver::FakeHardware => {
            BootRequest::parse(&node.settings).map(drop).map_err(|evidence| evidence.detail)
        }
        _ => Ok(()),
    };
    let results = Interface::iter().filter(|&interface| interface != Interface::Vendor).map(|interface| {
        let result = check(interface)
            .map_or_else(|reason| json!({"result": false, "reason": reason}), |()| json!({"result": true}));
        (interface.to_string(), result)
    });
    Ok(ok(&results.collect::<Map<_, _>>()))
}
