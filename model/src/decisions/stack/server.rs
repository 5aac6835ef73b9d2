//! `OS::Nova::Server`: an instance, with its retries and hints.

use std::collections::BTreeSet;

use ironlease_hot::{Change, GroupPolicy, Properties, Server, ServerGroup};
use ironlease_types::names::{MAX_NAME_CHARS, check_length, check_name};
use ironlease_types::{Cause, Hint, Id, Refusal};
use uuid::Uuid;

use super::build::ResourceBuild;
use crate::cache::Fleet;
use crate::decisions::instance::{self, Attachment, DEFAULT_ATTEMPTS, InstanceRequest, PayloadRequest};
use crate::decisions::network::{AddressRequest, VifRequest};
use crate::decisions::placement::{Search, place};
use crate::records::{
    Instance, InstanceState, Needs, Network, Physical, Progress, Record, Resource, Saved, Slot, Spread,
    Stack, Tag, Vif,
};
use crate::transaction::Draft;

/// Returns the instance, and whether it has yet to become active. `old` is one that can be kept.
pub(super) fn build(
    draft: &mut Draft,
    building: &ResourceBuild,
    wanted: &Server,
    hidden: &BTreeSet<String>,
    old: Option<(&Physical, Change)>,
) -> Result<(Uuid, bool), Refusal> {
    let fleet = draft.fleet;
    check_length("The server's name", wanted.name.as_deref(), MAX_NAME_CHARS)?;
    let saved_image =
        if let Some(Saved::Image(image)) = building.saved { Some(image.to_string()) } else { None };
    let payload = PayloadRequest {
        image: saved_image.as_deref().unwrap_or(&wanted.image),
        checksum: None,
        user_data: Some(&wanted.user_data),
        key_name: wanted.key_name.as_deref(),
        admin_pass: wanted.admin_pass.as_deref(),
        metadata: wanted.metadata.clone(),
        needs_config_drive: wanted.config_drive,
        image_is_hidden: hidden.contains("image"),
    };
    let attachments = attachments(draft, wanted);
    let is_outgoing = |holder: Id<Instance>| building.is_outgoing(fleet, holder.uuid());

    if let Some((mut instance, change)) =
        old.and_then(|(old, change)| Some((draft.get(Id::<Instance>::new(old.id))?, change)))
    {
        let rebuilds = change == Change::Rebuild || saved_image.is_some();
        instance.hostname.clone_from(&wanted.name);
        if rebuilds {
            instance::rebuild(draft, &mut instance, &payload, &attachments, &is_outgoing)?;
        } else {
            instance::take_ports(draft, &instance);
            if instance.is_down() {
                instance::restart(draft, &mut instance)?;
                stop_unfinished_rivals(draft, &instance, &is_outgoing)?;
            }
        }
        let is_building = instance.is_busy();
        if is_building {
            building.resource.pass_gates(draft, rebuilds && building.is_update())?;
        }
        return Ok((draft.put_announced(instance).id.uuid(), is_building));
    }

    let needs = Needs {
        resource_class: Some(wanted.flavor.clone()),
        resource_class_is_hidden: hidden.contains("flavor"),
        owner: draft.project().map(Into::into),
        spread: wanted.group().map(|group| spread(fleet, building.stack, group)).transpose()?.flatten(),
        zone: zone(fleet, wanted),
        zone_is_hidden: hidden.contains("availability_zone"),
        ..Needs::default()
    };
    building.resource.pass_gates(draft, false)?;
    if building.resource.current.as_ref().is_some_and(|current| current.is_sound(fleet)) {
        require_spare(draft, &needs, building.resource.slot_to_pass_on(fleet, &needs))?;
    }
    // Instances' names are unique and servers' are not, so the template's is used only if it is free.
    // They are also in events.
    let is_free = |name: &&String| {
        !hidden.contains("name")
            && check_name("", name).is_ok()
            && fleet.table::<Instance>().find(name).is_none()
    };
    let name = wanted.name.iter().find(is_free).cloned().unwrap_or_else(|| building.made_up_name(draft));
    let request = InstanceRequest {
        name: &name,
        payload,
        needs,
        attachments: &attachments,
        max_attempts: DEFAULT_ATTEMPTS,
        boot_check: None,
    };
    let mut instance = Instance::new(draft, request, Some(building.stack.id), &is_outgoing)?;
    instance.hostname.clone_from(&wanted.name);
    Ok((draft.create(instance)?.id.uuid(), true))
}

