//! `OS::Nova::Server`: an instance, with its retries and hints.

use ironlease_hot::{Change, Server};
use uuid::Uuid;

use super::build::Job;
use super::resource::Progress;
use super::snapshot::Saved;
use super::{Physical, Resource, Stack};
use crate::faults::Hint;
use crate::instance::{
    self, Attachment, DEFAULT_ATTEMPTS, Instance, InstanceRequest, InstanceState, PayloadRequest,
};
use crate::names::{MAX_NAME_CHARS, check_length, check_name};
use crate::network::{AddressRequest, Network, VifRequest};
use crate::placement::{Needs, Search, place};
use crate::verdict::Cause;
use crate::{Draft, Id, Refusal};

/// Returns the instance, and whether it has yet to become active. `old` is one that can be kept.
pub(super) fn build(
    draft: &mut Draft,
    job: &Job,
    wanted: &Server,
    old: Option<(&Physical, Change)>,
) -> Result<(Uuid, bool), Refusal> {
    let fleet = draft.fleet;
    check_length("The server's name", wanted.name.as_deref(), MAX_NAME_CHARS)?;
    let saved_image = if let Some(Saved::Image(image)) = job.saved { Some(image.to_string()) } else { None };
    let payload = PayloadRequest {
        image: saved_image.as_deref().unwrap_or(&wanted.image),
        checksum: None,
        user_data: Some(&wanted.user_data),
        key_name: wanted.key_name.as_deref(),
        admin_pass: wanted.admin_pass.as_deref(),
        metadata: wanted.metadata.clone(),
    };
    let attachments = attachments(draft, wanted);
    let is_outgoing = |holder: Id<Instance>| job.is_outgoing(fleet, holder.uuid());

    if let Some((mut instance, change)) =
        old.and_then(|(old, change)| Some((draft.get(Id::<Instance>::new(old.id))?, change)))
    {
        let rebuilds = change == Change::Rebuild || saved_image.is_some();
        instance.hostname.clone_from(&wanted.name);
        if rebuilds {
            instance::rebuild(draft, &mut instance, &payload, &attachments, &is_outgoing)?;
        } else {
            instance::take_ports(draft, &instance);
        }
        return Ok((draft.put_announced(instance).id.uuid(), rebuilds));
    }

    let needs = Needs {
        resource_class: Some(wanted.flavor.clone()),
        owner: draft.project().map(Into::into),
        ..Needs::default()
    };
    if job.resource.current.as_ref().is_some_and(|current| current.is_sound(fleet)) {
        require_spare(draft, &needs)?;
    }
    // Instances' names are unique and servers' are not, so the template's is used only if it is free.
    let is_free =
        |name: &&String| check_name("", name).is_ok() && fleet.table::<Instance>().find(name).is_none();
    let name = wanted.name.iter().find(is_free).cloned().unwrap_or_else(|| job.made_up_name(draft));
    let request = InstanceRequest {
        name: &name,
        payload,
        needs,
        attachments: &attachments,
        max_attempts: DEFAULT_ATTEMPTS,
        boot_check: None,
    };
    let mut instance = Instance::new(draft, request, &is_outgoing)?;
    (instance.hostname, instance.stack) = (wanted.name.clone(), Some(job.stack.id));
    Ok((draft.create(instance)?.id.uuid(), true))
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

fn require_spare(draft: &mut Draft, needs: &Needs) -> Result<(), Refusal> {
    let Err(mut evidence) = place(draft, &Search { needs, tried: &[], needs_known_power: false }) else {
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
                resource.fail(
                    draft,
                    stack,
                    action,
                    instance.and_then(|instance| instance.hint).map_or_else(deleted, Into::into),
                );
            }
        }
    }
}
