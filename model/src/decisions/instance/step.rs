//! How an instance advances: check the image, place, wait for the node, and try elsewhere.

use std::time::Duration;

use ironlease_types::hardware::{Driver, Interface};
use ironlease_types::{Cause, CheckedImage, Evidence, Fault, Guarded, Hint, Id, ImageFormat, State, Unknown};
use serde_json::{Map, Value};

use super::{interfaces, rivals};
use crate::cache::Fleet;
use crate::decisions::faults;
use crate::decisions::node::{names_agent_image, start_deploy, start_undeploy};
use crate::decisions::placement::{Search, place};
use crate::decisions::subject::{Awaited, Effect, Next, Outcome, Task};
use crate::records::{Attempt, Claim, Image, Instance, InstanceState, Needs, Node, Vif};
use crate::transaction::Draft;

/// How many machines must have failed alike before an instance that gives up blames its image.
const WITNESSES: usize = 2;
/// Nothing wakes an instance for another's node, so it looks this often.
const RIVAL_POLL_PERIOD: Duration = Duration::from_secs(1);

pub(crate) fn next(instance: &Instance, fleet: &Fleet) -> Next {
    let work = instance.node.and_then(|id| fleet.get(id)).and_then(|node| node.work.as_ref());
    match (instance.state, work, instance.check(fleet)) {
        (InstanceState::Active | InstanceState::Error, ..) => Next::Idle,
        (InstanceState::Deleting, Some(work), _) if work.goal.serves_tenant() && !work.abort => Next::Decide,
        (_, Some(_), _) => Next::Wait,
        (InstanceState::Building, ..) if !instance.has_deployed() && instance.waits_for_rival(fleet) => {
            Task::single(instance.id.uuid(), "await_address", Effect::Await(Awaited::Time(RIVAL_POLL_PERIOD)))
        }
        (InstanceState::Building, None, Some(Ok(check))) => {
            Task::single(instance.id.uuid(), "check_image", check)
        }
        (InstanceState::Building | InstanceState::Deleting, None, _) => Next::Decide,
    }
}

impl Instance {
    /// For one whose node is idle: only its deploy's outcome is left to be read.
    fn has_deployed(&self) -> bool {
        self.node.is_some() && self.is_deploying()
    }

    /// What has yet to be checked before a machine is touched.
    fn check(&self, fleet: &Fleet) -> Option<Result<Effect, Evidence>> {
        let payload = self.rebuild.as_deref().or(self.checked.is_none().then_some(&self.payload))?;
        Some(payload.image.source("image").map(|image| match &payload.disk {
            Some(disk) => Effect::CheckSavedDisk {
                object: fleet.object_name(disk.upload),
                sha256: disk.sha256.clone(),
                image: (!disk.compressed).then_some(image),
            },
            None => Effect::CheckImage(image),
        }))
    }
}

pub(crate) fn step(draft: &mut Draft, id: Id<Instance>, outcome: Option<Outcome>) {
    let Some(mut instance) = draft.get(id) else { return };
    let node = instance.node.and_then(|id| draft.get(id));
    if instance.state == InstanceState::Deleting {
        return tear_down(draft, instance, node);
    }
    let outcome = outcome.or_else(|| instance.check(draft.fleet)?.err().map(Outcome::Failed));
    match (outcome, node) {
        (Some(Outcome::Failed(evidence)), _) => fail(draft, &mut instance, &evidence),
        (Some(Outcome::Checked(_)), Some(node)) if node.require_rebuildable().is_err() => {
            let detail =
                format!("Node {} was held or protected before the rebuild could start.", node.label());
            fail(draft, &mut instance, &Evidence::new(Cause::Aborted, detail));
        }
        (Some(Outcome::Checked(image)), Some(node)) => {
            if let Err(evidence) = redeploy(draft, &mut instance, node, image) {
                fail(draft, &mut instance, &evidence);
            }
        }
        (Some(Outcome::Checked(image)), None) => {
            update_catalogue(draft, &instance, &image);
            instance.checked = Some(image);
            attempt(draft, &mut instance);
        }
        // It has waited for a rival.
        (Some(_), _) => return,
        (_, Some(node)) if instance.is_down() => restart(draft, &mut instance, node),
        (_, Some(node)) if node.state == State::Active => {
            let refused = node.failure.map(|failure| failure.hint).filter(|hint| hint.fault != Fault::Host);
            (instance.state, instance.hint) = (InstanceState::Active, refused);
        }
        (_, Some(node)) => leave_failed_node(draft, &mut instance, node),
        (_, None) => attempt(draft, &mut instance),
    }
    if !instance.is_busy() && instance.hint.is_some() {
        let fleet = draft.fleet;
        fleet.get(id).into_iter().for_each(|failed| rivals::bring_back(draft, failed));
    }
    draft.put(instance);
}