/// `None` in a fleet that has no zones, and for Nova's default name unless a zone has it.
fn zone(fleet: &Fleet, wanted: &Server) -> Option<String> {
    let name = wanted.availability_zone.as_ref().map(|_| wanted.zone())?;
    let (mut zones, own) = (fleet.pool.domains_by(Needs::ZONE), fleet.pool.domain(&name));
    zones.any(|zone| name != Server::DEFAULT_ZONE || Some(zone) == own).then_some(name)
}

/// Over the first failure domain that any node has. Without one it is enough that each server has its own machine.
fn spread(fleet: &Fleet, stack: &Stack, group: &str) -> Result<Option<Spread>, Refusal> {
    let named = group.parse().ok().and_then(|id: Uuid| {
        stack
            .resources(fleet)
            .filter_map(|resource| resource.current.as_ref())
            .find(|it| it.id == id)?
            .properties()
    });
    let Some(Properties::ServerGroup(ServerGroup { policies, .. })) = named else {
        return Err(Refusal::invalid(
            "scheduler_hints.group names no OS::Nova::ServerGroup of this stack. Add one, and use get_resource.",
        ));
    };
    let over = fleet.pool.failure_domains.iter().find(|key| fleet.pool.domains_by(key).next().is_some());
    let strict = policies.contains(&GroupPolicy::AntiAffinity);
    Ok(over.map(|over| Spread { group: format!("server-group-{group}"), over: over.clone(), strict }))
}

/// A server that comes back does not wait for the replacement that it made way for to boot.
fn stop_unfinished_rivals(
    draft: &mut Draft,
    instance: &Instance,
    is_outgoing: &dyn Fn(Id<Instance>) -> bool,
) -> Result<(), Refusal> {
    let fleet = draft.fleet;
    let nodes =
        instance.rivals(fleet).into_iter().filter_map(|id| fleet.get(id)).filter(|node| !node.is_occupied());
    let mut rivals = nodes.filter_map(|node| node.instance(fleet)).filter(|rival| is_outgoing(rival.id));
    rivals.try_for_each(|rival| instance::delete(draft, &rival.id.to_string()).map(drop))
}

impl Resource {
    /// That of its present server, if a replacement with these needs is in the same server group.
    fn slot_to_pass_on<'a>(&self, fleet: &'a Fleet, needs: &Needs) -> Option<&'a Slot> {
        let (old, new) = (self.current.as_ref()?.instance(fleet)?, needs.spread.as_ref()?);
        old.slot.as_ref().filter(|_| {
            old.needs.spread.as_ref().is_some_and(|it| (&it.group, &it.over) == (&new.group, &new.over))
        })
    }
}

/// The slot of the server that a stack's new instance is to replace.
pub(crate) fn superseded_slot<'a>(fleet: &'a Fleet, new: &Instance) -> Option<&'a Slot> {
    let is_for_it = |resource: &&Resource| resource.pending.as_ref().is_some_and(|it| it.id == new.id.uuid());
    fleet.listed(&Tag::Follows(new.id.uuid())).find(is_for_it)?.slot_to_pass_on(fleet, &new.needs)
}

/// Whether a run is waiting for `new`, and is then going to delete `old`.
pub(crate) fn supersedes(draft: &mut Draft, new: &Instance, old: &Instance) -> bool {
    let (fleet, id) = (draft.fleet, new.id.uuid());
    let mut followers = fleet.listed::<Resource>(&Tag::Follows(id));
    let awaits_it = |resource: &&Resource| resource.pending.as_ref().is_some_and(|pending| pending.id == id);
    let Some(resource) = followers.find(awaits_it) else { return false };
    draft.depend_on(resource.id());
    let Some(stack) = fleet.get(resource.stack).filter(|stack| stack.is_running()) else { return false };
    ResourceBuild { stack, resource, saved: None }.is_outgoing(fleet, old.id.uuid())
}

