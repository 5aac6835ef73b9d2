//! A node's ports in Neutron. Nothing is remembered of them: each pass lists them, and makes one change.

mod plan;
mod tenant;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use http::header::IF_MATCH;
use http::{HeaderMap, Method, StatusCode};
use ironlease_drivers::action_loop::{ActionLoop, Pass, PassError, Progress, permit};
use ironlease_drivers::transport::TransportError;
use ironlease_drivers::{DriverError, Fabric, Permit, Terms};
use ironlease_types::fabric::{
    AgentPorts, FabricNetwork, Link, MadePort, OrderedPort, PortOrder, Purpose, Wish,
};
use ironlease_types::names::quoted;
use ironlease_types::{Cause, Evidence, Object};
use serde_json::{Value, json};
use url::form_urlencoded::Serializer;
use uuid::Uuid;

use self::plan::{Change, Plan, boot_options, mark};
use self::tenant::{each, parsed, tenants_mark, unusable};
use crate::cloud::{Body, read};
use crate::{Cloud, CloudError, Service};

/// A Neutron that does not keep what it is told would otherwise be told it for ever.
const MAX_CHANGES: usize = 256;
const PAGE: &str = "500";
/// They make a URL of 4 KB.
const IDS_AT_ONCE: usize = 100;

pub struct Neutron {
    pub cloud: Arc<Cloud>,
    /// By name or id. One that is missing is the provisioning network.
    pub networks: BTreeMap<Purpose, String>,
    /// Has iPXE, for firmware that boots by PXE.
    pub tftp_server: Option<String>,
}

fn failed(detail: impl AsRef<str>) -> Evidence {
    Evidence::new(Cause::NetworkServiceFailed, detail)
}

impl From<CloudError> for Evidence {
    fn from(error: CloudError) -> Self {
        failed(error.to_string())
    }
}

impl From<CloudError> for PassError {
    fn from(error: CloudError) -> Self {
        match error {
            CloudError::Unreachable(_, TransportError::PermitLapsed) => Self::PermitLapsed,
            CloudError::Answered { status: StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN, .. } => {
                Evidence::from(error).into()
            }
            _ => Self::Transient(error.into()),
        }
    }
}

fn physical_networks(network: &Value) -> Vec<String> {
    let segments = network["segments"].as_array().into_iter().flatten().chain([network]);
    segments.filter_map(|segment| segment["provider:physical_network"].as_str()).map(Into::into).collect()
}

impl Neutron {
    /// Every page of `ports`, `networks` or the like. A filter that is given twice takes either value.
    async fn list(&self, plural: &str, filters: &[(&str, &str)]) -> Result<Vec<Value>, CloudError> {
        let mut all = Vec::<Value>::new();
        loop {
            let marker = all.last().and_then(|last| last["id"].as_str()).map(|id| ("marker", id));
            let query = Serializer::new(String::new())
                .extend_pairs(filters)
                .extend_pairs(marker)
                .append_pair("limit", PAGE)
                .finish();
            let page =
                self.cloud.call(Service::Network, (Method::GET, &format!("/{plural}?{query}")), None).await?;
            let plural = plural.replace('-', "_");
            let items = page[&plural].as_array().cloned().unwrap_or_default();
            let has_next = page[format!("{plural}_links")]
                .as_array()
                .is_some_and(|links| links.iter().any(|it| it["rel"] == "next"));
            let is_last = !has_next || items.is_empty();
            all.extend(items);
            if is_last {
                return Ok(all);
            }
        }
    }

    async fn networks_called(&self, ident: &str) -> Result<Vec<Value>, CloudError> {
        self.list("networks", &[(if Uuid::try_parse(ident).is_ok() { "id" } else { "name" }, ident)]).await
    }

    fn network_for(&self, purpose: Purpose) -> Option<&String> {
        self.networks.get(&purpose).or(self.networks.get(&Purpose::Provisioning))
    }

