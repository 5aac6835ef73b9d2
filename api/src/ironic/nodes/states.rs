//! A node's states, its power and its maintenance.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, put};
use ironlease_model::node::{self, Node, PowerTarget};
use ironlease_model::{Object, Refusal};
use serde::Deserialize;
use serde_json::{Map, json};

use super::bmc;
use super::provision::provision;
use crate::Routes;
use crate::call::{Call, ok, parse_word};
use crate::error::Answer;
use crate::ironic::resource::{Resource, Scene};
use crate::ironic::version::since;

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/nodes/{node}/states", get(states))
        .route("/v1/nodes/{node}/states/provision", put(provision))
        .route("/v1/nodes/{node}/states/raid", put(raid))
        .route("/v1/nodes/{node}/states/power", put(power))
        .route("/v1/nodes/{node}/states/boot_mode", put(boot_mode))
        .route("/v1/nodes/{node}/maintenance", put(begin_maintenance).delete(end_maintenance))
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
        let fields =
            Node::FIELDS.iter().filter(|field| SHOWN.contains(&field.name) && call.version.has(field.since));
        Ok(ok(&fields
            .map(|field| (field.name.to_owned(), json!((field.read)(node, scene))))
            .collect::<Map<_, _>>()))
    })
    .await
}

pub(super) fn accepted(call: &Call, node: &Node) -> Answer {
    Ok(call.located(&format!("/v1/nodes/{}/states", node.id), StatusCode::ACCEPTED))
}

/// A node whose BMC cannot even be addressed is refused at once, as in Ironic.
pub(super) fn require_addressable(node: &Node) -> Result<(), Refusal> {
    ironlease_drivers::validate(&bmc(node))
        .map_err(|evidence| Refusal::invalid(format!("Node {}: {evidence}", node.label())))
}

async fn raid(call: Call) -> Answer {
    call.version.require(since::RAID_CONFIG, "A RAID configuration")?;
    let config = Object::new("target_raid_config", &call.json()?)?;
    call.on_node(|draft, node| node::set_target_raid_config(draft, node, config.clone())).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Target {
    target: String,
    /// Only for power.
    timeout: Option<serde_json::Value>,
}

async fn power(call: Call) -> Answer {
    let Target { target, timeout } = call.json()?;
    let target = parse_word("power state", &target)?;
    if matches!(target, PowerTarget::SoftOff | PowerTarget::SoftReboot) || timeout.is_some() {
        call.version.require(since::SOFT_POWER, "A soft power action or a timeout")?;
    }
    let whole = |secs: serde_json::Value| {
        secs.to_string().trim_matches('"').parse::<std::num::NonZeroU32>().map(Into::into)
    };
    let timeout_secs = timeout
        .map(whole)
        .transpose()
        .map_err(|_| Refusal::invalid("timeout must be a whole number of seconds above 0."))?;
    let asking = call.on_node(|draft, node| {
        require_addressable(&node).and_then(|()| node::set_power(draft, node, target, timeout_secs))
    });
    accepted(&call, &asking.await?)
}

async fn boot_mode(call: Call) -> Answer {
    call.version.require_route(since::CHANGE_BOOT_MODE)?;
    let mode = parse_word("boot mode", &call.json::<Target>()?.target)?;
    let asking = call.on_node(|draft, node| {
        require_addressable(&node).and_then(|()| node::set_boot_mode(draft, node, mode))
    });
    accepted(&call, &asking.await?)
}

async fn begin_maintenance(call: Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        reason: Option<String>,
    }
    let Body { reason } = call.json()?;
    call.on_node(|draft, node| node::set_maintenance(draft, node, true, reason.clone())).await?;
    Ok(StatusCode::ACCEPTED.into_response())
}

async fn end_maintenance(call: Call) -> Answer {
    call.on_node(|draft, node| node::set_maintenance(draft, node, false, None)).await?;
    Ok(StatusCode::ACCEPTED.into_response())
}
