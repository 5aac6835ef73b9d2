//! An instance's attempts: the choice of a node, the start of its deploy, and what follows a failure there.

use ironlease_types::{Cause, Evidence, Fault, Guarded, Id, ImageFormat};

use super::leaving::abandon;
use super::payload::instance_info;
use super::step::{fail, field_to_change};
use super::{interfaces, rivals};
use crate::decisions::node::start_deploy;
use crate::decisions::placement::{Placed, Search, place, place_cabled};
use crate::decisions::{faults, stack};
use crate::records::{Attempt, Claim, Instance, InstanceState, Needs, Node};
use crate::transaction::Draft;

/// Node, instance and slot commit together. A lost race undoes all three, and so costs no attempt.
pub(super) fn attempt(draft: &mut Draft, instance: &mut Instance) {
    // A stack's first attempt may have the address of the server that it supersedes.
    let is_superseding = instance.attempts.is_empty() && instance.stack.is_some();
    if !is_superseding && interfaces::renew_address(draft, instance) {
        return;
    }
    match try_attempt(draft, instance) {
        Ok(()) => {}
        Err(evidence) if instance.attempts.is_empty() => fail(draft, instance, &evidence),
        Err(evidence) => {
            stop_trying(draft, instance, &format!("No other node could be tried. {}", evidence.detail))
        }
    }
}

/// The slot that it has, or that of the server which it replaces, counts as free.
pub(super) fn choose_node(draft: &mut Draft, instance: &Instance, left: Option<Id<Node>>) -> Placed {
    let tried: Vec<_> = instance.attempts.iter().map(|attempt| attempt.node).chain(left).collect();
    let pinned = instance.node_by_mac(draft.fleet).filter(|_| instance.needs.candidate_nodes.is_empty());
    let pinned = pinned.map(|node| Needs { candidate_nodes: vec![node], ..instance.needs.clone() });
    let needs = pinned.as_ref().unwrap_or(&instance.needs);
    let image = instance.image_needs();
    let fleet = draft.fleet;
    let vacates = instance.slot.as_ref().or_else(|| stack::superseded_slot(fleet, instance));
    let search = Search {
        image,
        tried: &tried,
        vacates,
        has_lasting_peers: instance.stack.is_some(),
        ..Search::new(needs)
    };
    if draft.policy.provisioning.has_fabric && !instance.interfaces.is_empty() {
        place_cabled(draft, &search, &|node| instance.places_on(fleet, node).is_some())
    } else {
        place(draft, &search)
    }
}

fn try_attempt(draft: &mut Draft, instance: &mut Instance) -> Result<(), Evidence> {
    let (id, slot) = choose_node(draft, instance, None)?;
    let Some(node) = draft.get(id) else { return Ok(()) };
    let node = with_deploy(draft, instance, node)?;
    if rivals::make_way(draft, instance)? {
        begin_attempt(draft, instance, node);
        instance.slot = slot;
    }
    Ok(())
}

/// The node as it is once the instance's deploy has been started on it. Nothing is written.
pub(super) fn with_deploy(draft: &mut Draft, instance: &Instance, mut node: Node) -> Result<Node, Evidence> {
    instance.check_carriers(draft.fleet, &node)?;
    node.settings.instance_info = Guarded::new("instance_info", instance_info(draft, instance, &node))
        .map_err(|refusal| {
            Evidence::new(Cause::InstanceInfoInvalid, refusal.message).in_field("user_data")
        })?;
    node.set_claim(Some(Claim::Instance(instance.id)));
    node.settings.instance_name = Some(instance.name.clone());
    node.settings.copy_choosers(&instance.payload.image);
    // The conductor that will serve an ISO checks it itself, and so has it when the BMC asks.
    let checked = instance
        .checked
        .clone()
        .filter(|image| image.format != ImageFormat::Iso || !node.boots_verified_iso());
    start_deploy(draft, &mut node, checked, instance.payload.disk.clone(), &[]);
    Ok(node)
}

pub(super) fn begin_attempt(draft: &mut Draft, instance: &mut Instance, node: Node) {
    let id = node.id;
    interfaces::share(draft, instance, &node);
    instance.node = Some(id);
    let node_name = node.settings.name.clone();
    instance.attempts.push(Attempt { node: id, node_name, started_at: draft.now, ..Attempt::default() });
    draft.put(node);
}

/// Another attempt, if there is one, is the next commit.
pub(super) fn leave_failed_node(draft: &mut Draft, instance: &mut Instance, node: Node) {
    let failure = node.failure.clone();
    abandon(draft, instance, node);
    let Some((failure, last)) = failure.zip(instance.attempts.last_mut()) else { return };
    let mut hint = failure.hint;
    hint.field = hint.field.map(|_| field_to_change(hint.code).to_owned());
    (last.hint, last.trial) = (Some(hint.clone()), failure.trial);
    if failure.cause.verdict().fault != Fault::Host {
        (instance.state, instance.hint) = (InstanceState::Error, Some(hint));
        name_attempts(instance);
    } else if instance.attempts.len() >= instance.max_attempts {
        stop_trying(draft, instance, &format!("That was attempt {0} of {0}.", instance.max_attempts));
    }
}

/// Ends an instance whose every attempt failed on its host.
fn stop_trying(draft: &mut Draft, instance: &mut Instance, why: &str) {
    let all_in_doubt = instance.attempts.iter().map(|attempt| attempt.trial).collect::<Option<Vec<_>>>();
    let trial = all_in_doubt.and_then(|trials| trials.last().copied());
    if let Some(against_image) =
        trial.and_then(|trial| faults::blame_request(draft, trial, faults::FEW_WITNESSES))
    {
        fail(draft, instance, &against_image);
        return name_attempts(instance);
    }
    instance.state = InstanceState::Error;
    instance.hint = instance.attempts.last().and_then(|attempt| attempt.hint.clone());
    if let Some(hint) = &mut instance.hint {
        hint.message = format!("{} {why}", hint.message);
        let tried = instance.attempts.iter().map(|attempt| attempt.node);
        hint.exclude_nodes =
            instance.needs.exclude_nodes.iter().copied().chain(tried).map(Id::uuid).collect();
    }
    name_attempts(instance);
}

/// Adds each host that was tried, with its own hint, to that of an instance which has given up. A stack passes it on.
fn name_attempts(Instance { hint, attempts, .. }: &mut Instance) {
    let Some(last) = hint else { return };
    for (number, attempt) in (1..).zip(&*attempts) {
        let (host, Some(hint)) =
            (attempt.node_name.clone().unwrap_or(attempt.node.to_string()), &attempt.hint)
        else {
            continue;
        };
        let said = if last.message.starts_with(&hint.message) { "as above." } else { &hint.message };
        last.message =
            format!("{} Attempt {number}, on {host}: [{}/{}] {said}", last.message, hint.fault, hint.code);
    }
}
