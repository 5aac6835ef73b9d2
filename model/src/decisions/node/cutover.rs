//! The cutover, after which an observed node's machine is ours to command.
//!
//! Invariant: records can be old, so nothing that they call for is done to a machine that may have moved
//! on since. Such a node stays observed until an operator says which of the two to trust.

use ironlease_types::hardware::{Action, BootDevice, BootOverride, Listing, Observation, Power};
use ironlease_types::{Evidence, Refusal, State};
use strum::{Display, EnumIter};

use crate::records::{Control, Goal, Hold, HoldKind, InstanceState, Node, Occupancy, Step, Work};
use crate::transaction::Draft;

/// Begins the reason of the hold that a cutover sets, by which the next one knows it.
const DIFFERS: &str = "Its machine differs from its record.";

/// What an operator who has looked at a machine takes to be right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Trust {
    /// What the record calls for goes ahead.
    Record,
    /// What the record calls for is dropped, and the machine is left as it is.
    Machine,
}

/// What a cutover goes by.
#[derive(Clone)]
pub enum Grounds {
    Seen(Box<Observation>),
    Unreachable(Evidence),
    Trusted(Trust),
}

impl Node {
    /// The read that shows enough of its machine. `None` if there is nothing to compare.
    pub fn action_to_compare(&self) -> Option<Action> {
        let was_never_reached = !self.is_restored() && self.state == State::Enroll;
        let has_machine = self.settings.driver.has_machine && !was_never_reached;
        let action =
            if self.boots_from_media() { Action::List(Listing::VirtualMedia) } else { Action::ReadPower };
        (self.is_observed() && has_machine && !self.lacks_credentials()).then_some(action)
    }

    /// From now on polls change `power`, and `intended_power` keeps what the record said.
    pub(crate) fn begin_observing(&mut self, control: Control) {
        self.idle_agent = None;
        self.intended_power = self.power.or(self.intended_power);
        // A machine may have been given a tenant since its record said that it was to be erased.
        (self.control, self.guard_power_until, self.intake) = (control, None, None);
    }

    /// What would erase or replace the machine's system without anybody's asking again.
    fn threat(&self, draft: &Draft) -> Option<String> {
        let is_harmless = |work: &&Work| match work.goal {
            Goal::Verify | Goal::Adopt | Goal::Power(_) | Goal::BootSettings => true,
            Goal::Unrescue | Goal::Recheck => self.is_occupied(),
            _ => false,
        };
        let work = self.work.as_deref().filter(|work| !is_harmless(work));
        let operation = work.map(|work| format!("its {} operation would go on", work.goal.name()));
        operation.or_else(|| self.threat_after_operation(draft))
    }

    fn threat_after_operation(&self, draft: &Draft) -> Option<String> {
        let instance = self.instance(draft.fleet);
        let stack = instance.and_then(|instance| draft.fleet.get(instance.stack?));
        if instance.is_some_and(|it| it.state == InstanceState::Deleting || it.awaits_rebuild()) {
            Some("its instance would be deleted or rebuilt".into())
        } else if let Some(group) =
            instance.and_then(|it| draft.fleet.get(it.group?)).filter(|it| it.is_busy())
        {
            Some(format!("the group {} would go on {}", group.name, group.state))
        } else if let Some(stack) = stack.filter(|stack| stack.may_remove_servers()) {
            Some(format!("the stack {} would go on from {}", stack.name, stack.status))
        } else {
            let is_free = self.is_abandoned() || self.state == State::Available || self.state.is_failed();
            (is_free && !self.is_occupied()).then(|| "it would be handed out or erased".into())
        }
    }

    /// Whether the medium is of the very boot that the record is in the middle of.
    fn is_own_medium(&self, url: &str, is_off: bool) -> bool {
        let Some(work) = self.work.as_deref() else { return false };
        let deploys = work.goal == Goal::Deploy && !self.is_occupied();
        if self.netboot.as_ref().is_some_and(|netboot| url.contains(netboot.secret.expose())) {
            return deploys || self.agent().is_some();
        }
        // A newer tenant may have booted the same ISO, so what is left to do must not harm one.
        let disturbs = |step: &Step| {
            let changes_media = matches!(step, Step::InsertMedia | Step::InsertConfigDrive);
            step.traits().ends_running_system || (changes_media && !is_off)
        };
        let is_harmless = deploys && work.home_token.is_none() && !work.steps.iter().any(disturbs);
        let request = self.settings.request().ok().filter(|_| is_harmless);
        request.is_some_and(|request| request.image().is_some_and(|image| image.url.expose().as_str() == url))
    }

