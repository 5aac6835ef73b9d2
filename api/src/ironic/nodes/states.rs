//! Provisioning, power and maintenance.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, put};
use ironlease_model::Refusal;
use ironlease_model::hardware::Driver;
use ironlease_model::names::quoted;
use ironlease_model::node::{self, Node, PowerTarget, Verb};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::bmc;
use crate::Routes;
use crate::call::{Call, ok, parse_word};
use crate::error::Answer;
use crate::ironic::resource::{Resource, Scene};
use crate::ironic::version::since;

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/nodes/{node}/states", get(states))
        .route("/v1/nodes/{node}/states/provision", put(provision))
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

fn accepted(call: &Call, node: &Node) -> Answer {
    Ok(call.located(&format!("/v1/nodes/{}/states", node.id), StatusCode::ACCEPTED))
}

/// A node whose BMC cannot even be addressed is refused at once, as in Ironic.
pub(super) fn require_addressable(node: &Node) -> Result<(), Refusal> {
    ironlease_drivers::validate(&bmc(node))
        .map_err(|evidence| Refusal::invalid(format!("Node {}: {evidence}", node.label())))
}

#[derive(Deserialize)]
struct Provision {
    target: String,
    configdrive: Option<Value>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

async fn provision(call: Call) -> Answer {
    const VERBS: [(&str, Verb, u32); 8] = [
        ("manage", Verb::Manage, since::MANAGE_VERBS),
        ("provide", Verb::Provide, since::MANAGE_VERBS),
        ("active", Verb::Deploy, 1),
        ("deploy", Verb::Deploy, since::DEPLOY_VERBS),
        ("rebuild", Verb::Rebuild, 1),
        ("deleted", Verb::Undeploy, 1),
        ("undeploy", Verb::Undeploy, since::DEPLOY_VERBS),
        ("abort", Verb::Abort, since::ABORT_VERB),
    ];
    let Provision { target, configdrive, others } = call.json()?;
    let verb = VERBS.iter().find(|(word, ..)| *word == target);
    if let Some((word, _, since)) = verb {
        call.version.require(*since, &format!("The verb {word}"))?;
    }
    let asking = call.on_node(|draft, node| {
        let &(_, verb, _) = verb.ok_or_else(|| node.wrong_state(&quoted(&target)))?;
        if let Some((name, _)) = others.iter().find(|(_, value)| !value.is_null()) {
            return Err(Refusal::invalid(format!(
                "This release does not take '{}' with a verb. Leave it out.",
                quoted(name)
            )));
        }
        if configdrive.is_some() && !matches!(verb, Verb::Deploy | Verb::Rebuild) {
            return Err(Refusal::invalid("Only a deploy or a rebuild takes a config drive. Leave it out."));
        }
        if configdrive.is_some() && node.settings.driver != Driver::FakeHardware {
            return Err(Refusal::invalid("A ramdisk deploy cannot deliver a config drive. Leave it out."));
        }
        let node = node::provision(draft, node, verb)?;
        if matches!(verb, Verb::Deploy | Verb::Rebuild) {
            require_addressable(&node)?;
        }
        Ok(node)
    });
    accepted(&call, &asking.await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Target {
    target: String,
    /// Only for power.
    timeout: Option<std::num::NonZeroU32>,
}

async fn power(call: Call) -> Answer {
    let Target { target, timeout } = call.json()?;
    let target = parse_word("power state", &target)?;
    if matches!(target, PowerTarget::SoftOff | PowerTarget::SoftReboot) || timeout.is_some() {
        call.version.require(since::SOFT_POWER, "A soft power action or a timeout")?;
    }
    let timeout_secs = timeout.map(Into::into);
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
