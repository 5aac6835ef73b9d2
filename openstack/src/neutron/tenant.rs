//! The networks that instances and stacks use, and their ports.

use http::StatusCode;
use ironlease_drivers::Terms;
use ironlease_drivers::action_loop::{Pass, permit};
use ironlease_types::fabric::{
    AddressOrder, FabricNetwork, FabricSubnet, NetworkFacts, OrderedPort, PortOrder,
};
use ironlease_types::{Cause, Evidence};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::plan::Change;
use super::{Neutron, physical_networks};
use crate::CloudError;

/// In each such port. Its `device_id` is the VIF that it stands for.
pub fn tenants_mark(cluster: Uuid) -> String {
    format!("For an instance or a stack of the Ironlease cluster {cluster}")
}

pub fn unusable(detail: impl AsRef<str>) -> Evidence {
    Evidence::new(Cause::NetworkUnusable, detail)
}

pub fn parsed<T: std::str::FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}

pub fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// `None` for one on which a machine makes its own address, from its MAC address.
fn subnet(shown: &Value) -> Option<FabricSubnet> {
    let route = |route: &Value| parsed(&route["destination"]).zip(parsed(&route["nexthop"]));
    let subnet = FabricSubnet {
        id: parsed(&shown["id"])?,
        name: parsed::<String>(&shown["name"]).filter(|name| !name.is_empty()),
        cidr: parsed(&shown["cidr"])?,
        gateway: parsed(&shown["gateway_ip"]),
        dns_nameservers: each(&shown["dns_nameservers"]).filter_map(parsed).collect(),
        routes: each(&shown["host_routes"]).filter_map(route).collect(),
    };
    (!matches!(shown["ipv6_address_mode"].as_str(), Some("slaac" | "dhcpv6-stateless"))).then_some(subnet)
}

fn fixed_ip(AddressOrder { subnet, address, .. }: AddressOrder) -> Map<String, Value> {
    let (subnet, address) =
        (subnet.map(|id| ("subnet_id", json!(id))), address.map(|it| ("ip_address", json!(it))));
    subnet.into_iter().chain(address).map(|(key, value)| (key.to_owned(), value)).collect()
}

impl Neutron {
    /// Neutron's `shared` is true too of a network that is shared with the conductors' project alone.
    pub(super) async fn facts(&self, network: &Value) -> Result<NetworkFacts, CloudError> {
        let id = network["id"].as_str().unwrap_or_default();
        let to_all = [("object_id", id), ("action", "access_as_shared"), ("target_tenant", "*")];
        let is_shared = network["shared"] == true && !self.list("rbac-policies", &to_all).await?.is_empty();
        let mut segments = each(&network["segments"]).chain([network]);
        Ok(NetworkFacts {
            project: (!is_shared).then(|| parsed(&network["project_id"]).unwrap_or_default()),
            physical_networks: physical_networks(network),
            is_switched: !segments.any(|segment| segment["provider:network_type"] == "flat"),
            mtu: network["mtu"].as_u64(),
        })
    }

    /// The inner error is the request's. It does not repeat the name, which may be a template's secret.
    pub(super) async fn find_network(
        &self,
        ident: &str,
        project: Option<&str>,
    ) -> Result<Result<FabricNetwork, Evidence>, CloudError> {
        let mut usable = Vec::new();
        for network in self.networks_called(ident).await? {
            // Many projects call their networks alike.
            if network["shared"] == true || project.is_none_or(|project| network["project_id"] == project) {
                let facts = self.facts(&network).await?;
                usable.extend(facts.admits(project).then_some((network, facts)));
            }
            if usable.len() > 1 {
                return Ok(Err(unusable("Neutron has several networks of that name. Give the UUID of one.")));
            }
        }
        let Some((network, facts)) = usable.pop() else {
            return Ok(Err(unusable(
                "Neutron has no such network, or it is another project's and not shared.",
            )));
        };
        let id: Uuid = parsed(&network["id"]).unwrap_or_default();
        let owner = parsed(&network["project_id"]).unwrap_or_default();
        let subnets = self.list("subnets", &[("network_id", &id.to_string())]).await?;
        Ok(Ok(FabricNetwork { id, owner, facts, subnets: subnets.iter().filter_map(subnet).collect() }))
    }

