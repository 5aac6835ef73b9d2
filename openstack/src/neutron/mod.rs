//! A node's ports in Neutron. Nothing is remembered of them: each pass lists them, and makes one change.

mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use http::{Method, StatusCode};
use ironlease_drivers::action_loop::{ActionLoop, Pass, PassError, Progress, permit};
use ironlease_drivers::transport::TransportError;
use ironlease_drivers::{DriverError, Fabric, Terms};
use ironlease_types::fabric::{AgentPorts, Link, MadePort, Purpose, Wish};
use ironlease_types::names::quoted;
use ironlease_types::{Cause, Evidence, Object};
use serde_json::{Value, json};
use url::form_urlencoded::Serializer;
use uuid::Uuid;

use self::plan::{Change, Plan, boot_options, mark};
use crate::cloud::Body;
use crate::{Cloud, CloudError, Service};

/// A Neutron that does not keep what it is told would otherwise be told it for ever.
const MAX_CHANGES: usize = 256;
const PAGE: &str = "500";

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
    /// Every page of `ports` or `networks`. A filter that is given twice takes either value.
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
            let items = page[plural].as_array().cloned().unwrap_or_default();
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
        let ids = Vec::from_iter(wish.vifs.iter().map(|(id, _)| ("id", id.as_str())));
        if !ids.is_empty() {
            ports.extend(self.list("ports", &ids).await?);
        }
        Ok(ports)
    }

    async fn agent_network<'a>(
        &self,
        wish: &Wish,
        wanted: &'a AgentPorts,
    ) -> Pass<Option<(String, Vec<&'a Link>)>> {
        let AgentPorts { purpose, network, links, has_static_addresses } = wanted;
        let name =
            network.as_ref().or(self.networks.get(purpose)).or(self.networks.get(&Purpose::Provisioning));
        let Some(name) = name else {
            let missing = failed(format!(
                "The agent needs a network, and none is named. Set openstack.{purpose}_network or, where another DHCP \
                 server serves the agent, the node's network_interface to noop."
            ));
            return if *has_static_addresses && !wish.is_switched { Ok(None) } else { Err(missing.into()) };
        };
        let key = if Uuid::try_parse(name).is_ok() { "id" } else { "name" };
        let found = self.list("networks", &[(key, name)]).await?;
        // Any project can give a network of its own that name.
        let [network] = &found[..] else {
            let (count, name) = (found.len(), quoted(name));
            return Err(failed(format!(
                "Neutron has {count} networks '{name}', and {purpose}_network must name one. Give its id."
            ))
            .into());
        };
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

    async fn pass(&self, wish: &Wish, terms: &Terms, changes: &mut usize) -> Pass {
        let options = boot_options(wish.boot.as_ref(), self.tftp_server.as_deref()).ok_or_else(|| {
            failed(
                "A boot by PXE needs openstack.tftp_server. Set that, or use the boot interface http-ipxe.",
            )
        })?;
        let agent = match &wish.for_agent {
            Some(wanted) => self.agent_network(wish, wanted).await?,
            None => None,
        };
        let (plan, ports) = (Plan { wish, agent, options }, self.ports_of(wish).await?);
        // A binding that failed before this action is made once more, which Neutron does not do by itself.
        let has_failed = |port: &&Value| *changes == 0 && wish.is_switched && has_failed_binding(port);
        let again = || ports.iter().find(has_failed).map(|port| plan.release(port));
        let Some(change) = plan.next(&ports).or_else(again) else { return settled(wish, &ports) };
        *changes += 1;
        if *changes > MAX_CHANGES {
            return Err(failed("Neutron does not keep the changes that it accepts.").into());
        }
        let (method, path, json) = match change {
            Change::Create(fields) => (Method::POST, "/ports".into(), json!({"port": fields})),
            Change::Update { id, fields } => (Method::PUT, format!("/ports/{id}"), json!({"port": fields})),
            Change::Delete { id } => (Method::DELETE, format!("/ports/{id}"), Value::Null),
        };
        let body = Body { json: &json, permit: Some(permit(terms).await?) };
        match self.cloud.call(Service::Network, (method, &path), Some(body).filter(|_| !json.is_null())).await
        {
            // Nova deletes its own ports meanwhile.
            Err(error) if error.status() != Some(StatusCode::NOT_FOUND) => Err(error.into()),
            _ => Ok(Progress::Commanded),
        }
    }
}

fn has_failed_binding(port: &Value) -> bool {
    port["binding:vif_type"] == "binding_failed"
}

/// For ports that have all been told what they need. Where no switch is programmed, a binding that fails does no harm.
fn settled(wish: &Wish, ports: &[Value]) -> Pass {
    let Some(port) = ports.iter().find(|port| wish.is_switched && port["status"] != "ACTIVE") else {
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
    async fn fulfil(&self, wish: &Wish, terms: &Terms) -> Result<(), DriverError> {
        let (mut passes, mut changes) = (ActionLoop::unthrottled(terms).await, 0);
        while passes.goes_on_after(self.pass(wish, terms, &mut changes).await).await? {}
        Ok(())
    }

    async fn physical_networks(&self, vif: &str) -> Result<Option<Vec<String>>, Evidence> {
        let Some(port) = self.list("ports", &[("id", vif)]).await?.pop() else { return Ok(None) };
        let networks =
            self.list("networks", &[("id", port["network_id"].as_str().unwrap_or_default())]).await?;
        Ok(networks.first().map(physical_networks))
    }

    async fn made_ports(&self, cluster: Uuid) -> Result<Vec<MadePort>, Evidence> {
        let (mark, own) = (mark(cluster), self.cloud.own_token().await?.1);
        // A project could copy the mark into a port of its own.
        let project = own["project"]["id"].as_str().map(|id| ("project_id", id));
        let ports = self
            .list("ports", &Vec::from_iter([("description", mark.as_str())].into_iter().chain(project)))
            .await?;
        let made = |port: &Value| {
            let node = port["device_id"].as_str().and_then(|id| id.parse().ok());
            Some(MadePort { id: port["id"].as_str()?.into(), node })
        };
        Ok(ports.iter().filter_map(made).collect())
    }

    async fn delete_port(&self, id: &str) -> Result<(), Evidence> {
        match self.cloud.call(Service::Network, (Method::DELETE, &format!("/ports/{id}")), None).await {
            Err(error) if error.status() != Some(StatusCode::NOT_FOUND) => Err(error.into()),
            _ => Ok(()),
        }
    }
}
