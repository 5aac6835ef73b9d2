//! Instances.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use ironlease_model::instance::{self, Attachment, DEFAULT_ATTEMPTS, InstanceRequest, PayloadRequest};
use ironlease_model::network::{AddressRequest, VifRequest};
use ironlease_model::placement::resolve_nodes;
use ironlease_model::{Fleet, Instance, InstanceState, Key, Needs, Spread, Subject};
use ironlease_types::Refusal;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::images::checked_checksum;
use super::{Shown, page, show};
use crate::call::{Call, json_response, parse_word};
use crate::error::{Answer, ApiError};
use crate::paging::Scope;
use crate::route::{Route, Rule, delete, get, post};

/// How long `?wait=true` waits. After that, or if this conductor stops, the answer is 202.
const WAIT_TIMEOUT: Duration = Duration::from_hours(2);

pub fn routes() -> Vec<Route> {
    let own = Rule::own::<Instance>();
    vec![
        get("/fleet/v1/instances", Rule::OWN, list, "List instances")
            .choice::<InstanceState>("state")
            .pages::<Instance>(),
        post(
            "/fleet/v1/instances",
            Rule::OWN,
            create,
            "Run an image on a node; with wait, 201 once it is active",
        )
        .query("wait:flag")
        .body::<Body>()
        .status(202)
        .answers::<serde_json::Map<String, Value>>(),
        get("/fleet/v1/instances/{id}", own, show::<Instance>, "Show an instance"),
        delete("/fleet/v1/instances/{id}", own, remove, "Delete an instance; with wait, 204 once it is gone")
            .query("wait:flag")
            .status(202)
            .answers::<serde_json::Map<String, Value>>(),
    ]
}

impl Shown for Instance {
    const PLURAL: &str = "instances";

    fn view(&self, fleet: &Fleet) -> Value {
        let node = self.node.and_then(|id| fleet.get(id));
        let attempts = self.attempts.iter().map(|attempt| {
            json!({"node": attempt.node, "node_name": attempt.node_name, "started_at": attempt.started_at, "hint": attempt.hint})
        });
        let step = match node {
            Some(node) => node.work.as_ref().and_then(|work| work.steps.front()).map(<&str>::from),
            None => {
                (self.state == InstanceState::Building && self.checked.is_none()).then_some("check_image")
            }
        };
        let mut view = json!({
            "uuid": self.id,
            "name": self.name,
            "state": self.state,
            "step": step,
            "waiting_for": self.is_busy().then(|| Subject::Instance(self.id).obstacle(fleet)).flatten().map(|it| it.to_string()),
            "node": self.node,
            "node_name": node.and_then(|node| node.settings.name.as_ref()),
            "failure_domain": self.slot.as_ref().map(|slot| &slot.domain),
            "attempts": attempts.collect::<Vec<_>>(),
            "hint": self.hint,
            "image": self.payload.shown_image(fleet),
            "addresses": self.addresses(fleet),
            "network_data": node.filter(|_| self.vifs(fleet).next().is_some()).map(|node| self.network_data(fleet, node)),
            "stack": self.stack,
            "resource_class": self.needs.resource_class,
            "traits": self.needs.traits,
            "candidate_nodes": self.needs.candidate_nodes,
            "exclude_nodes": self.needs.exclude_nodes,
            "owner": self.needs.owner,
            "spread": null,
            "anti_affinity": null,
            "max_attempts": self.max_attempts,
            "created_at": self.created_at,
            "updated_at": self.updated_at,
        });
        if let Some(spread) = &self.needs.spread {
            view[spread.field()] = json!({"group": spread.group, "over": spread.over});
        }
        view
    }
}

