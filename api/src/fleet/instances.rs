//! Instances.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use ironlease_model::instance::{self, Attachment, DEFAULT_ATTEMPTS, InstanceRequest, PayloadRequest};
use ironlease_model::network::{AddressRequest, VifRequest};
use ironlease_model::placement::resolve_nodes;
use ironlease_model::{Fleet, Instance, InstanceState, Needs, Spread, Subject, Vif};
use ironlease_types::fleet::{AttemptView, InstanceView, NetworkChoice, NewInstance, SpreadGroup, Time};
use ironlease_types::{Id, Refusal};

use super::images::checked_checksum;
use super::{HasView, page, show};
use crate::call::{Call, json_response, parse_word};
use crate::error::{Answer, ApiError};
use crate::paging::Scope;
use crate::route::{Route, Rule, delete, get, post};

/// How long `?wait=true` waits. After that, or if this conductor stops, the answer is 202.
const WAIT_TIMEOUT: Duration = Duration::from_hours(2);

pub fn routes() -> Vec<Route> {
    let (all, one, own) = ("/fleet/v1/instances", "/fleet/v1/instances/{id}", Rule::own::<Instance>());
    vec![
        get(all, Rule::OWN, list, "List instances").choice::<InstanceState>("state").pages::<Instance>(),
        post(all, Rule::OWN, create, "Run an image on a node; with wait, 201 once it is active")
            .query("wait:flag")
            .body::<NewInstance>()
            .status(202)
            .answers::<InstanceView>(),
        show::<Instance>(one, own, "Show an instance"),
        delete(one, own, remove, "Delete an instance; with wait, 204 once it is gone")
            .query("wait:flag")
            .status(202)
            .answers::<InstanceView>(),
    ]
}

impl HasView for Instance {
    const PLURAL: &str = "instances";
    type View = InstanceView;

    fn view(&self, fleet: &Fleet) -> InstanceView {
        let (node, needs) = (self.node.and_then(|id| fleet.get(id)), &self.needs);
        let attempts = self.attempts.iter().map(|attempt| AttemptView {
            node: attempt.node.uuid(),
            node_name: attempt.node_name.clone(),
            started_at: Time(attempt.started_at),
            hint: attempt.hint.clone(),
        });
        let step = match node {
            Some(node) => node.work.as_ref().and_then(|work| work.steps.front()).map(<&str>::from),
            None => {
                (self.state == InstanceState::Building && self.checked.is_none()).then_some("check_image")
            }
        };
        let obstacle = self.is_busy().then(|| Subject::Instance(self.id).obstacle(fleet)).flatten();
        let trouble = self.leaving_vifs(fleet).find_map(Vif::trouble);
        let group = |strict: bool| {
            let spread = needs.spread.clone().filter(|spread| spread.strict == strict)?;
            Some(SpreadGroup { group: spread.group, over: Some(spread.over) })
        };
        let with_vifs = node.filter(|_| self.vifs(fleet).next().is_some());
        InstanceView {
            uuid: self.id.uuid(),
            name: self.name.clone(),
            state: self.state,
            step: step.map(Into::into),
            waiting_for: obstacle
                .map(|obstacle| obstacle.to_string())
                .or(trouble.map(|why| format!("the network service: {why}"))),
            node: self.node.map(Id::uuid),
            node_name: node.and_then(|node| node.settings.name.clone()),
            failure_domain: self.slot.as_ref().map(|slot| slot.domain.clone()),
            attempts: attempts.collect(),
            hint: self.hint.clone(),
            boot_verified: node.is_some_and(|node| node.is_boot_verified),
            image: self.payload.shown_image(fleet),
            addresses: self.addresses(fleet),
            network_data: with_vifs.map(|node| self.network_data(fleet, node)),
            stack: self.stack.map(Id::uuid),
            resource_class: needs.resource_class.clone(),
            traits: needs.traits.clone(),
            candidate_nodes: needs.candidate_nodes.iter().map(|id| id.uuid()).collect(),
            exclude_nodes: needs.exclude_nodes.iter().map(|id| id.uuid()).collect(),
            owner: needs.owner.clone(),
            spread: group(false),
            anti_affinity: group(true),
            max_attempts: self.max_attempts,
            created_at: Time(self.created_at),
            updated_at: self.updated_at.map(Time),
        }
    }
}

