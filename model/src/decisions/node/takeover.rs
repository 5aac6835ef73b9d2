//! What changes when a conductor resumes an operation that another had begun.

use std::time::Duration;

use ironlease_types::after;

use super::capture;
use crate::records::{Goal, Node, Occurrence, Step, Subject, Work};
use crate::transaction::Draft;

/// How long after a takeover polls restore the intended power.
pub(super) const POWER_GUARD: Duration = Duration::from_mins(2);

impl Node {
    /// The conductor that has its reservation once `draft` is committed.
    pub(super) fn holder(&self, draft: &Draft) -> Option<Box<str>> {
        draft.peek(Subject::Node(self.id).reservation_id()).map(|held| held.holder.as_str().into())
    }
}

pub(super) fn take_over(draft: &mut Draft, node: &mut Node, work: &mut Work, from: Option<&str>) {
    let (operation, to) = (work.goal.name(), work.holder.as_deref());
    draft.emit(node.id, &Occurrence::TakenOver { uuid: node.id, operation, from, to });
    if !work.awaits_judgement() && (!matches!(work.goal, Goal::Capture { .. }) || node.boots_from_disk()) {
        node.guard_power_until = Some(after(draft.now, POWER_GUARD));
    }
    if work.steps.contains(&Step::CaptureDisk) {
        capture::take_over(draft, &mut work.goal);
    }
    work.take_job_over(node);
    node.take_dismissal_over(work);
    // A conductor that handed the node on is alive, and serves it still.
    if node.awaits_second_opinion() {
        return;
    }
    node.doubt_boot_options();
    work.owed_retry |= node.netboot.is_some() || work.home_token.is_some();
    // The machine has yet to read what is in its drives, and the former owner may no longer serve it.
    let is_about_to_start = matches!(
        work.steps.front(),
        Some(
            Step::InsertConfigDrive
                | Step::EjectConfigDrive
                | Step::RestoreDisk
                | Step::SetBootDevice { .. }
                | Step::SetBootMode(_)
                | Step::PowerOn
        )
    );
    // A power-on may have landed already. That boot is begun again if its server has gone.
    let may_have_started = work.steps.front() == Some(&Step::PowerOn) && !work.served_by.is_empty();
    if is_about_to_start
        && !may_have_started
        && node.boots_from_media()
        && work.job.is_none()
        && node.agent_address().is_none()
    {
        let has_config_drive = match node.agent() {
            Some(_) => node.agent_needs_config_drive(),
            None => work.goal == Goal::Deploy && node.config_drive_token.is_some(),
        };
        let has_medium = node.netboot.is_some() && (node.agent().is_some() || work.goal == Goal::Deploy);
        let has_config_drive = has_config_drive && !work.steps.contains(&Step::InsertConfigDrive);
        work.insert(
            has_medium
                .then_some(Step::InsertBootMedium)
                .into_iter()
                .chain(has_config_drive.then_some(Step::InsertConfigDrive)),
        );
    }
}
