//! What power polls record. They take no reservation, and write only when they have news.

use ironlease_types::hardware::{Observation, Power};
use ironlease_types::{Cause, Evidence, Id, Timestamp, after, is_from_the_future};

use crate::decisions::faults::{self, Case, Probed};
use crate::records::{Common, Goal, HoldKind, Node, Occurrence, Revision, Step};
use crate::transaction::Draft;

/// This many failed polls in a row make a power fault.
pub const POLL_FAILURE_LIMIT: u32 = 3;

impl Node {
    /// For a service that has its own instance on the node.
    pub(super) fn announce_power(&self, draft: &mut Draft) {
        let instance = self.settings.instance_uuid.filter(|_| self.claim.is_none() && !self.is_observed());
        if let Some((instance_uuid, power_state)) = instance.zip(self.power) {
            draft.emit(self.id, &Occurrence::PowerChanged { uuid: self.id, instance_uuid, power_state });
        }
    }

    pub fn counts_failed_polls(&self) -> bool {
        !self.is_observed() && self.is_in_service()
    }

    /// A hold never changes a machine's power, so a held node is not guarded.
    pub fn guards_power(&self, now: Timestamp) -> bool {
        let latest = after(now, super::takeover::POWER_GUARD);
        self.guard_power_until.is_some_and(|until| now < until && !is_from_the_future(until, latest))
            && self.is_polled()
            && !self.in_maintenance()
            && !self.is_observed()
    }
}

/// What a poll saw says nothing about a node that has changed since it began.
pub(super) fn unchanged(draft: &mut Draft, id: Id<Node>, read_at: Revision) -> Option<Node> {
    draft.get(id).filter(|node| node.work.is_none() && draft.fleet.table().revision(id) == read_at)
}

pub fn record_poll(draft: &mut Draft, id: Id<Node>, read_at: Revision, seen: Observation) {
    let Some(mut node) = unchanged(draft, id, read_at) else { return };
    let is_guarded = node.guards_power(draft.now);
    let restore =
        node.intended_power.filter(|&intended| is_guarded && seen.power.is_some_and(|is| is != intended));
    let power_before = node.power;
    let alarm = seen.alarm.clone();
    let has_news = node.observe(seen)
        | node.note_reached(draft)
        | faults::lift_power_fault(draft, &mut node)
        | node.note_alarm(draft, alarm);
    if node.power != power_before {
        node.announce_power(draft);
    }
    let restarts = !node.is_observed() && node.is_in_service() && node.owes_restart(draft.fleet);
    if restarts {
        node.restart_tenant(draft);
    } else if let Some(power) = restore {
        // Once only: a machine that goes its own way again is not being moved by a late command.
        node.guard_power_until = None;
        let step = if power == Power::On { Step::PowerOn } else { Step::PowerOff };
        node.start(draft, Goal::Power(power), &[step]);
    }
    if has_news || restarts || restore.is_some() {
        draft.put(node);
    }
}

/// For the poll that reaches [`POLL_FAILURE_LIMIT`], and for that of a second conductor. `dark` is what it shares with
/// the neighbours that cannot be reached either.
pub fn record_poll_failure(
    draft: &mut Draft,
    id: Id<Node>,
    read_at: Revision,
    evidence: Evidence,
    dark: Option<Common>,
) {
    let Some(mut node) = unchanged(draft, id, read_at) else { return };
    if node.counts_failed_polls() && node.needs_second_opinion(draft.fleet, evidence.cause) {
        node.hand_on(draft, evidence, dark.is_some());
    } else if node.counts_failed_polls() && evidence.cause != Cause::ConductorFailed {
        (node.power, node.unreached) = (None, None);
        let case = Case {
            probed: Probed { dark, ..Probed::default() },
            ..Case::new(Some(HoldKind::PowerFault), evidence)
        };
        faults::judge(draft, &mut node, case);
    } else if node.unreached.take().is_none() {
        return;
    }
    draft.put(node);
}
