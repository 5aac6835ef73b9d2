//! What a record's `updated` event says beside its summary, so that each event can be understood alone.

use std::any::Any;

use ironlease_types::MASK;
use ironlease_types::hardware::Management;
use serde_json::{Value, json};

use super::Draft;
use crate::records::{Claim, DeployMethod, Goal, Instance, InstanceState, Node, Step, Stop, Work};

/// A record's two versions, if it is of this kind.
pub(super) fn both_as<'a, Kind: Any, T: Any>(
    old: Option<&'a T>,
    new: Option<&'a T>,
) -> Option<(&'a Kind, &'a Kind)> {
    let of_kind = |record: Option<&'a T>| (record? as &dyn Any).downcast_ref();
    of_kind(old).zip(of_kind(new))
}

/// Names the fields of the summary `now` that differ from those `before`. Their former values are left out, since they
/// may be another tenant's.
pub(super) fn note_changes(now: &mut Value, before: &Value) {
    let fields = now.as_object().into_iter().flatten();
    let changed = fields.filter(|(field, value)| before[field] != **value).map(|(field, _)| field.as_str());
    now["changed"] = changed.collect();
}

/// Adds a new reason for maintenance, a request to stop the operation, or the operation that begins with its image or steps.
pub(super) fn note_reasons(data: &mut Value, draft: &Draft, before: &Node, node: &Node) {
    let is_given = |reason: &&str| before.holds.iter().all(|hold| hold.reason.as_deref() != Some(reason));
    if let Some(reason) = node.maintenance_reason().filter(is_given) {
        data["maintenance_reason"] = reason.into();
    }
    let is_new = |id| before.work.as_ref().is_none_or(|earlier| earlier.id != id);
    let Some(work) = node.work.as_deref() else { return };
    if !is_new(work.id) {
        if before.work.as_ref().is_some_and(|earlier| earlier.stop != work.stop) {
            data["stop"] = if work.stop == Stop::Undeploy { "undeploy" } else { "abort" }.into();
        }
        return;
    }
    data["operation"] = if is_reboot(work) { "reboot" } else { work.goal.name() }.into();
    if work.steps.contains(&Step::SoftPowerOff) && matches!(work.goal, Goal::Power(_)) {
        data["is_soft"] = true.into();
    } else if work.goal == Goal::Deploy {
        data["image"] = json!(shown_image(draft, node));
    } else if matches!(work.goal, Goal::Clean | Goal::Service) {
        let queued =
            work.steps.iter().filter_map(|step| if let Step::Run(it) = step { Some(it) } else { None });
        let steps = work.running.iter().chain(queued);
        data["steps"] = steps.map(|it| format!("{}.{}", it.interface, it.step)).collect();
    }
}

/// Adds the image with which an instance is built again.
pub(super) fn note_rebuild(data: &mut Value, draft: &Draft, before: &Instance, instance: &Instance) {
    if before.state != instance.state && instance.state == InstanceState::Building {
        let payload = instance.rebuild.as_deref().unwrap_or(&instance.payload);
        data["image"] = payload.shown_image(draft.fleet).into();
    }
}

fn is_reboot(work: &Work) -> bool {
    let mut last = work.steps.iter().rev();
    matches!(
        (&work.goal, last.next(), last.next()),
        (Goal::Power(_), Some(Step::Manage(Management::Restart)), _)
            | (Goal::Power(_), Some(Step::PowerOn), Some(Step::PowerOff | Step::SoftPowerOff))
    )
}

fn shown_image(draft: &Draft, node: &Node) -> Option<String> {
    if let Some(Claim::Instance(id)) = node.claim
        && draft.peek(id).is_some_and(|instance| instance.payload.image_is_hidden)
    {
        return Some(MASK.into());
    }
    let keys: &[_] = match node.settings.deploy_method() {
        DeployMethod::Ramdisk => &["boot_iso", "kernel"],
        _ => &["image_source"],
    };
    let info = node.settings.instance_info.shown().to_map();
    keys.iter().find_map(|&key| info.get(key)?.as_str().map(Into::into))
}
