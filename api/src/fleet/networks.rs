//! Networks, and the addresses that have been handed out.

use std::net::IpAddr;

use ironlease_model::node::Deletion;
use ironlease_model::{Fleet, Network, Subnet, SubnetSettings, Vif};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shown, created, filter_id, list_all, page, show};
use crate::call::Call;
use crate::error::Answer;
use crate::paging::Scope;
use crate::route::{Route, Rule, delete, get, post};

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/networks", Rule::OWN, list_all::<Network>, "List networks").pages::<Network>(),
        post("/fleet/v1/networks", Rule::OWN, create, "Add a network").body::<NewNetwork>().status(201),
        get("/fleet/v1/networks/{id}", Rule::own::<Network>(), show::<Network>, "Show a network"),
        delete("/fleet/v1/networks/{id}", Rule::own::<Network>(), remove, "Delete a network"),
        get("/fleet/v1/vifs", Rule::OWN, list_vifs, "List the addresses in use")
            .query("network")
            .pages::<Vif>(),
        get("/fleet/v1/vifs/{id}", Rule::own::<Vif>(), show::<Vif>, "Show a network's port"),
        delete("/fleet/v1/vifs/{id}", Rule::own::<Vif>(), delete_vif, "Release a port that a stack has left"),
    ]
}

impl Shown for Network {
    const PLURAL: &str = "networks";

    fn view(&self, fleet: &Fleet) -> Value {
        let subnets = self.subnets(fleet);
        let first = subnets.last().map(|subnet| &subnet.settings);
        let views = subnets.iter().rev().map(|Subnet { id, settings, .. }| {
            json!({"uuid": id, "name": settings.name, "cidr": settings.cidr, "gateway": settings.gateway, "dns_nameservers": settings.dns_nameservers})
        });
        json!({
            "uuid": self.id,
            "name": self.name,
            "cidr": first.map(|settings| settings.cidr),
            "gateway": first.and_then(|settings| settings.gateway),
            "subnets": views.collect::<Vec<_>>(),
            "stack": self.stack,
            "created_at": self.created_at,
        })
    }
}

impl Shown for Vif {
    const PLURAL: &str = "vifs";

    fn view(&self, fleet: &Fleet) -> Value {
        json!({
            "uuid": self.id,
            "name": self.name,
            "network": self.network,
            "network_name": fleet.get(self.network).map(|network| &network.name),
            "address": self.addresses.first().map(|fixed| fixed.address),
            "addresses": self.addresses,
            "lingering": self.lingering,
            "mac_address": self.mac_address,
            "instance": self.instance,
            "stack": self.stack,
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewNetwork {
    name: String,
    cidr: String,
    gateway: Option<String>,
    dns_nameservers: Option<Vec<IpAddr>>,
}

async fn create(call: Call) -> Answer {
    let NewNetwork { name, cidr, gateway, dns_nameservers } = call.json()?;
    let settings = SubnetSettings {
        dns_nameservers: dns_nameservers.unwrap_or_default(),
        ..SubnetSettings::parse(&cidr, gateway.as_deref())?
    };
    let creating = call.transact_once(|draft| {
        let network = Network::create(draft, &name, None)?;
        Subnet::create(draft, network, settings.clone(), None).map(|_| network)
    });
    created(&call, creating.await?)
}

async fn remove(call: Call) -> Answer<()> {
    let id = call.read(|fleet| Ok(fleet.require::<Network>(call.ident())?.id)).await?;
    while call.transact(|draft| Network::delete(draft, id)).await? == Deletion::Begun {}
    Ok(())
}

async fn list_vifs(call: Call) -> Answer {
    call.read(|fleet| {
        let network = filter_id::<Network>(&call, fleet, "network")?;
        page(&call, fleet, Scope::All, |vif: &Vif| network.is_none_or(|network| vif.network == network))
    })
    .await
}

/// For a port that a stack has handed over.
async fn delete_vif(call: Call) -> Answer<()> {
    call.transact(|draft| Vif::release(draft, call.ident())).await?;
    Ok(())
}
