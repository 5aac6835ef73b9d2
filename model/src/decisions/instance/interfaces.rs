//! An instance's addresses, and the config drive that tells the machine of them.

use std::net::IpAddr;

use ironlease_types::names::quoted;
use ironlease_types::{Cause, Evidence, Id, Refusal, Sealed};
use serde_json::{Value, json};

use super::links;
use crate::cache::Fleet;
use crate::decisions::network::{AddressRequest, VifRequest};
use crate::records::{Instance, Node, Port, Tag, Vif};
use crate::transaction::Draft;

/// With two addresses each, and as many to give back in a rebuild, they fit one transaction.
const MAX_INTERFACES: usize = 6;

#[derive(Clone, Debug)]
pub enum Attachment {
    /// One that exists, by its UUID.
    Port(String),
    New(VifRequest),
}

/// Gives an instance its interfaces in place of those that it has. What an outgoing instance has stays with
/// that one until [`take_ports`], so that a replacement which fails has changed nothing. Those that it no
/// longer wants stay with it until [`drop_former`].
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
                vif.assign(draft, &request.addresses, &[], &vifs, instance.stack)?;
                vif.instance.get_or_insert(instance.id);
                vif.is_implicit = true;
                vif.has_fixed_ip = request.addresses.iter().any(|wanted| wanted.address.is_some());
                vif
            }
        };
        vifs.push(vif);
    }
    instance.interfaces = vifs.iter().map(|vif| vif.id).collect();
    vifs.into_iter().for_each(|vif| draft.put(vif));
    Ok(())
}

pub(crate) fn take_ports(draft: &mut Draft, instance: &Instance) {
    for &id in &instance.interfaces {
        if let Some(mut vif) = draft.get(id).filter(|vif| vif.instance != Some(instance.id)) {
            vif.node(draft.fleet).into_iter().for_each(|node| vif.linger_on(node));
            vif.instance = Some(instance.id);
            instance.node.into_iter().for_each(|node| vif.trim_lingering(node));
            draft.put(vif);
        }
    }
}

/// For a deploy that starts on `node`, with interfaces that an outgoing instance may still hold.
pub(super) fn share(draft: &mut Draft, instance: &Instance, node: &Node) {
    for &id in &instance.interfaces {
        if let Some(mut vif) = draft.get(id).filter(|vif| vif.instance != Some(instance.id)) {
            vif.linger_on(node);
            draft.put(vif);
        }
    }
}

/// For a rebuild that starts. Until it has ended the machine may be using what it was told before.
pub(super) fn drop_former(draft: &mut Draft, instance: &mut Instance, before: &Node) {
    let former = instance.former_interfaces.take().unwrap_or_default();
    for id in former.into_iter().filter(|id| !instance.interfaces.contains(id)) {
        if let Some(mut vif) = draft.get(id) {
            vif.linger_on(before);
            let_go(draft, instance, vif);
        }
    }
}

/// For a rebuild that is given up before it has started: the instance has its machine's addresses again.
pub(super) fn revert(draft: &mut Draft, instance: &mut Instance, node: &Node) {
    let former = instance.former_interfaces.take().unwrap_or_else(|| instance.interfaces.clone());
    let told = node.told_addresses();
    for id in std::mem::replace(&mut instance.interfaces, former) {
        let Some(mut vif) = draft.get(id) else { continue };
        if !instance.interfaces.contains(&id) {
            let_go(draft, instance, vif);
        } else if vif.is_implicit && vif.lingering.iter().any(|entry| entry.node == node.id) {
            vif.addresses.retain(|fixed| told.as_ref().is_some_and(|told| told.contains(&fixed.address)));
            let (unheld, held): (Vec<_>, Vec<_>) = (vif.take_lingering(node.id).into_iter())
                .partition(|fixed| Vif::holding(draft.fleet, vif.network, fixed.address).is_none());
            vif.addresses.extend(unheld);
            vif.put_lingering(node.id, held);
            draft.put(vif);
        }
    }
}

