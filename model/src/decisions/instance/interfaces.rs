//! An instance's interfaces, and their addresses.

use std::net::IpAddr;

use ironlease_types::names::quoted;
use ironlease_types::{Cause, Evidence, Id, Refusal};

use crate::cache::Fleet;
use crate::decisions::network::{AddressRequest, VifRequest};
use crate::decisions::port::vif::{Carrier, replace_all};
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
                let will_do = |old: &Vif| old.is_implicit && old.can_answer(fleet, &request.addresses);
                let own = former
                    .iter()
                    .position(|old| will_do(old) && old.network == network)
                    .map(|index| former.remove(index));
                let inherited = request
                    .rivals(fleet)
                    .into_iter()
                    .find(|rival| will_do(rival) && rival.instance.is_some_and(is_outgoing));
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
            reconnect(draft, &vif);
            draft.put(vif);
        }
    }
}

/// Has a network service give a port back to its instance's machine, since another may have had it.
fn reconnect(draft: &mut Draft, vif: &Vif) {
    let node = vif.node(draft.fleet).filter(|_| vif.in_fabric.is_some());
    if let Some(mut node) = node.and_then(|node| draft.get(node.id)) {
        node.follow_vifs(draft);
        draft.put(node);
    }
}

/// For an instance that will not run after all, on the interfaces of one that it was to supersede.
pub(super) fn give_back(draft: &mut Draft, instance: &Instance) {
    let fleet = draft.fleet;
    instance
        .vifs(fleet)
        .filter(|vif| vif.instance != Some(instance.id))
        .for_each(|vif| reconnect(draft, vif));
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

/// For a deploy that is about to touch its machine. One that is refused before that leaves the old ports connected.
pub(crate) fn plug(draft: &mut Draft, node: &Node) {
    let fleet = draft.fleet;
    if let Some(instance) =
        node.instance(fleet).filter(|it| node.settings.uses_fabric() && !it.awaits_rebuild())
    {
        let carried = instance.carried(fleet, node).into_iter();
        let ports = carried.filter_map(|(vif, _, port)| Some((vif.fabric_port()?, Carrier::of(port?))));
        replace_all(draft, node.id, &Vec::from_iter(ports));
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
pub(super) fn renew_address(draft: &mut Draft, instance: &mut Instance) -> bool {
    let is_stuck = |vif: &&Vif| {
        let mut lingering = vif.lingering.iter().flat_map(|entry| &entry.addresses);
        vif.is_implicit
            && !vif.has_fixed_ip
            && vif.instance == Some(instance.id)
            && lingering.any(|fixed| vif.addresses.contains(fixed))
    };
    let Some(mut vif) = instance.vifs(draft.fleet).find(is_stuck).cloned() else { return false };
    if let Some(another) = vif.order_another(draft) {
        instance.interfaces.iter_mut().filter(|id| **id == vif.id).for_each(|id| *id = another.id);
        draft.put(another);
        let_go(draft, instance, vif);
        return true;
    }
    let requests: Vec<_> = (vif.addresses.drain(..))
        .map(|fixed| AddressRequest { subnet: Some(fixed.subnet.to_string()), address: None })
        .collect();
    vif.assign(draft, &requests, &[], &[], None).map(|()| draft.put(vif)).is_ok()
}

fn let_go(draft: &mut Draft, instance: &Instance, mut vif: Vif) {
    vif.instance.take_if(|holder| *holder == instance.id);
    vif.save(draft);
}

/// Deletes an instance that has no node, with the addresses that were made for it. It stays until a network service has
/// deleted their ports.
pub(super) fn remove(draft: &mut Draft, instance: Instance) {
    give_back(draft, &instance);
    for id in instance.all_interfaces() {
        draft.get(id).into_iter().for_each(|vif| let_go(draft, &instance, vif));
    }
    if instance.all_interfaces().any(|id| draft.peek(id).is_some_and(Vif::is_leaving)) {
        draft.put(instance);
    } else {
        draft.delete(instance.id);
    }
}

impl Instance {
    pub fn vifs<'a>(&'a self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Vif> {
        self.interfaces.iter().filter_map(|&id| fleet.get(id))
    }

    pub(crate) fn all_interfaces(&self) -> impl Iterator<Item = Id<Vif>> {
        self.interfaces.iter().chain(self.former_interfaces.iter().flatten()).copied()
    }

    /// The interfaces whose ports a network service has yet to delete before it can go.
    pub fn leaving_vifs<'a>(&'a self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Vif> {
        self.all_interfaces().filter_map(|id| fleet.get(id)).filter(|vif| vif.is_leaving())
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
    pub(super) fn check_carriers(&self, fleet: &Fleet, node: &Node) -> Result<(), Evidence> {
        if self.places_on(fleet, node).is_none() {
            let detail = format!("The ports of node {} cannot be on these networks.", node.label());
            return Err(Evidence::new(Cause::NoMatchingNode, detail).in_field("networks"));
        }
        let differs = |(vif, _, port): (&Vif, usize, Option<&Port>)| {
            vif.chosen_mac().zip(port).is_some_and(|(mac, port)| mac != port.settings.address)
        };
        if !self.carried(fleet, node).into_iter().any(differs) {
            return Ok(());
        }
        let detail = "A port's mac_address is not that of the node's port which would carry it, and a machine's own \
                      cannot be changed. Leave it out, or give that of a free node's first port.";
        Err(Evidence::new(Cause::ResourceRefused, detail).in_field("networks"))
    }
}
