//! What `get_resource` and `get_attr` see.

use ironlease_hot::{Kind, Resolver};
use ironlease_types::{Id, Refusal};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::cache::Fleet;
use crate::records::{
    Instance, InstanceState, KeyPair, Network, Physical, Record, Resource, Stack, Subnet, Vif,
};

/// A stack's resources as they are now.
pub struct Attributes<'a> {
    pub fleet: &'a Fleet,
    pub stack: Id<Stack>,
}

impl Attributes<'_> {
    pub(super) fn current(&self, path: &str) -> Option<&Physical> {
        self.fleet.get(Resource::id_for(self.stack, path))?.current.as_ref()
    }
}

impl Resolver for Attributes<'_> {
    fn id(&self, path: &str) -> Option<String> {
        Some(self.current(path)?.reference(self.fleet))
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        let current = self.current(path)?;
        if name == "show" {
            current.show(self.fleet).map(Value::from)
        } else {
            current.attributes(self.fleet)?.remove(name)
        }
    }
}

impl Physical {
    /// `None` if it has been deleted behind the stack's back.
    pub fn attributes(&self, fleet: &Fleet) -> Option<Map<String, Value>> {
        let attributes = match self.kind {
            Kind::Server => server(fleet, fleet.get(Id::new(self.id))?),
            Kind::Port => port(fleet, fleet.get(Id::new(self.id))?),
            Kind::Net => {
                let network: &Network = fleet.get(Id::new(self.id))?;
                let subnets: Vec<_> = network.subnets(fleet).iter().map(|subnet| subnet.id).collect();
                json!({"id": network.id, "name": network.name, "subnets": subnets, "status": "ACTIVE"})
            }
            Kind::Subnet => subnet(fleet.get(Id::new(self.id))?),
            Kind::KeyPair => {
                let pair: &KeyPair = fleet.get(Id::new(self.id))?;
                json!({"name": pair.name, "public_key": pair.public_key})
            }
            _ => return Some(self.local_attributes().unwrap_or_default()),
        };
        serde_json::from_value(attributes).ok()
    }

    /// Its attributes, and the tags that its template gave it.
    pub fn show(&self, fleet: &Fleet) -> Option<Map<String, Value>> {
        let tags = self.properties().and_then(|properties| Some(json!(properties.tags()?)));
        Some(self.attributes(fleet)?.into_iter().chain(tags.map(|tags| ("tags".to_owned(), tags))).collect())
    }

    /// Whether it can go on standing for its resource. A server that is down still has its disk.
    pub(crate) fn is_sound(&self, fleet: &Fleet) -> bool {
        match self.kind {
            Kind::Server => self
                .instance(fleet)
                .is_some_and(|instance| instance.state == InstanceState::Active || instance.is_down()),
            Kind::Port => self.vif(fleet).is_some_and(|vif| vif.failure().is_none() && !vif.is_leaving()),
            _ => self.attributes(fleet).is_some(),
        }
    }
}

fn server(fleet: &Fleet, instance: &Instance) -> Value {
    let (mut networks, mut addresses) = (json!({}), json!({}));
    let push = |lists: &mut Value, key: &str, item: Value| match &mut lists[key] {
        Value::Array(items) => items.push(item),
        empty => *empty = json!([item]),
    };
    for vif in instance.vifs(fleet) {
        let name = fleet.get(vif.network).map_or("", |network| &network.name);
        for fixed in &vif.addresses {
            let version = if fixed.address.is_ipv4() { 4 } else { 6 };
            push(&mut networks, name, json!(fixed.address));
            let address = json!({"addr": fixed.address, "version": version, "port": vif.id, "OS-EXT-IPS-MAC:mac_addr": vif.mac_address});
            push(&mut addresses, name, address);
        }
    }
    let first_address =
        instance.vifs(fleet).find_map(|vif| vif.addresses.first()).map(|fixed| fixed.address.to_string());
    json!({
        "id": instance.id,
        "name": instance.hostname.as_ref().unwrap_or(&instance.name),
        "networks": networks,
        "addresses": addresses,
        "first_address": first_address.unwrap_or_default(),
        "node": instance.node,
        "status": instance.state,
    })
}

fn port(fleet: &Fleet, vif: &Vif) -> Value {
    let fixed_ips: Vec<_> = vif
        .addresses
        .iter()
        .map(|fixed| json!({"subnet_id": fixed.subnet, "ip_address": fixed.address}))
        .collect();
    let subnets: Vec<_> =
        vif.addresses.iter().filter_map(|fixed| fleet.get(fixed.subnet)).map(subnet).collect();
    json!({
        "id": vif.id,
        "name": vif.name,
        "network_id": vif.network,
        "mac_address": vif.mac_address,
        "fixed_ips": fixed_ips,
        "subnets": subnets,
        "device_id": vif.instance.map(|instance| instance.to_string()).unwrap_or_default(),
        "status": if vif.instance.is_some() { "ACTIVE" } else { "DOWN" },
    })
}

fn subnet(subnet: &Subnet) -> Value {
    let settings = &subnet.settings;
    let pools: Vec<_> =
        settings.pools.iter().map(|(start, end)| json!({"start": start, "end": end})).collect();
    json!({
        "id": subnet.id,
        "name": settings.name,
        "network_id": subnet.network,
        "cidr": settings.cidr,
        "gateway_ip": settings.gateway,
        "allocation_pools": pools,
        "dns_nameservers": settings.dns_nameservers,
        "ip_version": if settings.cidr.addr().is_ipv4() { 4 } else { 6 },
    })
}

/// What an `external_id` names.
pub(super) fn find_existing(fleet: &Fleet, kind: Kind, ident: &str) -> Result<Uuid, Refusal> {
    fn uuid<T: Record>(found: Result<&T, Refusal>) -> Result<Uuid, Refusal> {
        found.map(|record| record.id().uuid()).map_err(|missing| Refusal::invalid(missing.message))
    }
    match kind {
        Kind::Server => uuid(fleet.require::<Instance>(ident)),
        Kind::Port => uuid(fleet.require::<Vif>(ident)),
        Kind::Net => uuid(fleet.require::<Network>(ident)),
        Kind::Subnet => uuid(Subnet::find(fleet, ident)),
        Kind::KeyPair => uuid(fleet.require::<KeyPair>(ident)),
        _ => Err(Refusal::invalid(
            "Nothing of this type exists outside a stack, so it cannot have an external_id.",
        )),
    }
}