    /// With whether a project could make its name ambiguous. Any project can give a network of its own that name, so
    /// one of the conductors' project, or one that an admin has shared with all, goes before the others.
    pub async fn operators_network(
        &self,
        purpose: Purpose,
        name: &str,
    ) -> Result<Result<(Value, bool), Evidence>, CloudError> {
        let (own, found) = (self.cloud.own_token().await?.1, self.networks_called(name).await?);
        let mut trusted = Vec::new();
        for network in &found {
            if network["project_id"] == own["project"]["id"] || self.facts(network).await?.project.is_none() {
                trusted.push(network);
            }
        }
        Ok(match (&trusted[..], &found[..]) {
            (&[network], _) => Ok((network.clone(), false)),
            ([], [network]) => Ok((network.clone(), network["id"] != name)),
            (_, []) => Err(failed(format!(
                "Neutron has no network '{}', which {purpose}_network names.",
                quoted(name)
            ))),
            _ => Err(failed(format!(
                "Neutron has several networks '{}', and {purpose}_network must name one. Give its UUID.",
                quoted(name)
            ))),
        })
    }

    /// Those that are wanted, those that are bound to the node or were made for it, and those that have kept its addresses.
    async fn ports_of(&self, wish: &Wish) -> Pass<Vec<Value>> {
        let (node, mark) = (wish.node.to_string(), mark(wish.cluster));
        let mut ports = self.list("ports", &[("binding:host_id", &node)]).await?;
        ports.extend(self.list("ports", &[("device_id", &node), ("description", &mark)]).await?);
        let addresses =
            Vec::from_iter(wish.mac_addresses.iter().map(|address| ("mac_address", address.as_str())));
        if !addresses.is_empty() {
            ports.extend(self.list("ports", &addresses).await?.into_iter().filter(Plan::is_left_over));
        }
        let ids = wish.vifs.iter().map(|(id, _)| id).chain(&wish.needed_vifs);
        let ids = Vec::from_iter(ids.map(|id| ("id", id.as_str())));
        let mut tenants = if ids.is_empty() { Vec::new() } else { self.list("ports", &ids).await? };
        for id in &wish.needed_vifs {
            let why = match tenants.iter().find(|port| port["id"] == *id) {
                None => "Attach another port: Neutron no longer has",
                Some(port) if wish.is_switched && is_disabled(port) => "Enable the port",
                Some(_) => continue,
            };
            return Err(unusable(format!("{why} {}.", quoted(id))).into());
        }
        tenants.retain(|port| wish.vifs.iter().any(|(id, _)| port["id"] == *id));
        ports.extend(tenants);
        Ok(ports)
    }

