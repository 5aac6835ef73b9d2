//! The provisioning verbs, and what may come with each.

use ironlease_drivers::config_drive;
use ironlease_model::node::{self, Order};
use ironlease_model::{Draft, Node, Runbook};
use ironlease_types::names::quoted;
use ironlease_types::{Refusal, Sealed, Verb};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::task::spawn_blocking;

use super::states::accepted;
use crate::access::policy::forbidden;
use crate::call::{Call, json_flag};
use crate::error::{Answer, ApiError};
use crate::ironic::Version;
use crate::ironic::driver_steps::parse_driver_steps;
use crate::ironic::version::since;
use crate::openapi::one_of;
use crate::route::{Route, Rule, put};

/// Each verb's word, its meaning, and the version that brought the word.
const VERBS: [(&str, Verb, u32); 15] = [
    ("manage", Verb::Manage, 4),
    ("provide", Verb::Provide, 4),
    ("inspect", Verb::Inspect, 6),
    ("clean", Verb::Clean, 15),
    ("adopt", Verb::Adopt, 17),
    ("active", Verb::Deploy, 1),
    ("deploy", Verb::Deploy, 73),
    ("rebuild", Verb::Rebuild, 1),
    ("deleted", Verb::Undeploy, 1),
    ("undeploy", Verb::Undeploy, 73),
    ("rescue", Verb::Rescue, 38),
    ("unrescue", Verb::Unrescue, 38),
    ("service", Verb::Service, 87),
    ("unhold", Verb::Unhold, 85),
    ("abort", Verb::Abort, 13),
];

/// The other verbs change the machine itself, or take it out of service.
const TENANT_VERBS: [&str; 8] =
    ["active", "deploy", "rebuild", "deleted", "undeploy", "abort", "rescue", "unrescue"];
const TENANT_ARGUMENTS: [&str; 3] = ["target", "configdrive", "rescue_password"];

pub fn routes() -> Vec<Route> {
    vec![
        put("/v1/nodes/{node}/states/provision", Rule::OWN_NODE, provision, "Start an operation")
            .body::<Body>()
            .status(202),
    ]
}

fn is_for_tenants((name, value): (&String, &Value)) -> bool {
    match value.as_str() {
        Some(verb) if name == "target" => TENANT_VERBS.contains(&verb),
        _ => value.is_null() || TENANT_ARGUMENTS.contains(&name.as_str()),
    }
}

fn verbs(_: &mut SchemaGenerator) -> Schema {
    one_of(VERBS.map(|(word, ..)| word))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Body {
    #[schemars(schema_with = "verbs")]
    target: String,
    configdrive: Option<Value>,
    #[schemars(with = "Option<Vec<Map<String, Value>>>")]
    clean_steps: Option<Value>,
    #[schemars(with = "Option<Vec<Map<String, Value>>>")]
    deploy_steps: Option<Value>,
    #[schemars(with = "Option<Vec<Map<String, Value>>>")]
    service_steps: Option<Value>,
    runbook: Option<String>,
    rescue_password: Option<String>,
    #[schemars(with = "Option<bool>")]
    disable_ramdisk: Option<Value>,
}

async fn provision(call: Call) -> Answer {
    if call.own_project().is_some() && !call.json::<Map<_, _>>()?.iter().all(is_for_tenants) {
        let verbs = TENANT_VERBS.join(", ");
        let message =
            format!("A member can use only the verbs {verbs}, and cannot choose steps. Ask an admin.");
        return Err(forbidden(message).into());
    }
    let mut body: Body = call.json()?;
    let verb = VERBS.iter().find(|(word, ..)| *word == body.target);
    if let Some((word, _, since)) = verb {
        call.version.require(*since, &format!("The verb {word}"))?;
    }
    if let Some(drive) = body.configdrive.take_if(|drive| drive.as_str().is_some_and(config_drive::is_large))
    {
        let compacted =
            spawn_blocking(move || config_drive::compacted(&drive)).await.map_err(ApiError::internal)?;
        body.configdrive = Some(compacted.map_err(|evidence| Refusal::invalid(evidence.detail))?.into());
    }
    let asking = call.on_node(|draft, mut node| {
        let &(_, verb, _) = verb.ok_or_else(|| node.wrong_state(&quoted(&body.target)))?;
        let order = body.order(draft, &node, verb, call.version)?;
        if let Some(drive) = &body.configdrive {
            node.set_config_drive(verb, drive)?;
        }
        let answer = if verb == Verb::Undeploy { (call.api.answer_to_undeploy)(&node) } else { Ok(()) };
        Ok((node::provision(draft, node, verb, &order)?, answer))
    });
    let (node, answer) = asking.await?;
    answer?;
    accepted(&call, &node)
}

impl Body {
    fn order(&self, draft: &mut Draft, node: &Node, verb: Verb, version: Version) -> Result<Order, Refusal> {
        let require = |field: &str, verbs: &[Verb], since: u32| {
            version.require(since, field)?;
            verbs.contains(&verb).then_some(()).ok_or_else(|| {
                Refusal::invalid(format!("{field} does not go with the verb {verb}. Leave it out."))
            })
        };
        let mut order = Order::default();
        for (field, steps, verbs, since) in [
            ("clean_steps", &self.clean_steps, &[Verb::Clean][..], 1),
            ("service_steps", &self.service_steps, &[Verb::Service], 1),
            ("deploy_steps", &self.deploy_steps, &[Verb::Deploy, Verb::Rebuild], since::DEPLOY_STEPS),
        ] {
            if let Some(steps) = steps.as_ref().filter(|steps| **steps != json!([])) {
                require(field, verbs, since)?;
                let rank = verbs.contains(&Verb::Deploy).then_some("priority");
                order.steps = parse_driver_steps(field, steps, rank)?;
            }
        }
        if let Some(flag) = &self.disable_ramdisk {
            let since = if verb == Verb::Service {
                since::SERVICE_WITHOUT_RAMDISK
            } else {
                since::CLEAN_WITHOUT_RAMDISK
            };
            require("disable_ramdisk", &[Verb::Clean, Verb::Service], since)?;
            order.without_ramdisk = json_flag("disable_ramdisk", flag)?;
        }
        if let Some(password) = &self.rescue_password {
            require("rescue_password", &[Verb::Rescue], 1)?;
            order.rescue_password = Some(Sealed::new(password));
        }
        if let Some(ident) = &self.runbook {
            require("runbook", &[Verb::Clean, Verb::Service], since::RUNBOOKS)?;
            if !order.steps.is_empty() {
                return Err(Refusal::invalid("Give steps or a runbook, and not both."));
            }
            let runbook = draft.require::<Runbook>(ident)?;
            order.steps = runbook.steps_for(node, !version.has(since::RUNBOOK_TRAITS))?;
            order.without_ramdisk = runbook.settings.disable_ramdisk;
        }
        Ok(order)
    }
}