    /// `None` if it has just asked for the port.
    pub(super) async fn pass_for(&self, order: &PortOrder, terms: &Terms) -> Pass<Option<OrderedPort>> {
        let network = self.find_network(&order.network.to_string(), order.project.as_deref()).await??;
        check_addresses(order, &network)?;
        let (mark, project) = (tenants_mark(order.cluster), order.project.as_deref());
        let ports = self.marked(&mark, project, Some(order.vif)).await?;
        let change = match &ports[..] {
            [port] => return Ok(Some(ordered(port, network)?)),
            // A request that had timed out has landed after all.
            [.., second] => Change::Delete { id: parsed(&second["id"]).unwrap_or_default() },
            [] => {
                let mut fields = json!({
                    "network_id": order.network, "description": mark, "device_id": order.vif,
                    "device_owner": "baremetal:none", "binding:vnic_type": "baremetal",
                });
                // It counts against that project's quota, and so cannot use up the agents'.
                project.into_iter().for_each(|project| fields["project_id"] = project.into());
                let mut fixed_ips = Vec::new();
                for &(mut wanted) in &order.addresses {
                    if let Some(address) = wanted.address.filter(|_| wanted.is_preference) {
                        let holding = [
                            ("network_id", order.network.to_string()),
                            ("fixed_ips", format!("ip_address={address}")),
                        ];
                        let is_taken = !self
                            .list("ports", &holding.each_ref().map(|(key, value)| (*key, value.as_str())))
                            .await?
                            .is_empty();
                        wanted.address.take_if(|_| is_taken || !may_name_addresses(order, &network));
                    }
                    fixed_ips.push(fixed_ip(wanted));
                }
                if !fixed_ips.is_empty() {
                    fields["fixed_ips"] = fixed_ips.into();
                }
                Change::Create(fields)
            }
        };
        // Neutron's own words would repeat the address.
        let why = match self.change(&change, &ports, permit(terms).await?).await {
            Ok(()) => return Ok(None),
            Err(error) if error.to_string().contains("Quota") => match project {
                Some(_) => "The project has used up its quota of ports in Neutron.",
                None => return Err(Evidence::from(error).into()),
            },
            // The address may be taken by this very port.
            Err(_) if !self.marked(&mark, project, Some(order.vif)).await?.is_empty() => return Ok(None),
            Err(error) => match error.status() {
                Some(StatusCode::CONFLICT) => {
                    "The address that was asked for is taken, or the network has none left."
                }
                Some(StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) => {
                    "The address or the subnet that was asked for is not of that network."
                }
                _ => return Err(error.into()),
            },
        };
        Err(unusable(why).into())
    }
}

/// The conductors are Neutron's admin, so it would grant any free address. A project may name one only where it could itself.
fn may_name_addresses(order: &PortOrder, network: &FabricNetwork) -> bool {
    order.project.as_ref().is_none_or(|project| *project == network.owner)
}

fn check_addresses(order: &PortOrder, network: &FabricNetwork) -> Result<(), Evidence> {
    let mut named =
        order.addresses.iter().filter(|it| !it.is_preference).filter_map(|it| it.address).peekable();
    if named.peek().is_some() && !may_name_addresses(order, network) {
        return Err(unusable(
            "Only the network's own project and admins can name an address on it. Leave it out.",
        ));
    }
    if named.any(|address| network.subnets.iter().any(|subnet| subnet.gateway == Some(address))) {
        return Err(unusable("The address that was asked for is the network's gateway."));
    }
    Ok(())
}

fn ordered(port: &Value, network: FabricNetwork) -> Result<OrderedPort, Evidence> {
    let fixed =
        each(&port["fixed_ips"]).filter_map(|it| parsed(&it["subnet_id"]).zip(parsed(&it["ip_address"])));
    let addresses =
        Vec::from_iter(fixed.filter(|(id, _)| network.subnets.iter().any(|subnet| subnet.id == *id)));
    if addresses.is_empty() {
        return Err(unusable(
            "Neutron has given the port no address that a config drive could carry. The network needs a subnet, and \
             one that is neither routed by segments nor SLAAC.",
        ));
    }
    Ok(OrderedPort { id: parsed(&port["id"]).unwrap_or_default(), network, addresses })
}
