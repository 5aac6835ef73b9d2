//! What servers stand on: ports, networks, subnets and key pairs. Each function makes
//! one, or changes `old`, and returns its UUID.

use ironlease_hot as hot;
use ironlease_types::names::check_label;
use ironlease_types::{Hint, Id, Refusal};
use uuid::Uuid;

use super::build::ResourceBuild;
use crate::decisions::keypair::checked_key;
use crate::decisions::network::{AddressRequest, VifRequest};
use crate::records::{
    KeyPair, Lingering, Network, Physical, Progress, Resource, Saved, Stack, Subnet, SubnetSettings, Vif,
};
use crate::transaction::Draft;

/// `None` if an outgoing port first had to give up an address.
pub(super) fn port(
    draft: &mut Draft,
    building: &ResourceBuild,
    wanted: &hot::Port,
    old: Option<Uuid>,
) -> Result<Option<Uuid>, Refusal> {
    let fleet = draft.fleet;
    let addresses = wanted
        .fixed_ips
        .iter()
        .map(|fixed| AddressRequest { subnet: fixed.subnet.clone(), address: fixed.ip_address });
    let request = VifRequest {
        network: Some(wanted.network.clone()),
        addresses: addresses.collect(),
        mac_address: wanted.mac_address.clone(),
    };
    let is_outgoing = |rival: &Vif| {
        building.is_outgoing(
            fleet,
            rival.instance.filter(|_| rival.is_implicit).map_or(rival.id.uuid(), Id::uuid),
        )
    };
    if let Some(rival) = request
        .rivals(fleet)
        .into_iter()
        .find(|rival| Some(rival.id.uuid()) != old && rival.in_fabric.is_none() && is_outgoing(rival))
    {
        let mut rival = rival.clone();
        rival.node(fleet).into_iter().for_each(|node| rival.linger_on(node));
        rival
            .addresses
            .retain(|fixed| request.addresses.iter().all(|wanted| wanted.address != Some(fixed.address)));
        draft.put(rival);
        return Ok(None);
    }
    let mut vif = match old.and_then(|id| draft.get(Id::<Vif>::new(id))) {
        Some(vif) => vif,
        None => Vif::blank(draft, &request)?,
    };
    let node = vif.node(fleet);
    let preferred = match building.saved {
        Some(Saved::Addresses(saved)) => saved.clone(),
        // What the machine that is to have it still uses. After a replacement, that is the other one.
        _ => {
            let is_own = |entry: &&Lingering| node.is_some_and(|node| node.id == entry.node);
            let (own, others): (Vec<_>, Vec<_>) = vif.lingering.iter().partition(is_own);
            let entries = others.into_iter().filter(|_| !building.is_update()).chain(own);
            entries.flat_map(|entry| entry.addresses.clone()).collect()
        }
    };
    let former = vif.addresses.clone();
    vif.assign(draft, &request.addresses, &preferred, &[], Some(building.stack.id))?;
    let user = node.and_then(|node| node.instance(fleet));
    if building.is_update()
        && vif.addresses != former
        && user.is_some_and(|user| user.stack != Some(building.stack.id))
    {
        return Err(Refusal::conflict(
            "An instance outside this stack runs on this port's addresses, and cannot be told of new ones. Delete \
             that instance first.",
        ));
    }
    wanted.name.as_deref().map_or(Ok(()), |name| check_label("port name", name))?;
    (vif.name, vif.stack) = (wanted.name.clone(), Some(building.stack.id));
    Ok(Some(draft.put_announced(vif).id.uuid()))
}

/// For a resource whose pending port a network service is no longer making.
pub(super) fn settle_port(draft: &mut Draft, stack: &Stack, resource: &mut Resource, pending: Physical) {
    let (is_ours, action) = (resource.progress == Progress::Working, resource.status.action);
    let refusal = match draft.get(Id::<Vif>::new(pending.id)).as_ref().map(Vif::failure) {
        Some(None) if is_ours => return resource.complete(draft, stack, action, pending),
        Some(None) => return resource.install(pending),
        Some(Some(evidence)) => {
            Hint::new(&evidence.clone().in_field(format!("resources.{}", resource.path)), None, draft.now)
                .into()
        }
        None => Refusal::conflict("Its port was deleted while it was being made."),
    };
    resource.discard(pending);
    if is_ours {
        resource.fail(draft, stack, action, refusal);
    }
}

pub(super) fn network(
    draft: &mut Draft,
    building: &ResourceBuild,
    wanted: &hot::Net,
    old: Option<Uuid>,
) -> Result<Uuid, Refusal> {
    let id = match old {
        Some(id) => Id::new(id),
        None => {
            let name = wanted.name.clone().unwrap_or_else(|| building.made_up_name(draft));
            Network::create(draft, &name, Some(building.stack.id))?
        }
    };
    let mut network = draft.get(id).ok_or_else(|| Refusal::not_found("Network", id))?;
    network.name_is_hidden = building.hides_name() || (network.name_is_hidden && wanted.name.is_none());
    network.name = wanted.name.clone().unwrap_or(network.name);
    check_label("network name", &network.name)?;
    Ok(draft.put_announced(network).id.uuid())
}

pub(super) fn subnet(
    draft: &mut Draft,
    building: &ResourceBuild,
    wanted: &hot::Subnet,
    old: Option<Uuid>,
) -> Result<Uuid, Refusal> {
    let settings = SubnetSettings {
        name: wanted.name.clone(),
        gateway: wanted.gateway_ip,
        pools: wanted.allocation_pools.iter().map(|pool| (pool.start, pool.end)).collect(),
        dns_nameservers: wanted.dns_nameservers.clone(),
        ..SubnetSettings::parse(&wanted.cidr, None)?
    };
    if let Some(subnet) = old.and_then(|id| draft.get(Id::<Subnet>::new(id))) {
        let id = subnet.id.uuid();
        return subnet.update(draft, settings).map(|()| id);
    }
    let network = draft.fleet.require::<Network>(&wanted.network)?.id;
    Ok(Subnet::create(draft, network, settings, Some(building.stack.id))?.uuid())
}

pub(super) fn key_pair(
    draft: &mut Draft,
    building: &ResourceBuild,
    wanted: &hot::KeyPair,
    old: Option<Uuid>,
) -> Result<Uuid, Refusal> {
    let id = match old {
        Some(id) => Id::new(id),
        None => KeyPair::create(draft, &wanted.name, &wanted.public_key, Some(building.stack.id))?,
    };
    let mut pair = draft.get(id).ok_or_else(|| Refusal::not_found("Key pair", id))?;
    (pair.public_key, pair.name_is_hidden) = (checked_key(&wanted.public_key)?, building.hides_name());
    Ok(draft.put_announced(pair).id.uuid())
}
