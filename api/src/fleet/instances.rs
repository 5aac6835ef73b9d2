//! Instances.

use axum::http::StatusCode;
use ironlease_model::instance::{self, Attachment, DEFAULT_ATTEMPTS, InstanceRequest, PayloadRequest};
use ironlease_model::network::{AddressRequest, VifRequest};
use ironlease_model::node::{self, Order, PowerTarget};
use ironlease_model::placement::resolve_nodes;
use ironlease_model::{
    Draft, Fleet, Group, Instance, InstanceState, Needs, Node, Record, Spread, Stack, Subject, Tag, Vif,
};
use ironlease_types::fleet::{
    AttemptView, InstanceView, NetworkChoice, NewInstance, Reboot, Rebuild, Replace, Report, Rescue,
    SpreadGroup, TicketView, Time,
};
use ironlease_types::hardware::Power;
use ironlease_types::{Id, Refusal, Sealed, Verb};

use super::failures::{code_of, failed_by};
use super::images::checked_checksum;
use super::{HasView, Search, WAIT_TIMEOUT, begun, deleted, filter_id, going, page, show};
use crate::call::{Call, json_response, parse_word};
use crate::error::{Answer, ApiError};
use crate::paging::Scope;
use crate::route::{Route, Rule, delete, get, post};

pub fn routes() -> Vec<Route> {
    let (all, one, own) = ("/fleet/v1/instances", "/fleet/v1/instances/{id}", Rule::own::<Instance>());
    let verbs = [
        post(format!("{one}/reboot"), own, reboot, "Restart its machine").body::<Reboot>(),
        post(format!("{one}/rebuild"), own, rebuild, "Write its image again, or another").body::<Rebuild>(),
        post(format!("{one}/replace"), own, replace, "Deploy it afresh on another node").body::<Replace>(),
        post(format!("{one}/rescue"), own, rescue, "Start a rescue system on its machine").body::<Rescue>(),
        post(format!("{one}/unrescue"), own, unrescue, "Start its own system again"),
    ];
    [
        get(all, Rule::OWN, list, "List instances")
            .choice::<InstanceState>("state")
            .query("group stack:uuid failed_by:client|fleet")
            .pages::<Instance>(),
        post(all, Rule::OWN, create, "Run an image on a node; with wait, 201 once it is active")
            .query("wait:flag")
            .body::<NewInstance>()
            .status(202)
            .answers::<InstanceView>(),
        post(format!("{one}/report"), own, report, "Report its machine as bad")
            .body::<Report>()
            .answers::<TicketView>(),
        show::<Instance>(one, own, "Show an instance"),
        delete(one, own, remove, "Delete an instance; with wait, 204 once it is gone")
            .query("wait:flag")
            .status(202)
            .answers::<InstanceView>(),
    ]
    .into_iter()
    .chain(verbs.map(|route| route.query("wait:flag").status(202).answers::<InstanceView>()))
    .collect()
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
        let (key_name, has_user_data) = self.payload.shown_guest_data();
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
            group: self.group.map(Id::uuid),
            resource_class: needs.resource_class.clone(),
            traits: needs.traits.clone(),
            candidate_nodes: needs.candidate_nodes.iter().map(|id| id.uuid()).collect(),
            exclude_nodes: needs.exclude_nodes.iter().map(|id| id.uuid()).collect(),
            owner: needs.owner.clone(),
            spread: group(false),
            anti_affinity: group(true),
            max_attempts: self.max_attempts,
            networks: self
                .vifs(fleet)
                .filter_map(|vif| Some(fleet.get(vif.network)?.shown_name().into()))
                .collect(),
            // A stack's may be a hidden parameter.
            key_name: key_name.filter(|_| self.stack.is_none()),
            boot_check: self.boot_check.clone(),
            has_user_data,
            created_at: Time(self.created_at),
            updated_at: self.updated_at.map(Time),
        }
    }

    fn is_found(&self, search: &Search, fleet: &Fleet) -> bool {
        let (image, node) = (self.payload.shown_image(fleet), self.node.and_then(|id| fleet.get(id)));
        let own = [
            Some(self.name.as_str()),
            Some(&image),
            self.needs.owner.as_deref(),
            code_of(self.hint.as_ref()),
        ];
        let tried = self.attempts.iter().map(|attempt| attempt.node_name.as_deref());
        let texts = Vec::from_iter(own.into_iter().chain([node.and_then(Node::name)]).chain(tried));
        search.finds(&texts, &[Some(self.id.uuid()), self.node.map(Id::uuid)])
    }
}

