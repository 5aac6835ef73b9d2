//! What an instance's machine is told of itself and its networks.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use ironlease_types::Sealed;
use serde_json::{Value, json};

use super::links;
use crate::cache::Fleet;
use crate::records::{Instance, Node, Subnet};

fn route((destination, next_hop): (IpNet, IpAddr)) -> Value {
    json!({"network": destination.network(), "netmask": destination.netmask(), "gateway": next_hop})
}

impl Instance {
    /// Whether its machine was told other addresses, gateways or name servers than its interfaces now have.
    pub(crate) fn has_outdated_networks(&self, fleet: &Fleet) -> bool {
        let Some(node) = self.node.and_then(|id| fleet.get(id)) else { return false };
        let gist = |data: &Value| {
            let networks = data["networks"].as_array().into_iter().flatten();
            json!([
                networks.map(|it| [&it["ip_address"], &it["routes"]]).collect::<Vec<_>>(),
                data["services"]
            ])
        };
        let told = node.told_networks();
        !told.is_null() && gist(&told) != gist(&self.network_data(fleet, node))
    }

    /// In the form of Ironic's `configdrive`. `None` if there is nothing to tell the machine.
    pub(super) fn config_drive(&self, fleet: &Fleet, node: &Node) -> Option<Value> {
        let guest_data = self.payload.guest_data.as_ref().and_then(Sealed::open);
        let mut drive: Value = guest_data.or_else(|| (!self.interfaces.is_empty()).then(|| json!({})))?;
        let hostname = self.hostname.as_ref().unwrap_or(&self.name);
        let host_label =
            hostname.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        for (key, value) in
            [("uuid", self.id.to_string()), ("name", hostname.clone()), ("hostname", host_label)]
        {
            drive["meta_data"][key] = value.into();
        }
        if !self.interfaces.is_empty() {
            drive["network_data"] = self.network_data(fleet, node);
        }
        Some(drive)
    }

    /// OpenStack's `network_data.json`. cloud-init finds a link by its MAC address.
    pub fn network_data(&self, fleet: &Fleet, node: &Node) -> Value {
        let (mut links, mut networks, mut services) = (Vec::new(), Vec::new(), Vec::new());
        let (mut routed_versions, mut linked) = (Vec::new(), BTreeSet::new());
        for (vif, place, carrier) in self.carried(fleet, node) {
            if linked.insert(place) {
                links.extend(links::of(fleet, &format!("link{place}"), carrier, vif));
            }
            for (fixed, Subnet { settings: subnet, routes, .. }) in
                vif.addresses.iter().filter_map(|fixed| Some((fixed, fleet.get(fixed.subnet)?)))
            {
                let (version, anywhere) = match fixed.address {
                    IpAddr::V4(_) => ("ipv4", IpNet::V4(Default::default())),
                    IpAddr::V6(_) => ("ipv6", IpNet::V6(Default::default())),
                };
                // A second default route would make the machine's choice of way out arbitrary.
                let gateway = subnet.gateway.filter(|_| !routed_versions.contains(&version));
                routed_versions.extend(gateway.map(|_| version));
                let routes =
                    gateway.map(|gateway| (anywhere, gateway)).into_iter().chain(routes.iter().copied());
                networks.push(json!({
                    "id": format!("network{}", networks.len()),
                    "type": version,
                    "link": format!("link{place}"),
                    "network_id": vif.network,
                    "ip_address": fixed.address,
                    "netmask": subnet.cidr.netmask(),
                    "routes": Vec::from_iter(routes.map(route)),
                }));
                let name_servers =
                    subnet.dns_nameservers.iter().map(|address| json!({"type": "dns", "address": address}));
                services
                    .extend(name_servers.filter(|service| !services.contains(service)).collect::<Vec<_>>());
            }
        }
        json!({"links": links, "networks": networks, "services": services})
    }
}