    async fn agent_network<'a>(
        &self,
        wish: &Wish,
        wanted: &'a AgentPorts,
    ) -> Pass<Option<(String, Vec<&'a Link>)>> {
        let AgentPorts { purpose, network, links, has_static_addresses } = wanted;
        let name = network.as_ref().or(self.network_for(*purpose));
        let Some(name) = name else {
            let missing = failed(format!(
                "The agent needs a network, and none is named. Set openstack.{purpose}_network or, where another DHCP \
                 server serves the agent, the node's network_interface to noop."
            ));
            return if *has_static_addresses && !wish.is_switched { Ok(None) } else { Err(missing.into()) };
        };
        let (network, _) = &self.operators_network(*purpose, name).await??;
        let physical = physical_networks(network);
        let is_on_it = |link: &&Link| {
            link.physical_network.as_ref().is_none_or(|own| physical.is_empty() || physical.contains(own))
        };
        let is_cabled =
            |link: &&Link| !wish.is_switched || link.cables.iter().all(|cable| *cable != Object::default());
        let links = Vec::from_iter(links.iter().filter(is_on_it).filter(is_cabled));
        if links.is_empty() {
            return Err(Evidence::new(Cause::PropertiesInvalid, format!(
                "The node has no port that can be on the network '{}'. Create one, or check its pxe_enabled, \
                 physical_network and local_link_connection.",
                quoted(name)
            ))
            .into());
        }
        Ok(Some((network["id"].as_str().unwrap_or_default().into(), links)))
    }

    /// Leaves in `ports` what it has found.
    async fn pass(&self, wish: &Wish, terms: &Terms, changes: &mut usize, ports: &mut Vec<Value>) -> Pass {
        let options = boot_options(wish.boot.as_ref(), self.tftp_server.as_deref()).ok_or_else(|| {
            failed(
                "A boot by PXE needs openstack.tftp_server. Set that, or use the boot interface http-ipxe.",
            )
        })?;
        let agent = match &wish.for_agent {
            Some(wanted) => self.agent_network(wish, wanted).await?,
            None => None,
        };
        let plan = Plan { wish, agent, options };
        *ports = self.ports_of(wish).await?;
        // A binding that failed before this action is made once more, which Neutron does not do by itself.
        let has_failed = |port: &&Value| *changes == 0 && wish.is_switched && has_failed_binding(port);
        let again = || ports.iter().find(has_failed).map(|port| plan.release(port));
        let Some(change) = plan.next(ports).or_else(again) else { return settled(wish, ports) };
        *changes += 1;
        if *changes > MAX_CHANGES {
            return Err(failed("Neutron does not keep the changes that it accepts.").into());
        }
        match self.change(&change, ports, permit(terms).await?).await {
            // Nova deletes its own ports meanwhile, and another node may have taken one.
            Err(error)
                if matches!(
                    error.status(),
                    Some(StatusCode::NOT_FOUND | StatusCode::PRECONDITION_FAILED)
                ) =>
            {
                Ok(Progress::Commanded)
            }
            changed => changed.map(|()| Progress::Commanded).map_err(Into::into),
        }
    }

    /// An update holds only for the port as it is among those `seen`.
    async fn change(
        &self,
        change: &Change,
        seen: &[Value],
        permit: Arc<dyn Permit>,
    ) -> Result<(), CloudError> {
        let mut headers = HeaderMap::new();
        let (method, path, json) = match change {
            Change::Create(fields) => (Method::POST, "/ports".into(), json!({"port": fields})),
            Change::Update { id, fields } => {
                let revision =
                    seen.iter().find(|port| port["id"] == *id).and_then(|it| it["revision_number"].as_u64());
                let condition = revision.and_then(|number| format!("revision_number={number}").parse().ok());
                headers.extend(condition.map(|condition| (IF_MATCH, condition)));
                (Method::PUT, format!("/ports/{id}"), json!({"port": fields}))
            }
            Change::Delete { id } => (Method::DELETE, format!("/ports/{id}"), Value::Null),
        };
        let body = Some(Body { json: &json, permit: Some(permit) }).filter(|_| !json.is_null());
        let response = self.cloud.send(Service::Network, (method, &path), headers, body).await?;
        read(Service::Network, response).await.map(drop)
    }

    async fn marked(
        &self,
        mark: &str,
        project: Option<&str>,
        owner: Option<Uuid>,
    ) -> Result<Vec<Value>, CloudError> {
        let owner = owner.map(|id| id.to_string());
        let filters = [("description", Some(mark)), ("project_id", project), ("device_id", owner.as_deref())];
        self.list(
            "ports",
            &Vec::from_iter(filters.into_iter().filter_map(|(key, value)| Some((key, value?)))),
        )
        .await
    }
}

fn made_port(port: &Value) -> Option<MadePort> {
    let addresses = each(&port["fixed_ips"]).filter_map(|fixed| parsed(&fixed["ip_address"])).collect();
    Some(MadePort { id: parsed(&port["id"])?, owner: parsed(&port["device_id"]), addresses })
}

fn is_disabled(port: &Value) -> bool {
    port["admin_state_up"] == false
}

