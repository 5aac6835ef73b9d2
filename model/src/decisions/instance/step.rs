//! How an instance advances: check the image, place, wait for the node, and try elsewhere.

use ironlease_types::fabric::RecordedPort;
use ironlease_types::{
    Cause, CheckedImage, Evidence, Fault, Hint, Id, ImageNeeds, ImageSource, State, Timestamp,
};

use super::attempts::{attempt, begin_attempt, leave_failed_node, with_deploy};
use super::leaving::{lose_track, tear_down};
use super::{interfaces, rivals};
use crate::cache::Fleet;
use crate::decisions::reconcile::{Ended, Next, Reconciled};
use crate::records::{Claim, GroupStep, Image, Instance, InstanceState, Node, Subject, Vif};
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

pub(super) fn field_to_change(cause: Cause) -> &'static str {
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