/// Nothing of the instance or its node changes unless the deploy is going to reach the machine.
fn redeploy(
    draft: &mut Draft,
    instance: &mut Instance,
    node: Node,
    image: CheckedImage,
) -> Result<(), Evidence> {
    let mut rebuilt =
        Instance { attempts: Vec::new(), hint: None, checked: Some(image.clone()), ..instance.clone() };
    rebuilt.payload = rebuilt.rebuild.take().map_or(rebuilt.payload, |payload| *payload);
    let deploying = with_deploy(draft, &rebuilt, node.clone())?;
    deploying.clone().rehearse_deploy(draft).map_err(|evidence| {
        let field = field_to_change(evidence.cause);
        evidence.in_field(field)
    })?;
    if rivals::make_way(draft, instance)? {
        update_catalogue(draft, &rebuilt, &image);
        interfaces::drop_former(draft, &mut rebuilt, &node);
        begin_attempt(draft, &mut rebuilt, deploying);
        *instance = rebuilt;
    }
    Ok(())
}

/// The end of the node's operation makes the instance active, or leaves it down.
fn restart(draft: &mut Draft, instance: &mut Instance, mut node: Node) {
    if !node.may_restart() {
        instance.state = InstanceState::Error;
        return;
    }
    match rivals::make_way(draft, instance) {
        Ok(true) => {
            node.restart_tenant(draft);
            draft.put(node);
        }
        Ok(false) => {}
        Err(evidence) => fail(draft, instance, &evidence),
    }
}

fn update_catalogue(draft: &mut Draft, instance: &Instance, checked: &CheckedImage) {
    let entry = instance
        .payload
        .catalogue_entry
        .filter(|_| instance.payload.disk.is_none())
        .and_then(|id| draft.fleet.get::<Image>(id));
    if let Some(entry) = entry
        .filter(|entry| entry.location == instance.payload.image && entry.checked.as_ref() != Some(checked))
    {
        let mut entry = entry.clone();
        entry.checked = Some(checked.clone());
        draft.put(entry);
    }
}

/// Node, instance and slot commit together. A lost race undoes all three, and so costs no attempt.
fn attempt(draft: &mut Draft, instance: &mut Instance) {
    if !instance.attempts.is_empty() && interfaces::renew_address(draft, instance) {
        return;
    }
    match try_attempt(draft, instance) {
        Ok(()) => {}
        Err(evidence) if instance.attempts.is_empty() => fail(draft, instance, &evidence),
        Err(evidence) => {
            give_up(draft, instance, &format!("No other node could be tried. {}", evidence.detail))
        }
    }
}

fn try_attempt(draft: &mut Draft, instance: &mut Instance) -> Result<(), Evidence> {
    let tried: Vec<_> = instance.attempts.iter().map(|attempt| attempt.node).collect();
    let pinned = instance.node_by_mac(draft.fleet).filter(|_| instance.needs.candidate_nodes.is_empty());
    let pinned = pinned.map(|node| Needs { candidate_nodes: vec![node], ..instance.needs.clone() });
    let needs = pinned.as_ref().unwrap_or(&instance.needs);
    let (id, slot) = place(draft, &Search { needs, tried: &tried, needs_known_power: false })?;
    let Some(node) = draft.get(id) else { return Ok(()) };
    let node = with_deploy(draft, instance, node)?;
    if rivals::make_way(draft, instance)? {
        begin_attempt(draft, instance, node);
        instance.slot = slot;
    }
    Ok(())
}

