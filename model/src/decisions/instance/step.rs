//! How an instance advances: check the image, place, wait for the node, and try elsewhere.

use ironlease_types::fabric::RecordedPort;
use ironlease_types::{
    Cause, CheckedImage, Evidence, Fault, Guarded, Hint, Id, ImageFormat, ImageNeeds, ImageSource, State,
    Timestamp,
};

use super::leaving::{abandon, lose_track, tear_down};
use super::payload::instance_info;
use super::{interfaces, rivals};
use crate::cache::Fleet;
use crate::decisions::node::start_deploy;
use crate::decisions::placement::{Placed, Search, place, place_cabled};
use crate::decisions::reconcile::{Ended, Next, Reconciled};
use crate::decisions::{faults, stack};
use crate::records::{Attempt, Claim, GroupStep, Image, Instance, InstanceState, Needs, Node, Subject, Vif};
use crate::transaction::Draft;

/// What an instance's actor checks before a machine is touched.
#[derive(Clone, Debug, PartialEq)]
pub enum ImageCheck {
    Image(ImageSource),
    /// A saved disk is read through, and then the image that it boots under, if any.
    SavedDisk {
        object: String,
        sha256: String,
        image: Option<ImageSource>,
    },
}

impl Reconciled for Instance {
    /// With the ports that a rebuild needs to be as they were.
    type Effect = (ImageCheck, Vec<RecordedPort>);
    type Outcome = CheckedImage;
    const SUBJECT: fn(Id<Self>) -> Subject = Subject::Instance;

    fn next(&self, fleet: &Fleet, now: Timestamp) -> Next<Self::Effect> {
        let node = self.node.and_then(|id| fleet.get(id)).filter(|node| self.holds(node));
        match (self.state, node.and_then(|node| node.work.as_ref()), self.check(fleet)) {
            (InstanceState::Active | InstanceState::Error, ..) => Next::Idle,
            (InstanceState::Deleting, Some(work), _) if work.goal.serves_tenant() && !work.is_aborted() => {
                Next::Decide
            }
            (InstanceState::Building, ..) if self.is_reserving => {
                let group = self.group.and_then(|id| fleet.get(id));
                if group.is_some_and(|group| group.is_busy() && !group.is_at(GroupStep::Deploy)) {
                    Next::Idle
                } else if self.vifs(fleet).any(Vif::awaits_port) || self.waits_for_rival(fleet) {
                    Next::look_again_soon(now)
                } else {
                    Next::Decide
                }
            }
            (_, Some(_), _) => Next::Wait,
            (InstanceState::Building, ..) if self.vifs(fleet).any(Vif::awaits_port) => Next::Wait,
            (InstanceState::Deleting, ..) if node.is_none() && self.leaving_vifs(fleet).next().is_some() => {
                Next::look_again_soon(now)
            }
            (InstanceState::Building, ..) if !self.has_deployed() && self.waits_for_rival(fleet) => {
                Next::look_again_soon(now)
            }
            (InstanceState::Building, None, Some(Ok(check))) => {
                let ports = self.vifs(fleet).filter(|_| self.awaits_rebuild()).filter_map(Vif::recorded_port);
                Next::perform(self.id.uuid(), 1, "check_image", (check, ports.collect()))
            }
            (InstanceState::Building | InstanceState::Deleting, None, _) => Next::Decide,
        }
    }

    fn step(mut self, draft: &mut Draft, ended: Option<Ended<Self>>) {
        let node = self.node.and_then(|id| draft.get(id)).filter(|node| self.holds(node));
        if let Some(lost) = self.node.filter(|_| node.is_none()) {
            return lose_track(draft, self, lost);
        }
        if self.state == InstanceState::Deleting {
            return tear_down(draft, self, node);
        }
        match (ended.or_else(|| self.check(draft.fleet)?.err().map(Err)), node) {
            (_, Some(node)) if self.is_reserving => match self.is_clear_to_start(draft) {
                Ok(true) => self.start_reserved(draft, node),
                Ok(false) => {}
                Err(evidence) => {
                    self.release_reserved(draft, node);
                    fail(draft, &mut self, &evidence);
                }
            },
            (Some(Err(evidence)), _) => fail(draft, &mut self, &evidence),
            (Some(Ok(image)), Some(node)) if self.is_moving => {
                if let Err(evidence) = self.leave_for_another(draft, node, image) {
                    fail(draft, &mut self, &evidence);
                }
            }
            (Some(Ok(_)), Some(node)) if node.require_rebuildable().is_err() => {
                let detail =
                    format!("Node {} was held or protected before the rebuild could start.", node.label());
                fail(draft, &mut self, &Evidence::new(Cause::Aborted, detail));
            }
            (Some(Ok(image)), Some(node)) => {
                if let Err(evidence) = redeploy(draft, &mut self, node, image) {
                    fail(draft, &mut self, &evidence);
                }
            }
            (Some(Ok(image)), None) => {
                update_catalogue(draft, &self, &image);
                self.checked = Some(self.payload.as_declared(image));
                attempt(draft, &mut self);
            }
            (None, Some(node)) if self.is_down() => restart(draft, &mut self, node),
            (None, Some(node)) if node.state == State::Active => {
                let refused =
                    node.failure.map(|failure| failure.hint).filter(|hint| hint.fault != Fault::Host);
                (self.state, self.hint) = (InstanceState::Active, refused);
            }
            (None, Some(node)) => leave_failed_node(draft, &mut self, node),
            (None, None) => attempt(draft, &mut self),
        }
        self.save(draft);
    }