fn has_failed_binding(port: &Value) -> bool {
    port["binding:vif_type"] == "binding_failed"
}

/// For ports that have all been told what they need. Where no switch is programmed, a binding that fails does no harm.
fn settled(wish: &Wish, ports: &[Value]) -> Pass {
    let is_awaited = |port: &&Value| wish.is_switched && port["status"] != "ACTIVE" && !is_disabled(port);
    let Some(port) = ports.iter().find(is_awaited) else {
        return Ok(Progress::Done);
    };
    let id = port["id"].as_str().unwrap_or_default();
    if has_failed_binding(port) {
        let detail = format!(
            "Neutron cannot bind the port {id}. Check the local_link_connection and physical_network of the node's ports."
        );
        return Err(failed(detail).into());
    }
    Ok(Progress::Waiting(failed(format!(
        "The port {id} has not become active. Check Neutron's agent for bare metal."
    ))))
}

#[async_trait]
impl Fabric for Neutron {
    async fn fulfil(&self, wish: &Wish, terms: &Terms) -> Result<Vec<String>, DriverError> {
        let (mut passes, mut changes, mut ports) = (ActionLoop::unthrottled(terms).await, 0, Vec::new());
        while passes.goes_on_after(self.pass(wish, terms, &mut changes, &mut ports).await).await? {}
        let tenants = ports.iter().filter(|port| wish.vifs.iter().any(|(id, _)| port["id"] == *id));
        let networks = BTreeSet::from_iter(tenants.filter_map(|port| port["network_id"].as_str()));
        Ok(networks.into_iter().map(Into::into).collect())
    }

    async fn network(&self, ident: &str, project: Option<&str>) -> Result<FabricNetwork, Evidence> {
        self.find_network(ident, project).await?
    }

    async fn make_port(&self, order: &PortOrder, terms: &Terms) -> Result<OrderedPort, DriverError> {
        let mut passes = ActionLoop::unthrottled(terms).await;
        loop {
            let pass = match self.pass_for(order, terms).await {
                Ok(Some(port)) => return Ok(port),
                pass => pass
                    .map(|_| Progress::Waiting(failed("Neutron does not show the port that it has made."))),
            };
            passes.goes_on_after(pass).await?;
        }
    }

    async fn physical_networks(&self, vif: &str) -> Result<Option<Vec<String>>, Evidence> {
        let Some(port) = self.list("ports", &[("id", vif)]).await?.pop() else { return Ok(None) };
        let networks =
            self.list("networks", &[("id", port["network_id"].as_str().unwrap_or_default())]).await?;
        Ok(networks.first().map(physical_networks))
    }

    async fn made_ports(&self, cluster: Uuid, owner: Option<Uuid>) -> Result<Vec<MadePort>, Evidence> {
        // A project could copy an agent's mark into a port of its own.
        let own = self.cloud.own_token().await?.1;
        let mut ports = self.marked(&mark(cluster), own["project"]["id"].as_str(), owner).await?;
        ports.extend(self.marked(&tenants_mark(cluster), None, owner).await?);
        Ok(ports.iter().filter_map(made_port).collect())
    }

    async fn ports(&self, ids: &[String]) -> Result<Vec<MadePort>, Evidence> {
        let mut ports = Vec::new();
        for ids in ids.chunks(IDS_AT_ONCE) {
            ports
                .extend(self.list("ports", &Vec::from_iter(ids.iter().map(|id| ("id", id.as_str())))).await?);
        }
        Ok(ports.iter().filter_map(made_port).collect())
    }

    async fn delete_port(&self, id: &str) -> Result<(), Evidence> {
        match self.cloud.call(Service::Network, (Method::DELETE, &format!("/ports/{id}")), None).await {
            Err(error) if error.status() != Some(StatusCode::NOT_FOUND) => Err(error.into()),
            _ => Ok(()),
        }
    }
}