async fn list(call: Call) -> Answer {
    let state = call.param("state").map(|word| parse_word::<InstanceState>("state", word)).transpose()?;
    let matches = |instance: &Instance| state.is_none_or(|state| instance.state == state);
    call.read(|fleet| page(&call, fleet, Scope::All, matches)).await
}

fn attachment(choice: &NetworkChoice) -> Attachment {
    let (network, address) = match choice {
        NetworkChoice::Port { port } => return Attachment::Port(port.clone()),
        NetworkChoice::Named(network) => (network, None),
        NetworkChoice::OnNetwork { network, fixed_ip } => (network, *fixed_ip),
    };
    let addresses = address.map(|address| AddressRequest { subnet: None, address: Some(address) });
    Attachment::New(VifRequest {
        network: Some(network.clone()),
        addresses: Vec::from_iter(addresses),
        mac_address: None,
    })
}

fn needs(body: &NewInstance, fleet: &Fleet) -> Result<Needs, Refusal> {
    if body.spread.is_some() && body.anti_affinity.is_some() {
        return Err(Refusal::invalid("An instance has spread or anti_affinity, not both."));
    }
    let nodes = |field, idents: &Option<Vec<String>>, must_exist| {
        resolve_nodes(fleet, field, idents.as_deref().unwrap_or_default(), must_exist)
    };
    Ok(Needs {
        resource_class: body.resource_class.clone(),
        traits: body.traits.clone().unwrap_or_default(),
        candidate_nodes: nodes("candidate_nodes", &body.candidate_nodes, true)?,
        exclude_nodes: nodes("exclude_nodes", &body.exclude_nodes, false)?,
        owner: body.owner.clone(),
        spread: body.spread.as_ref().or(body.anti_affinity.as_ref()).map(|SpreadGroup { group, over }| {
            Spread {
                group: group.clone(),
                over: over.clone().unwrap_or_else(|| "rack".into()),
                strict: body.anti_affinity.is_some(),
            }
        }),
        ..Needs::default()
    })
}

async fn create(call: Call) -> Answer {
    let (mut body, waits) = (call.json::<NewInstance>()?, call.flag("wait")?);
    body.owner = body.owner.or_else(|| call.own_project());
    let checksum = checked_checksum(&call, body.checksum.as_deref())?;
    let attachments: Vec<_> = body.networks.iter().flatten().map(attachment).collect();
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
            needs: needs(&body, draft.fleet)?,
            max_attempts: body.max_attempts.unwrap_or(DEFAULT_ATTEMPTS),
            boot_check: body.boot_check.as_deref(),
        };
        instance::create(draft, request)
    });
    let id = creating.await?;
    if waits {
        call.api.wait_while(id, WAIT_TIMEOUT, |instance| instance.state == InstanceState::Building).await;
    }

    let view = call.api.cluster.peek(|fleet| fleet.get(id).map(|instance| instance.view(fleet)));
    let message = || format!("The instance {id} was created and has been deleted.");
    let deleted = || ApiError::new(StatusCode::GONE, "deleted", message());
    let (view, path) = (view.ok_or_else(deleted)?, format!("/fleet/v1/instances/{id}"));
    let response = match (view.state, &view.hint) {
        (InstanceState::Active, _) if waits => json_response(StatusCode::CREATED, &view),
        (InstanceState::Deleting, _) if waits => return Err(deleted()),
        (_, Some(hint)) if waits => ApiError::from(hint)
            .with("instance", &path)
            .with("uuid", id)
            .with("attempts", &view.attempts)
            .into_response(),
        _ => json_response(StatusCode::ACCEPTED, &view),
    };
    Ok(call.located(&path, response))
}

async fn remove(call: Call) -> Answer {
    let waits = call.flag("wait")?;
    let instance = call.transact(|draft| instance::delete(draft, call.ident())).await?;
    if waits && call.api.wait_while(instance.id, WAIT_TIMEOUT, |_| true).await {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(json_response(StatusCode::ACCEPTED, &call.api.cluster.peek(|fleet| instance.view(fleet))))
}
