//! A node's states, its power and its maintenance.

use std::num::NonZeroU32;

use axum::http::StatusCode;
use ironlease_model::Node;
use ironlease_model::node::{self, PowerTarget};
use ironlease_types::hardware::{BootMode, Management};
use ironlease_types::{Object, Refusal};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::access::policy::seen;
use crate::call::{Call, json_flag, ok, parse_word};
use crate::error::Answer;
use crate::ironic::resource::{Field, Resource, Scene};
use crate::ironic::version::since;
use crate::openapi::{object, words};
use crate::route::{Route, Rule, delete, get, put};

const CONSOLE: Rule = Rule::Disk(seen::<Node>);

pub fn routes() -> Vec<Route> {
    let state = |name: &str| format!("/v1/nodes/{{node}}/states/{name}");
    vec![
        get("/v1/nodes/{node}/states", Rule::OWN_NODE, states, "Show a node's states"),
        put(state("raid"), Rule::Admin, raid, "Set the RAID configuration for a step to make")
            .body_schema(|_| object("logical_disks:map[]")),
        put(state("power"), Rule::OWN_NODE, power, "Change the power")
            .body_schema(target::<PowerTarget>)
            .status(202),
        put(state("boot_mode"), Rule::Admin, boot_mode, "Change the boot mode")
            .since(since::CHANGE_BOOT_MODE)
            .body_schema(target::<BootMode>)
            .status(202),
        put(state("secure_boot"), Rule::Admin, set_secure_boot, "Turn secure boot on or off")
            .since(since::CHANGE_BOOT_MODE)
            .body::<SecureBoot>()
            .status(202),
        get(state("console"), CONSOLE, console, "Show the console's state"),
        put(state("console"), CONSOLE, set_console, "Turn the console on or off")
            .body::<Console>()
            .status(202),
        // Ironic's router takes the node here too, and tempest's client puts it here.
        get("/v1/nodes/states/console/{node}", CONSOLE, console, "Show the console's state"),
        put("/v1/nodes/{node}/maintenance", Rule::Admin, begin_maintenance, "Begin maintenance")
            .body::<Maintenance>()
            .status(202),
        delete("/v1/nodes/{node}/maintenance", Rule::Admin, end_maintenance, "End maintenance").status(202),
    ]
}

async fn states(call: Call) -> Answer {
    const SHOWN: [&str; 11] = [
        "provision_state",
        "target_provision_state",
        "provision_updated_at",
        "power_state",
        "target_power_state",
        "last_error",
        "console_enabled",
        "raid_config",
        "target_raid_config",
        "boot_mode",
        "secure_boot",
    ];
    let ident = call.versioned_ident::<Node>()?;
    call.read(|fleet| {
        let (node, scene) = (fleet.require::<Node>(ident)?, Scene { fleet, call: &call });
        let is_shown = |field: &Field<Node>| SHOWN.contains(&field.name) && call.version.has(field.since);
        Ok(ok(&node.shown_fields(scene, is_shown)))
    })
    .await
}

pub(super) fn accepted(call: &Call, node: &Node) -> Answer {
    Ok(call.located(&format!("/v1/nodes/{}/states", node.id), StatusCode::ACCEPTED))
}

async fn raid(call: Call) -> Answer<()> {
    call.version.require(since::RAID_CONFIG, "A RAID configuration")?;
    let config = Object::new("target_raid_config", &call.json()?)?;
    call.on_node(|draft, node| node::set_target_raid_config(draft, node, config.clone())).await?;
    Ok(())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Target {
    target: String,
    /// The seconds that a change of power may take.
    #[schemars(with = "Option<u32>")]
    timeout: Option<Value>,
}

/// The schema of a [`Target`] that is a `T`.
fn target<T: IntoEnumIterator + std::fmt::Display>(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = Target::json_schema(generator);
    schema.ensure_object()["properties"]["target"] = words::<T>(generator).into();
    schema
}

async fn power(call: Call) -> Answer {
    let Target { target, timeout } = call.json()?;
    let target = parse_word("power state", &target)?;
    if matches!(target, PowerTarget::SoftOff | PowerTarget::SoftReboot) || timeout.is_some() {
        call.version.require(since::SOFT_POWER, "A soft power action or a timeout")?;
    }
    let whole = |secs: Value| secs.to_string().trim_matches('"').parse::<NonZeroU32>().map(Into::into);
    let invalid = |_| Refusal::invalid("timeout must be a whole number of seconds above 0.");
    let timeout_secs = timeout.map(whole).transpose().map_err(invalid)?;
    let asking = call.on_node(|draft, node| node::set_power(draft, node, target, timeout_secs));
    accepted(&call, &asking.await?)
}

async fn boot_mode(call: Call) -> Answer {
    let mode = parse_word("boot mode", &call.json::<Target>()?.target)?;
    let asking = call.on_node(|draft, node| node::set_boot_mode(draft, node, mode));
    accepted(&call, &asking.await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Maintenance {
    reason: Option<String>,
}

async fn begin_maintenance(call: Call) -> Answer<()> {
    let Maintenance { reason } = call.json()?;
    call.on_node(|draft, node| node::set_maintenance(draft, node, true, reason.clone())).await?;
    Ok(())
}

async fn end_maintenance(call: Call) -> Answer<()> {
    call.on_node(|draft, node| node::set_maintenance(draft, node, false, None)).await?;
    Ok(())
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

async fn console(call: Call) -> Answer {
    let node = call.node().await?;
    let info = match node.console_port.filter(|_| node.has_serial_console()) {
        _ if !node.console_enabled => Value::Null,
        Some(port) => {
            let address = call.api.serial_ports.invite(&call, &node, port).await?;
            json!({"type": "socat", "url": format!("tcp://{address}")})
        }
        // As in Ironic, a fake machine's has nothing to connect to.
        None => json!({}),
    };
    Ok(ok(&json!({"console_enabled": node.console_enabled, "console_info": info})))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Console {
    #[schemars(with = "bool")]
    enabled: Value,
}

async fn set_console(call: Call) -> Answer {
    let wanted = json_flag("enabled", &call.json::<Console>()?.enabled)?;
    let ports = &call.api.serial_ports.settings.ports;
    let asking =
        call.on_node(|draft, node| Ok(node::console::set_enabled(draft, node, wanted, ports.clone())?.id));
    let id = asking.await?;
    Ok(call.located(&format!("/v1/nodes/{id}/states/console"), StatusCode::ACCEPTED))
}