/// The node as it is once the instance's deploy has been started on it. Nothing is written.
fn with_deploy(draft: &mut Draft, instance: &Instance, mut node: Node) -> Result<Node, Evidence> {
    instance.check_macs(draft.fleet, &node)?;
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

fn begin_attempt(draft: &mut Draft, instance: &mut Instance, node: Node) {
    let id = node.id;
    interfaces::share(draft, instance, &node);
    instance.node = Some(id);
    instance.attempts.push(Attempt {
        node: id,
        node_name: node.settings.name.clone(),
        started_at: draft.now,
        hint: None,
        trial: None,
        unknown: Unknown::new(),
    });
    draft.put(node);
}

fn instance_info(draft: &Draft, instance: &Instance, node: &Node) -> Map<String, Value> {
    let is_iso = instance.checked.as_ref().is_some_and(|image| image.format == ImageFormat::Iso);
    let is_ramdisk = match node.settings.interfaces.get(&Interface::Deploy) {
        _ if node.settings.driver == Driver::FakeHardware => false,
        Some(chosen) => chosen == "ramdisk",
        None => is_iso || !names_agent_image(draft, node),
    };
    let (url_key, checksum_key) =
        if is_ramdisk { ("boot_iso", "boot_iso_checksum") } else { ("image_source", "image_checksum") };
    let image = &instance.payload.image;
    [
        (url_key, Some(image.url.expose().into())),
        (checksum_key, image.checksum.as_ref().map(|checksum| checksum.expose().into())),
        ("configdrive", instance.config_drive(draft.fleet, node)),
        ("boot_check", instance.boot_check.clone().map(Value::from)),
    ]
    .into_iter()
    .filter_map(|(key, value)| Some((key.to_owned(), value?)))
    .collect()
}

/// The node's own actor returns it to the pool once nothing holds it.
fn abandon(draft: &mut Draft, instance: &mut Instance, mut node: Node) {
    node.forget_tenant();
    node.abandoned = true;
    draft.put(node);
    (instance.node, instance.slot) = (None, None);
}

/// Another attempt, if there is one, is the next commit.
fn leave_failed_node(draft: &mut Draft, instance: &mut Instance, node: Node) {
    let failure = node.failure.clone();
    abandon(draft, instance, node);
    let Some((failure, last)) = failure.zip(instance.attempts.last_mut()) else { return };
    let mut hint = failure.hint;
    hint.field = hint.field.map(|_| field_to_change(hint.code).to_owned());
    (last.hint, last.trial) = (Some(hint.clone()), failure.trial);
    if failure.cause.verdict().fault != Fault::Host {
        (instance.state, instance.hint) = (InstanceState::Error, Some(hint));
    } else if instance.attempts.len() >= instance.max_attempts {
        give_up(draft, instance, &format!("That was attempt {0} of {0}.", instance.max_attempts));
    }
}

/// Ends an instance whose every attempt failed on its host.
fn give_up(draft: &mut Draft, instance: &mut Instance, why: &str) {
    let all_in_doubt = instance.attempts.iter().map(|attempt| attempt.trial).collect::<Option<Vec<_>>>();
    let trial = all_in_doubt.and_then(|trials| trials.last().copied());
    if let Some(against_image) = trial.and_then(|trial| faults::blame_request(draft, trial, WITNESSES)) {
        return fail(draft, instance, &against_image);
    }
    instance.state = InstanceState::Error;
    instance.hint = instance.attempts.last().and_then(|attempt| attempt.hint.clone());
    if let Some(hint) = &mut instance.hint {
        hint.message = format!("{} {why}", hint.message);
        let tried = instance.attempts.iter().map(|attempt| attempt.node);
        hint.exclude_nodes =
            instance.needs.exclude_nodes.iter().copied().chain(tried).map(Id::uuid).collect();
    }
}

fn field_to_change(cause: Cause) -> &'static str {
    match cause {
        Cause::ChecksumInvalid | Cause::ChecksumMismatch => "checksum",
        Cause::UserDataUnsupported => "user_data",
        _ => "image",
    }
}

/// For a failure that no node has published.
fn fail(draft: &mut Draft, instance: &mut Instance, evidence: &Evidence) {
    let field = evidence.field.as_deref().unwrap_or(field_to_change(evidence.cause));
    let payload = instance.rebuild.as_deref().unwrap_or(&instance.payload);
    let mut hint = Hint::new(&payload.conceal(evidence.clone().in_field(field)), None, draft.now);
    hint.instance = Some(instance.id.uuid());
    draft.publish(&hint);
    // One that still has its node was to be rebuilt, and goes on as it was.
    let fleet = draft.fleet;
    if let Some(node) = instance.node.and_then(|id| fleet.get(id)).filter(|_| instance.rebuild.is_some()) {
        interfaces::revert(draft, instance, node);
    }
    let runs = instance.node.is_some() && !instance.is_down();
    let state = if runs { InstanceState::Active } else { InstanceState::Error };
    (instance.state, instance.hint, instance.rebuild) = (state, Some(hint), None);
}

fn tear_down(draft: &mut Draft, mut instance: Instance, node: Option<Node>) {
    let Some(mut node) = node else { return interfaces::remove(draft, &instance) };
    if let Some(work) = &mut node.work {
        work.abort = true;
    } else if node.state == State::Error
        || (node.state == State::DeployFailed && node.automatic_hold().is_some())
    {
        // A broken machine does not keep its tenant's record alive: its repair empties it.
        if node.is_known_off() {
            Vif::free_lingering(draft, node.id, &[]);
        } else {
            instance.leave_addresses_on(draft, &node);
        }
        abandon(draft, &mut instance, node);
        return interfaces::remove(draft, &instance);
    } else {
        node.failure = None;
        start_undeploy(draft, &mut node);
    }
    draft.put(node);
}

/// For the commit in which the instance's node returns to the pool, whoever asked for that.
pub(crate) fn lose_node(draft: &mut Draft, id: Id<Instance>, node: &Node) {
    let Some(mut instance) = draft.get(id) else { return };
    (instance.node, instance.slot) = (None, None);
    if instance.state != InstanceState::Deleting {
        let detail = format!(
            "The instance's node {} was undeployed through Ironic's API, or taken from it at a cutover.",
            node.label()
        );
        fail(draft, &mut instance, &Evidence::new(Cause::Aborted, detail));
    }
    draft.put(instance);
}
