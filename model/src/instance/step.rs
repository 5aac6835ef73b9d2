//! How an instance advances: check the image, place, wait for the node, and try elsewhere.

use serde_json::{Map, Value};

use super::{Attempt, Instance, InstanceState, interfaces};
use crate::faults::{self, Hint};
use crate::hardware::Driver;
use crate::image::Image;
use crate::image_check::{CheckedImage, ImageFormat};
use crate::node::{Claim, Interface, Node, State, names_agent_image, start_deploy, start_undeploy};
use crate::placement::{Search, place};
use crate::secret::Guarded;
use crate::subject::{Effect, Next, Outcome, Task};
use crate::verdict::{Cause, Evidence, Fault};
use crate::{Draft, Fleet, Id, Unknown};

/// How many machines must have failed alike before an instance that gives up blames its image.
const WITNESSES: usize = 2;

pub(crate) fn next(instance: &Instance, fleet: &Fleet) -> Next {
    let work = instance.node.and_then(|id| fleet.get(id)).and_then(|node| node.work.as_ref());
    match (instance.state, work, instance.check(fleet)) {
        (InstanceState::Active | InstanceState::Error, ..) => Next::Idle,
        (InstanceState::Deleting, Some(work), _) if work.goal.serves_tenant() && !work.abort => Next::Decide,
        (_, Some(_), _) => Next::Wait,
        (InstanceState::Building, None, Some(Ok(check))) => {
            Task::single(instance.id.uuid(), "check_image", check)
        }
        (InstanceState::Building | InstanceState::Deleting, None, _) => Next::Decide,
    }
}

impl Instance {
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
        (Some(Outcome::Checked(image)), node) => {
            if let Some(payload) = instance.rebuild.take() {
                (instance.payload, instance.attempts) = (*payload, Vec::new());
            }
            update_catalogue(draft, &instance, &image);
            instance.checked = Some(image);
            match node {
                Some(node) => deploy_on(draft, &mut instance, node),
                None => attempt(draft, &mut instance),
            }
        }
        (_, Some(node)) if node.state == State::Active => {
            let refused = node.failure.map(|failure| failure.hint).filter(|hint| hint.fault != Fault::Host);
            (instance.state, instance.hint) = (InstanceState::Active, refused);
        }
        (_, Some(node)) => leave_failed_node(draft, &mut instance, node),
        (_, None) => attempt(draft, &mut instance),
    }
    draft.put(instance);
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
    let tried: Vec<_> = instance.attempts.iter().map(|attempt| attempt.node).collect();
    let (id, slot) =
        match place(draft, &Search { needs: &instance.needs, tried: &tried, needs_known_power: false }) {
            Ok(placed) => placed,
            Err(evidence) if tried.is_empty() => return fail(draft, instance, &evidence),
            Err(evidence) => {
                return give_up(
                    draft,
                    instance,
                    &format!("No other node could be tried. {}", evidence.detail),
                );
            }
        };
    let Some(node) = draft.get(id) else { return };
    deploy_on(draft, instance, node);
    instance.slot = slot.filter(|_| instance.node.is_some());
}

fn deploy_on(draft: &mut Draft, instance: &mut Instance, mut node: Node) {
    let id = node.id;
    match Guarded::new("instance_info", instance_info(draft, instance, &node)) {
        Ok(info) => node.settings.instance_info = info,
        Err(refusal) => {
            let evidence = Evidence::new(Cause::InstanceInfoInvalid, refusal.message).in_field("user_data");
            return fail(draft, instance, &evidence);
        }
    }
    node.set_claim(Some(Claim::Instance(instance.id)));
    node.settings.instance_name = Some(instance.name.clone());
    start_deploy(draft, &mut node, instance.checked.clone(), instance.payload.disk.clone(), &[]);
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
        hint.exclude_nodes = instance.needs.exclude_nodes.iter().copied().chain(tried).collect();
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
    let mut hint = Hint::new(&evidence.clone().in_field(field), None, draft.now);
    hint.instance = Some(instance.id);
    draft.publish(&hint);
    // One that still has its node was to be rebuilt, and goes on running as it was.
    let state = if instance.node.is_some() { InstanceState::Active } else { InstanceState::Error };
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
        let detail = format!("The instance's node {} was undeployed through Ironic's API.", node.label());
        fail(draft, &mut instance, &Evidence::new(Cause::Aborted, detail));
    }
    draft.put(instance);
}