/// For a further attempt: swaps an address that was left on the last machine for a free one, if any will
/// do. Returns whether it did. One commit takes one, so that two cannot be given the same.
pub(super) fn renew_address(draft: &mut Draft, instance: &Instance) -> bool {
    let is_stuck = |vif: &&Vif| {
        let mut lingering = vif.lingering.iter().flat_map(|entry| &entry.addresses);
        vif.is_implicit
            && !vif.has_fixed_ip
            && vif.instance == Some(instance.id)
            && lingering.any(|fixed| vif.addresses.contains(fixed))
    };
    let Some(mut vif) = instance.vifs(draft.fleet).find(is_stuck).cloned() else { return false };
    let requests: Vec<_> = (vif.addresses.drain(..))
        .map(|fixed| AddressRequest { subnet: Some(fixed.subnet.to_string()), address: None })
        .collect();
    vif.assign(draft, &requests, &[], &[], None).map(|()| draft.put(vif)).is_ok()
}

fn let_go(draft: &mut Draft, instance: &Instance, mut vif: Vif) {
    vif.instance.take_if(|holder| *holder == instance.id);
    vif.save(draft);
}

/// Deletes an instance that has no node, with the addresses that were made for it.
pub(super) fn remove(draft: &mut Draft, instance: &Instance) {
    for id in instance.all_interfaces() {
        draft.get(id).into_iter().for_each(|vif| let_go(draft, instance, vif));
    }
    draft.delete(instance.id);
}

impl Instance {
    pub fn vifs<'a>(&'a self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Vif> {
        self.interfaces.iter().filter_map(|&id| fleet.get(id))
    }

    pub(crate) fn all_interfaces(&self) -> impl Iterator<Item = Id<Vif>> {
        self.interfaces.iter().chain(self.former_interfaces.iter().flatten()).copied()
    }

    /// Its machine's, where a port has since been given others.
    pub fn addresses(&self, fleet: &Fleet) -> Vec<IpAddr> {
        let node = self.node.filter(|&id| fleet.count(&Tag::LingersOn(id)) > 0).and_then(|id| fleet.get(id));
        let own = || self.vifs(fleet).flat_map(|vif| &vif.addresses).map(|fixed| fixed.address).collect();
        node.and_then(Node::told_addresses).unwrap_or_else(own)
    }

    /// For a machine that could not be shut down.
    pub(crate) fn leave_addresses_on(&self, draft: &mut Draft, node: &Node) {
        self.edit_interfaces(draft, |vif| vif.linger_on(node));
    }

    /// For a machine of which nothing is known.
    pub(super) fn leave_all_addresses_on(&self, draft: &mut Draft, node: Id<Node>) {
        self.edit_interfaces(draft, |vif| vif.linger(node, None));
    }

    fn edit_interfaces(&self, draft: &mut Draft, edit: impl Fn(&mut Vif)) {
        for id in self.all_interfaces() {
            if let Some(mut vif) = draft.get(id) {
                edit(&mut vif);
                draft.put(vif);
            }
        }
    }

    /// The node whose port has a MAC address that was chosen for one of its interfaces.
    pub(super) fn node_by_mac(&self, fleet: &Fleet) -> Option<Id<Node>> {
        let port = self.vifs(fleet).find_map(|vif| fleet.table::<Port>().with("address", vif.chosen_mac()?));
        Some(port?.settings.node)
    }

    /// A machine keeps its own MAC addresses, so a chosen one must be that of the port which carries it.
    pub(super) fn check_macs(&self, fleet: &Fleet, node: &Node) -> Result<(), Evidence> {
        let ports = links::carriers(fleet, node);
        let differs =
            |(vif, port): (&Vif, &&Port)| vif.chosen_mac().is_some_and(|mac| mac != port.settings.address);
        if !self.vifs(fleet).zip(ports.iter().cycle()).any(differs) {
            return Ok(());
        }
        let detail = "A port's mac_address is not that of the node's port which would carry it, and a machine's own \
                      cannot be changed. Leave it out, or give that of a free node's first port.";
        Err(Evidence::new(Cause::ResourceRefused, detail).in_field("networks"))
    }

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