    fn sign_of_tenant(&self, draft: &Draft, seen: &Observation) -> Option<&'static str> {
        // Only cleaning is sure to take the last tenant's boot device away.
        let from_disk = BootOverride { device: BootDevice::Disk, persistent: true };
        let is_off = seen.power == Some(Power::Off);
        if seen.media.iter().any(|url| self.is_own_medium(url.expose(), is_off)) {
            None
        } else if !is_off {
            Some("is powered on")
        } else if !seen.media.is_empty() {
            Some("has an image in a virtual drive")
        } else if self.is_occupied() || (seen.boot_override == Some(from_disk) && self.needs_cleaning(draft))
        {
            Some("has a system on its disk")
        } else {
            None
        }
    }

    /// How its machine may have moved on from the record.
    fn difference(&self, draft: &Draft, seen: &Observation) -> Option<String> {
        let is_other =
            self.expected_machine().zip(seen.machine.as_ref()).map(|(own, seen)| own.require(seen));
        if let Some(Err(evidence)) = is_other {
            return Some(evidence.detail);
        }
        // An import is as fresh as its source, which may keep idle machines powered on.
        if let Some(threat) = self.threat(draft).filter(|_| self.is_restored()) {
            let sign = self.sign_of_tenant(draft, seen)?;
            return Some(format!("The machine {sign}, so it may have a newer tenant, and {threat}."));
        }
        let recorded = match (self.is_restored(), self.is_occupied()) {
            (true, false) => self.intended_power.or(Some(Power::Off)),
            // Its tenant may have shut it down.
            (false, true) => None,
            _ => self.intended_power,
        };
        let (recorded, is) = recorded.zip(seen.power).filter(|_| self.work.is_none())?;
        (recorded != is).then(|| format!("The record implies {recorded}, and the machine says {is}."))
    }

    /// Leaves it in a state from which nothing happens unasked.
    fn drop_intentions(&mut self, draft: &mut Draft) {
        let threat_remains = self.threat_after_operation(draft).is_some();
        if let Some(Goal::Capture { image, upload }) = self.work.take().map(|work| work.goal) {
            super::capture::fail(draft, image, upload);
        }
        self.occupancy.end(Occupancy::Abandoned);
        self.netboot = None;
        if threat_remains || !self.is_occupied() {
            if let Some(instance) = self.instance(draft.fleet) {
                instance.leave_addresses_on(draft, self);
            }
            self.end_tenancy(draft);
            let is_new = matches!(self.state, State::Enroll | State::Verifying);
            self.set_state(if is_new { State::Enroll } else { State::Manageable }, draft.now);
            self.disk_is_written = true;
        } else {
            self.set_state(State::Active, draft.now);
        }
    }
}

/// Commands nothing. Returns how the machine differs, in which case the node is held and stays observed.
pub fn cut_over(draft: &mut Draft, mut node: Node, grounds: &Grounds) -> Result<Option<String>, Refusal> {
    if !node.is_observed() {
        return Ok(None);
    }
    if node.lacks_credentials() {
        return Err(Refusal::conflict(format!(
            "Node {} lacks a secret of its driver_info. Import it again with --credentials, or set the secret.",
            node.label()
        )));
    }
    let is_ours = |hold: &Hold| hold.reason.as_ref().is_some_and(|reason| reason.starts_with(DIFFERS));
    node.holds.retain(|hold| !is_ours(hold));
    match grounds {
        Grounds::Unreachable(evidence) => {
            return Err(Refusal::conflict(format!(
                "Node {} cannot be compared with its machine. {evidence} Mend that, or look at the machine and cut \
                 it over with --trust.",
                node.label()
            )));
        }
        Grounds::Seen(seen) => {
            if let Some(difference) = node.action_to_compare().and_then(|_| node.difference(draft, seen)) {
                let reason = format!(
                    "{DIFFERS} {difference} Look at it, then cut it over with --trust record or --trust machine."
                );
                if !node.holds.iter().any(|hold| hold.kind() == HoldKind::Operator) {
                    node.set_operator_hold(Some(reason.clone()), draft.now);
                }
                let message = format!("Node {} stays observed. {reason}", node.label());
                draft.put(node);
                return Ok(Some(message));
            }
        }
        Grounds::Trusted(Trust::Record) => {}
        Grounds::Trusted(Trust::Machine) => node.drop_intentions(draft),
    }
    node.control = Control::Ours;
    node.put_edited(draft, &["observed"]);
    Ok(None)
}

/// Gives the node's machine up to another master.
pub fn observe(draft: &mut Draft, mut node: Node) -> Result<(), Refusal> {
    if !node.is_observed() {
        node.require_idle(draft.fleet)?;
        node.end_examinations();
        node.begin_observing(Control::Observed);
        node.put_edited(draft, &["observed"]);
    }
    Ok(())
}
