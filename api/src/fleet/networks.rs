//! Networks, and the addresses that have been handed out.

use ironlease_model::node::Deletion;
use ironlease_model::{FixedAddress, Fleet, Network, Subnet, SubnetSettings, Vif};
use ironlease_types::Id;
use ironlease_types::fleet::{
    AddressView, LingeringView, NetworkView, NewNetwork, SubnetView, Time, VifView,
};
use ironlease_types::names::{MAX_NAME_CHARS, check_length};

use super::{HasView, Search, created, filter_id, list_all, page, show};
use crate::call::Call;
use crate::error::{Answer, ApiError};
use crate::paging::Scope;
use crate::route::{Route, Rule, delete, get, post};

pub fn routes() -> Vec<Route> {
    vec![
        list_all::<Network>("/fleet/v1/networks", Rule::OWN, "List networks"),
        post("/fleet/v1/networks", Rule::OWN, create, "Add a network")
            .body::<NewNetwork>()
            .status(201)
            .answers::<NetworkView>(),
        show::<Network>("/fleet/v1/networks/{id}", Rule::own::<Network>(), "Show a network"),
        delete("/fleet/v1/networks/{id}", Rule::own::<Network>(), remove, "Delete a network"),
        get("/fleet/v1/vifs", Rule::OWN, list_vifs, "List the addresses in use")
            .query("network")
            .pages::<Vif>(),
        show::<Vif>("/fleet/v1/vifs/{id}", Rule::own::<Vif>(), "Show a network's port"),
        delete("/fleet/v1/vifs/{id}", Rule::own::<Vif>(), delete_vif, "Release a port that a stack has left"),
    ]
}

impl HasView for Network {
    const PLURAL: &str = "networks";
    type View = NetworkView;

    fn view(&self, fleet: &Fleet) -> NetworkView {
        let subnets = self.subnets(fleet);
        let first = subnets.last().map(|subnet| &subnet.settings);
        let views = subnets.iter().rev().map(|Subnet { id, settings, .. }| SubnetView {
            uuid: id.uuid(),
            name: settings.name.clone(),
            cidr: settings.cidr.to_string(),
            gateway: settings.gateway,
            dns_nameservers: settings.dns_nameservers.clone(),
        });
        NetworkView {
            uuid: self.id.uuid(),
            name: self.name.clone(),
            cidr: first.map(|settings| settings.cidr.to_string()),
            gateway: first.and_then(|settings| settings.gateway),
            subnets: views.collect(),
            in_cloud: self.in_fabric.is_some(),
            stack: self.stack.map(Id::uuid),
            created_at: Time(self.created_at),
        }
    }
}

impl HasView for Vif {
    const PLURAL: &str = "vifs";
    type View = VifView;

    fn view(&self, fleet: &Fleet) -> VifView {
        let address =
            |fixed: &FixedAddress| AddressView { subnet: fixed.subnet.uuid(), address: fixed.address };
        let lingering = self.lingering.iter().map(|on| LingeringView {
            node: on.node.uuid(),
            addresses: on.addresses.iter().map(address).collect(),
        });
        VifView {
            uuid: self.id.uuid(),
            name: self.name.clone(),
            network: self.network.uuid(),
            network_name: fleet.get(self.network).map(|network| network.name.clone()),
            address: self.addresses.first().map(|fixed| fixed.address),
            addresses: self.addresses.iter().map(address).collect(),
            lingering: lingering.collect(),
            mac_address: self.mac_address.clone(),
            cloud_port: self.fabric_port().map(Into::into),
            instance: self.instance.map(Id::uuid),
            stack: self.stack.map(Id::uuid),
        }
    }

    fn is_found(&self, search: &Search, fleet: &Fleet) -> bool {
        let addresses =
            Vec::from_iter(self.addresses.iter().map(|fixed| fixed.address.to_string())).join(" ");
        let network = fleet.get(self.network).map(|network| network.name.as_str());
        let texts = [self.name.as_deref(), network, Some(&addresses), Some(&self.mac_address)];
        search.finds(&texts, &[Some(self.id.uuid()), self.instance.map(Id::uuid)])
    }
}

async fn create(call: Call) -> Answer {
    let NewNetwork { name, cidr, cloud_network, gateway, dns_nameservers } = call.json()?;
    let dns_nameservers = dns_nameservers.unwrap_or_default();
    let settings = match (cidr, cloud_network) {
        (Some(cidr), None) => {
            SubnetSettings { dns_nameservers, ..SubnetSettings::parse(&cidr, gateway.as_deref())? }
        }
        (None, ident) if gateway.is_none() && dns_nameservers.is_empty() => {
            return copy(&call, &name, ident.as_deref().unwrap_or(&name)).await;
        }
        _ => {
            return Err(ApiError::invalid(
                "Give a cidr for a network of Ironlease's own. The cloud's takes no cidr, gateway or dns_nameservers.",
            ));
        }
    };
    let creating = call.transact_once(|draft| {
        let network = Network::create(draft, &name, None)?;
        Subnet::create(draft, network, settings.clone(), None).map(|_| network)
    });
    created(&call, creating.await?)
}

async fn copy(call: &Call, name: &str, ident: &str) -> Answer {
    let no_cloud = "The network needs a cidr, since this conductor is joined to no cloud that could have it.";
    let fabric = call.api.fabric.as_ref().ok_or_else(|| ApiError::invalid(no_cloud))?;
    check_length("cloud_network", Some(ident), MAX_NAME_CHARS)?;
    let found = fabric.network(ident, call.origin.project.as_deref()).await;
    let found = found.map_err(|evidence| call.refusal_for(evidence))?;
    created(call, call.transact_once(|draft| Network::copy(draft, name, &found)).await?)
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

/// Releases a port that a stack has handed over.
async fn delete_vif(call: Call) -> Answer<()> {
    call.transact(|draft| Vif::release(draft, call.ident())).await
}