async fn list(call: Call) -> Answer {
    let state = call.param("state").map(|word| parse_word::<InstanceState>("state", word)).transpose()?;
    let failed_by = failed_by(&call)?;
    call.read(|fleet| {
        let stack = filter_id::<Stack>(&call, fleet, "stack")?;
        let matches = |it: &Instance| {
            state.is_none_or(|state| it.state == state)
                && (stack.is_none() || it.stack == stack)
                && failed_by(it.state == InstanceState::Error, it.hint.as_ref())
        };
        let group = filter_id::<Group>(&call, fleet, "group")?;
        page(&call, fleet, group.map_or(Scope::All, |group| Scope::Tagged(Tag::MemberOf(group))), matches)
    })
    .await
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

/// Gives `decide` the request that a body makes.
pub(super) async fn transact_request<T>(
    call: &Call,
    mut body: NewInstance,
    decide: impl Fn(&mut Draft, InstanceRequest) -> Result<Id<T>, Refusal>,
) -> Result<Id<T>, ApiError> {
    call.flag("wait")?;
    body.owner = body.owner.or_else(|| call.own_project());
    let checksum = checked_checksum(call, body.checksum.as_deref())?;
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
        decide(draft, request)
    });
    creating.await
}

fn outcome(instance: &Instance, fleet: &Fleet) -> Option<Result<(), ApiError>> {
    let failed = |hint| Err(ApiError::from(hint).with("attempts", instance.view(fleet).attempts));
    match instance.state {
        InstanceState::Building => None,
        InstanceState::Deleting => Some(Err(deleted(instance.id))),
        InstanceState::Active | InstanceState::Error => Some(instance.hint.as_ref().map_or(Ok(()), failed)),
    }
}

async fn create(call: Call) -> Answer {
    let id = transact_request(&call, call.json()?, instance::create).await?;
    begun(&call, id, StatusCode::CREATED, outcome).await
}

async fn remove(call: Call) -> Answer {
    call.flag("wait")?;
    going(&call, &call.transact(|draft| instance::delete(draft, call.ident())).await?).await
}

async fn rebuild(call: Call) -> Answer {
    let (Rebuild { image, checksum }, _) = (call.json()?, call.flag("wait")?);
    if image.is_none() && checksum.is_some() {
        return Err(ApiError::invalid("A checksum goes with an image. Give that too."));
    }
    let checksum = checked_checksum(&call, checksum.as_deref())?;
    let image = image.as_deref().map(|image| PayloadRequest {
        image: image.trim(),
        checksum,
        ..PayloadRequest::default()
    });
    let rebuilding =
        call.transact_once(|draft| Ok(instance::rebuild_by_name(draft, call.ident(), image.as_ref())?.id));
    begun(&call, rebuilding.await?, StatusCode::OK, outcome).await
}

async fn replace(call: Call) -> Answer {
    let (Replace { reason }, _) = (call.json()?, call.flag("wait")?);
    let replacing =
        call.transact_once(|draft| Ok(instance::replace(draft, call.ident(), reason.as_deref())?.id));
    begun(&call, replacing.await?, StatusCode::OK, outcome).await
}

async fn report(call: Call) -> Answer {
    super::nodes::report_machine(&call, |draft| instance::node_of(draft, call.ident())).await
}

async fn reboot(call: Call) -> Answer {
    let Reboot { hard } = call.json()?;
    on_node(&call, |draft, node| {
        // A fake machine has no system to ask, and one that is off needs no asking.
        let is_asked = !hard && node.settings.driver.has_machine && node.power != Some(Power::Off);
        node::set_power(
            draft,
            node,
            if is_asked { PowerTarget::SoftReboot } else { PowerTarget::Reboot },
            None,
        )
    })
    .await
}

async fn rescue(call: Call) -> Answer {
    let order =
        Order { rescue_password: Some(Sealed::new(&call.json::<Rescue>()?.password)), ..Order::default() };
    on_node(&call, |draft, node| node::provision(draft, node, Verb::Rescue, &order)).await
}

async fn unrescue(call: Call) -> Answer {
    on_node(&call, |draft, node| node::provision(draft, node, Verb::Unrescue, &Order::default())).await
}

/// Starts an operation of the instance's node, and answers with the instance.
async fn on_node(call: &Call, start: impl Fn(&mut Draft, Node) -> Result<Node, Refusal>) -> Answer {
    let waits = call.flag("wait")?;
    let starting = call.transact(|draft| {
        let node = instance::node_of(draft, call.ident())?;
        Ok((draft.fleet.require::<Instance>(call.ident())?.id, start(draft, node)?))
    });
    let (id, started) = starting.await?;
    let operation = |node: &Node| node.work.as_ref().map(|work| work.id);
    let has_ended = waits
        && call.api.wait_while(started.id, WAIT_TIMEOUT, |node| operation(node) == operation(&started)).await;
    call.api.cluster.peek(|fleet| {
        let failure = fleet.get(started.id).and_then(|node| node.failure.as_ref()).filter(|_| has_ended);
        if let Some(failure) =
            failure.filter(|it| started.failure.as_ref().is_none_or(|old| old.hint != it.hint))
        {
            return Err((&failure.hint).into());
        }
        let status = if has_ended { StatusCode::OK } else { StatusCode::ACCEPTED };
        Ok(json_response(status, &fleet.get(id).ok_or_else(|| deleted(id))?.view(fleet)))
    })
}