/// For what an update keeps as it is. A running server must not be left with less than its stack says.
pub(super) fn require_no_news(
    fleet: &Fleet,
    building: &ResourceBuild,
    old: &Physical,
    wanted: &Properties,
) -> Result<(), Refusal> {
    let (Some(instance), stack) = (old.instance(fleet), building.stack.id) else { return Ok(()) };
    old.properties().map_or(Ok(()), |old| wanted.check_update(&old))?;
    let is_ours = |vif: &Vif| {
        let mut subnets = vif.addresses.iter().filter_map(|fixed| fleet.get(fixed.subnet));
        // What a network service has changed is no change of the template's.
        (vif.stack == Some(stack) && vif.in_fabric.is_none())
            || subnets.any(|subnet| subnet.stack == Some(stack))
    };
    let what = if instance.vifs(fleet).any(is_ours) && instance.has_outdated_networks(fleet) {
        "Its port's address, or its subnet's gateway or name servers, have"
    } else if instance.payload.has_outdated_key(fleet, stack) {
        "Its key pair's public_key has"
    } else {
        return Ok(());
    };
    Err(Refusal::conflict(format!(
        "{what} changed, and a running server cannot be told, as its config drive is written only by a deploy. Put \
         the old value back, or have the server rebuilt, which erases its disk: change its image, or its user_data \
         with user_data_update_policy: REBUILD."
    )))
}

fn attachments(draft: &Draft, wanted: &Server) -> Vec<Attachment> {
    let on = |network, addresses| Attachment::New(VifRequest { network, addresses, mac_address: None });
    if wanted.networks.is_empty() {
        let default = draft.fleet.table::<Network>().find(&draft.policy.default_network);
        return default.map(|network| on(Some(network.id.to_string()), Vec::new())).into_iter().collect();
    }
    let attachment = |entry: &ironlease_hot::ServerNetwork| match (&entry.port, &entry.subnet, entry.fixed_ip)
    {
        (Some(port), ..) => Attachment::Port(port.clone()),
        (None, None, None) => on(entry.network.clone(), Vec::new()),
        (None, subnet, address) => {
            on(entry.network.clone(), vec![AddressRequest { subnet: subnet.clone(), address }])
        }
    };
    wanted.networks.iter().map(attachment).collect()
}

fn require_spare(draft: &mut Draft, needs: &Needs, vacates: Option<&Slot>) -> Result<(), Refusal> {
    let Err(mut evidence) = place(draft, &Search { vacates, ..Search::new(needs) }) else {
        return Ok(());
    };
    if evidence.cause == Cause::NoFreeNode {
        evidence.detail = format!(
            "Replacing this server needs a spare node, so the old one was left as it is. {}",
            evidence.detail
        );
    }
    Err(Hint::new(&evidence.in_field("flavor"), None, draft.now).into())
}

/// For a resource whose pending instance is no longer building.
pub(super) fn settle(draft: &mut Draft, stack: &Stack, resource: &mut Resource, pending: Physical) {
    let instance = draft.get(Id::<Instance>::new(pending.id));
    // One that an earlier run left behind decides nothing: the resource has its own turn next.
    let is_ours = resource.progress == Progress::Working;
    let action = resource.status.action;
    match instance {
        Some(instance) if instance.state == InstanceState::Active && instance.hint.is_none() => {
            instance::take_ports(draft, &instance);
            if is_ours { resource.complete(draft, stack, action, pending) } else { resource.install(pending) }
        }
        instance => {
            // A rebuild that failed leaves the server that the resource already has.
            if resource.current.as_ref().is_none_or(|current| current.id != pending.id) {
                resource.discard(pending);
            }
            if is_ours {
                let deleted = || Refusal::conflict("Its instance was deleted while it was being built.");
                let refusal = instance.and_then(|instance| instance.hint).map_or_else(deleted, Into::into);
                resource.fail(draft, stack, action, refusal);
            }
        }
    }
}
