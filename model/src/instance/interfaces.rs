//! An instance's addresses, and the config drive that tells the machine of them.

use serde_json::{Value, json};

use super::{Instance, links};
use crate::names::quoted;
use crate::network::{Vif, VifRequest};
use crate::node::Node;

use crate::secret::Sealed;
use crate::{Draft, Fleet, Id, Refusal};

/// With two addresses each, and as many to give back in a rebuild, they fit one transaction.
const MAX_INTERFACES: usize = 6;

#[derive(Clone, Debug)]
pub enum Attachment {
    /// One that exists, by its UUID.
    Port(String),
    New(VifRequest),
}

/// Gives an instance its interfaces in place of those that it has. What an outgoing instance has stays with
/// that one until [`take_ports`], so that a replacement which fails has changed nothing.
pub(super) fn attach(
    draft: &mut Draft,
    instance: &mut Instance,
    attachments: &[Attachment],
    is_outgoing: &dyn Fn(Id<Instance>) -> bool,
) -> Result<(), Refusal> {
    if attachments.len() > MAX_INTERFACES {
        return Err(Refusal::invalid(format!("An instance has at most {MAX_INTERFACES} networks.")));
    }
    let fleet = draft.fleet;
    let mut former: Vec<_> = instance.interfaces.iter().filter_map(|&id| draft.get(id)).collect();
    let mut vifs = Vec::<Vif>::new();
    for attachment in attachments {
        let vif = match attachment {
            Attachment::Port(ident) => {
                let mut vif =
                    draft.require::<Vif>(ident).map_err(|missing| Refusal::invalid(missing.message))?;
                let is_ours = |holder| holder == instance.id || is_outgoing(holder);
                if vif.is_implicit
                    || !vif.instance.is_none_or(is_ours)
                    || vifs.iter().any(|other| other.id == vif.id)
                {
                    return Err(Refusal::conflict(format!(
                        "The port {} is in use. Give each server its own.",
                        quoted(ident)
                    )));
                }
                vif.instance.get_or_insert(instance.id);
                vif
            }
            Attachment::New(request) => {
                let network =
                    request.find_network(fleet).map_err(|refusal| Refusal::invalid(refusal.message))?.id;
                let own = former
                    .iter()
                    .position(|old| old.is_implicit && old.network == network)
                    .map(|index| former.remove(index));
                let inherited = request
                    .rivals(fleet)
                    .into_iter()
                    .find(|rival| rival.is_implicit && rival.instance.is_some_and(is_outgoing));
                let mut vif = own.or(inherited.cloned()).map_or_else(|| Vif::blank(draft, request), Ok)?;
                vif.assign(draft, &request.addresses, &vifs)?;
                vif.instance.get_or_insert(instance.id);
                vif.is_implicit = true;
                vif
            }
        };
        vifs.push(vif);
    }
    former
        .into_iter()
        .filter(|old| vifs.iter().all(|new| new.id != old.id))
        .for_each(|old| let_go(draft, instance, old));
    instance.interfaces = vifs.iter().map(|vif| vif.id).collect();
    vifs.into_iter().for_each(|vif| draft.put(vif));
    Ok(())
}

pub(crate) fn take_ports(draft: &mut Draft, instance: &Instance) {
    for &id in &instance.interfaces {
        if let Some(mut vif) = draft.get(id).filter(|vif| vif.instance != Some(instance.id)) {
            vif.instance = Some(instance.id);
            draft.put(vif);
        }
    }
}

fn let_go(draft: &mut Draft, instance: &Instance, mut vif: Vif) {
    match (vif.instance.take_if(|holder| *holder == instance.id), vif.is_implicit) {
        (None, _) => {}
        (Some(_), true) => draft.delete(vif.id),
        (Some(_), false) => draft.put(vif),
    }
}

/// Deletes an instance that has no node, with the addresses that were made for it.
pub(super) fn remove(draft: &mut Draft, instance: &Instance) {
    for &id in &instance.interfaces {
        draft.get(id).into_iter().for_each(|vif| let_go(draft, instance, vif));
    }
    draft.delete(instance.id);
}

impl Instance {
    pub fn vifs<'a>(&'a self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Vif> {
        self.interfaces.iter().filter_map(|&id| fleet.get(id))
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

    /// OpenStack's `network_data.json`. cloud-init finds a link by its MAC address, so the interfaces go
    /// on the node's ports in turn, those that can boot from the network first.
    pub fn network_data(&self, fleet: &Fleet, node: &Node) -> Value {
        let ports = links::carriers(fleet, node);
        let (mut links, mut networks, mut services) = (Vec::new(), Vec::new(), Vec::new());
        let mut routed_versions = Vec::new();
        for (index, vif) in self.vifs(fleet).enumerate() {
            let place = index.checked_rem(ports.len()).unwrap_or(index);
            if place == index {
                links.extend(links::of(fleet, &format!("link{place}"), ports.get(place).copied(), vif));
            }
            for (fixed, subnet) in
                vif.addresses.iter().filter_map(|fixed| Some((fixed, &fleet.get(fixed.subnet)?.settings)))
            {
                let (version, anywhere) =
                    if fixed.address.is_ipv4() { ("ipv4", "0.0.0.0") } else { ("ipv6", "::") };
                // A second default route would make the machine's choice of way out arbitrary.
                let gateway = subnet.gateway.filter(|_| !routed_versions.contains(&version));
                routed_versions.extend(gateway.map(|_| version));
                let routes = gateway
                    .map(|gateway| json!({"network": anywhere, "netmask": anywhere, "gateway": gateway}));
                networks.push(json!({
                    "id": format!("network{}", networks.len()),
                    "type": version,
                    "link": format!("link{place}"),
                    "network_id": vif.network,
                    "ip_address": fixed.address,
                    "netmask": subnet.cidr.netmask(),
                    "routes": Vec::from_iter(routes),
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
