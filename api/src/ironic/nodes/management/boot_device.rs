//! The boot device.

use ironlease_model::node;
use ironlease_types::hardware::{Action, BootDevice};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::{Call, json_flag, ok, parse_word};
use crate::error::Answer;
use crate::openapi::words;
use crate::route::{Route, Rule, get, put};

pub fn routes() -> Vec<Route> {
    let path = "/v1/nodes/{node}/management/boot_device";
    vec![
        get(path, Rule::OWN_NODE, show, "Ask the BMC for the boot device"),
        put(path, Rule::Admin, set, "Set the boot device").body::<Body>(),
        get(format!("{path}/supported"), Rule::OWN_NODE, supported, "List the boot devices"),
    ]
}

async fn show(call: Call) -> Answer {
    let boot = call.read_bmc(&call.node().await?, Action::ReadPower).await?.boot_override;
    Ok(ok(
        &json!({"boot_device": boot.map(|boot| boot.device), "persistent": boot.map(|boot| boot.persistent)}),
    ))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Body {
    #[schemars(schema_with = "words::<BootDevice>")]
    boot_device: String,
    #[schemars(with = "Option<bool>")]
    persistent: Option<Value>,
}

async fn set(call: Call) -> Answer<()> {
    let body: Body = call.json()?;
    let device = parse_word("boot device", &body.boot_device)?;
    let persistent = body.persistent.map_or(Ok(false), |value| json_flag("persistent", &value))?;
    let asking = call.on_node(|draft, node| node::set_boot_device(draft, node, device, persistent));
    call.await_change(asking.await?).await
}

async fn supported(call: Call) -> Answer {
    Ok(ok(&json!({"supported_boot_devices": call.node().await?.settings.driver.boot_devices})))
}