    /// A deletion is never given up.
    fn give_up(mut self, draft: &mut Draft, evidence: Evidence) {
        if self.state == InstanceState::Building {
            let is_untouched = self.awaits_rebuild();
            fail(draft, &mut self, &evidence);
            if !is_untouched {
                self.state = InstanceState::Error;
            }
            self.save(draft);
        }
    }

    fn is_at_work(&self) -> bool {
        self.is_busy()
    }
}

impl Instance {
    /// For one whose node is idle: only its deploy's outcome is left to be read.
    fn has_deployed(&self) -> bool {
        self.node.is_some() && self.is_deploying()
    }

    /// What has yet to be checked before a machine is touched.
    pub(crate) fn check(&self, fleet: &Fleet) -> Option<Result<ImageCheck, Evidence>> {
        if let Some(evidence) = self.vifs(fleet).find_map(Vif::failure) {
            return Some(Err(evidence.clone()));
        }
        let payload = self.rebuild.as_deref().or(self.checked.is_none().then_some(&self.payload))?;
        Some(payload.image.source("image").map(|image| match &payload.disk {
            Some(disk) => ImageCheck::SavedDisk {
                object: fleet.object_name(disk.upload),
                sha256: disk.sha256.clone(),
                image: (!disk.compressed).then_some(image),
            },
            None => ImageCheck::Image(image),
        }))
    }

    /// A saved disk is written, and not the image that it once came from.
    pub(crate) fn image_needs(&self) -> ImageNeeds {
        self.checked.as_ref().filter(|_| self.payload.disk.is_none()).map(|it| it.needs).unwrap_or_default()
    }

    /// The evidence with the field of the request that it is about, and without what is hidden.
    pub(crate) fn located(&self, evidence: Evidence) -> Evidence {
        let field = evidence.field.clone().unwrap_or_else(|| field_to_change(evidence.cause).into());
        self.rebuild.as_deref().unwrap_or(&self.payload).conceal(evidence.in_field(field))
    }

    /// False for a node that was enrolled again after its unreadable record had been discarded.
    fn holds(&self, node: &Node) -> bool {
        node.claim == Some(Claim::Instance(self.id))
    }

    /// Writes it after a step.
    fn save(self, draft: &mut Draft) {
        if !self.is_busy() && self.hint.is_some() {
            let fleet = draft.fleet;
            if let Some(failed) = fleet.get(self.id) {
                rivals::bring_back(draft, failed);
                interfaces::give_back(draft, failed);
            }
        }
        draft.put(self);
    }
}

/// Nothing of the instance or its node changes unless the deploy is going to reach the machine.
fn redeploy(
    draft: &mut Draft,
    instance: &mut Instance,
    node: Node,
    image: CheckedImage,
) -> Result<(), Evidence> {
    let mut rebuilt = Instance { attempts: Vec::new(), hint: None, ..instance.clone() };
    rebuilt.payload = rebuilt.rebuild.take().map_or(rebuilt.payload, |payload| *payload);
    rebuilt.checked = Some(rebuilt.payload.as_declared(image.clone()));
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

pub(crate) fn update_catalogue(draft: &mut Draft, instance: &Instance, checked: &CheckedImage) {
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
fn leave_failed_node(draft: &mut Draft, instance: &mut Instance, node: Node) {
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

fn field_to_change(cause: Cause) -> &'static str {
    match cause {
        Cause::ChecksumInvalid | Cause::ChecksumMismatch => "checksum",
        Cause::UserDataUnsupported => "user_data",
        Cause::BootCheckFailed => "boot_check",
        Cause::NetworkUnusable => "networks",
        _ => "image",
    }
}

/// For a failure that no node has published.
pub(super) fn fail(draft: &mut Draft, instance: &mut Instance, evidence: &Evidence) {
    let mut hint = Hint::new(&instance.located(evidence.clone()), None, draft.now);
    hint.instance = Some(instance.id.uuid());
    draft.publish(&hint);
    // One that still has its node was to be rebuilt, and goes on as it was.
    let fleet = draft.fleet;
    if let Some(node) = instance.node.and_then(|id| fleet.get(id)).filter(|_| instance.rebuild.is_some()) {
        interfaces::revert(draft, instance, node);
    }
    let runs = instance.node.is_some() && !instance.is_down();
    let state = if runs { InstanceState::Active } else { InstanceState::Error };
    (instance.state, instance.hint, instance.rebuild, instance.is_moving) = (state, Some(hint), None, false);
}