async fn list(call: Call) -> Answer {
    let state = call.param("state").map(|word| parse_word::<InstanceState>("state", word)).transpose()?;
    call.read(|fleet| {
        page(&call, fleet, Scope::All, |instance: &Instance| {
            state.is_none_or(|state| instance.state == state)
        })
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Body {
    name: String,
    image: String,
    checksum: Option<String>,
    resource_class: Option<String>,
    traits: Option<BTreeSet<String>>,
    candidate_nodes: Option<Vec<String>>,
    exclude_nodes: Option<Vec<String>>,
    owner: Option<String>,
    spread: Option<Group>,
    anti_affinity: Option<Group>,
    max_attempts: Option<usize>,
    boot_check: Option<String>,
    user_data: Option<String>,
    key_name: Option<String>,
    networks: Option<Vec<Interface>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a network's name, or an object with network and fixed_ip, or with port"
)]
enum Interface {
    Named(String),
    Port {
        port: String,
    },
    OnNetwork {
        #[serde(alias = "uuid")]
        network: String,
        fixed_ip: Option<IpAddr>,
    },
}

impl Interface {
    fn attachment(&self) -> Attachment {
        let (network, address) = match self {
            Self::Port { port } => return Attachment::Port(port.clone()),
            Self::Named(network) => (network, None),
            Self::OnNetwork { network, fixed_ip } => (network, *fixed_ip),
        };
        let addresses = address.map(|address| AddressRequest { subnet: None, address: Some(address) });
        Attachment::New(VifRequest {
            network: Some(network.clone()),
            addresses: Vec::from_iter(addresses),
            mac_address: None,
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Group {
    group: String,
    over: Option<String>,
}

impl Body {
    fn needs(&self, fleet: &Fleet) -> Result<Needs, Refusal> {
        if self.spread.is_some() && self.anti_affinity.is_some() {
            return Err(Refusal::invalid("An instance has spread or anti_affinity, not both."));
        }
        let nodes = |field, idents: &Option<Vec<String>>, must_exist| {
            resolve_nodes(fleet, field, idents.as_deref().unwrap_or_default(), must_exist)
        };
        Ok(Needs {
            resource_class: self.resource_class.clone(),
            traits: self.traits.clone().unwrap_or_default(),
            candidate_nodes: nodes("candidate_nodes", &self.candidate_nodes, true)?,
            exclude_nodes: nodes("exclude_nodes", &self.exclude_nodes, false)?,
            owner: self.owner.clone(),
            spread: self.spread.as_ref().or(self.anti_affinity.as_ref()).map(|Group { group, over }| {
                Spread {
                    group: group.clone(),
                    over: over.clone().unwrap_or_else(|| "rack".into()),
                    strict: self.anti_affinity.is_some(),
                }
            }),
            ..Needs::default()
        })
    }
}

async fn create(call: Call) -> Answer {
    let (mut body, waits) = (call.json::<Body>()?, call.flag("wait")?);
    body.owner = body.owner.or_else(|| call.own_project());
    let checksum = checked_checksum(&call, body.checksum.as_deref())?;
    let attachments: Vec<_> = body.networks.iter().flatten().map(Interface::attachment).collect();
    let creating = call.transact_once(|draft| {
        let request = InstanceRequest {
            name: &body.name,
            payload: PayloadRequest {
                image: body.image.trim(),
                checksum,
                user_data: body.user_data.as_deref(),
                key_name: body.key_name.as_deref(),
                ..PayloadRequest::default()
            },
            attachments: &attachments,
            needs: body.needs(draft.fleet)?,
            max_attempts: body.max_attempts.unwrap_or(DEFAULT_ATTEMPTS),
            boot_check: body.boot_check.as_deref(),
        };
        instance::create(draft, request)
    });
    let id = creating.await?;
    if waits {
        let is_building =
            |fleet: &Fleet| fleet.get(id).is_some_and(|instance| instance.state == InstanceState::Building);
        call.api.wait_for(Key::of(id), WAIT_TIMEOUT, |fleet| (!is_building(fleet)).then_some(())).await;
    }

    let found =
        call.api.cluster.peek(|fleet| fleet.get(id).map(|instance| (instance.clone(), instance.view(fleet))));
    let deleted = || {
        ApiError::new(
            StatusCode::GONE,
            "deleted",
            format!("The instance {id} was created and has been deleted."),
        )
    };
    let ((instance, view), path) = (found.ok_or_else(deleted)?, format!("/fleet/v1/instances/{id}"));
    let response = match (instance.state, &instance.hint) {
        (InstanceState::Active, _) if waits => json_response(StatusCode::CREATED, &view),
        (InstanceState::Deleting, _) if waits => return Err(deleted()),
        (_, Some(hint)) if waits => ApiError::from(hint)
            .with("instance", &path)
            .with("uuid", id)
            .with("attempts", &view["attempts"])
            .into_response(),
        _ => json_response(StatusCode::ACCEPTED, &view),
    };
    Ok(call.located(&path, response))
}

async fn remove(call: Call) -> Answer {
    let waits = call.flag("wait")?;
    let instance = call.transact(|draft| instance::delete(draft, call.ident())).await?;
    let is_gone = |fleet: &Fleet| fleet.get(instance.id).is_none().then_some(());
    if waits && call.api.wait_for(Key::of(instance.id), WAIT_TIMEOUT, is_gone).await.is_some() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(json_response(StatusCode::ACCEPTED, &call.api.cluster.peek(|fleet| instance.view(fleet))))
}
