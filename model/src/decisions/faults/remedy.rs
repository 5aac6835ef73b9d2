//! Checks that repeat what a machine failed at, and the harmless remedies that are tried before a person is asked.
//!
//! Invariant: only a machine with no tenant and no operator's hold is touched, and its disks never are.

use ironlease_types::hardware::BootDevice;
use ironlease_types::{Cause, Certainty, Fault, State, after};

use super::judgement::{Case, ask_for_person, judge};
use super::trial::{MANY_WITNESSES, blame_request};
use crate::cache::Fleet;
use crate::decisions::node::names_agent_image;
use crate::records::{
    BootRequest, Goal, Hold, HoldBasis, HoldKind, Inquiry, Location, Node, Occupancy, Occurrence, Quarantine,
    Step, Suspicion, Tag,
};
use crate::transaction::Draft;

pub(super) const BOOT_OF_AGENT: [Step; 4] =
    [Step::NeedAgent, Step::DropAgent, Step::PowerOff, Step::EjectMedia];
const POWER_CYCLE: [Step; 2] = [Step::PowerOn, Step::PowerOff];

/// A machine that may hold a tenant is only read. An empty one is shut down, and repeats what it failed at.
pub(super) fn check_steps(
    draft: &Draft,
    node: &Node,
    cause: Cause,
    is_empty: bool,
    iso: Option<&Location>,
) -> Vec<Step> {
    let mut steps = vec![Step::CheckBmc];
    steps.extend((cause == Cause::VirtualMediaMissing).then_some(Step::FindMediaDrive));
    if !is_empty {
        return steps;
    }
    steps.extend(Step::SHUT_DOWN);
    let iso = iso.filter(|_| node.boots_from_media() && draft.fleet.is_read_by_all(3));
    match (cause, iso.map(|iso| Step::InsertIso(Box::new(iso.clone())))) {
        (Cause::PowerOnFailed | Cause::PowerOffFailed, _) => steps.extend(POWER_CYCLE),
        (Cause::BmcError | Cause::BmcCommandRefused | Cause::BootSettingIgnored, _) => {
            // Two devices, since a driver sends no command for the one that is set.
            steps.extend([
                Step::SetBootDevice { device: BootDevice::Disk, persistent: true },
                Step::BOOT_FROM_CD,
            ]);
            steps.extend(POWER_CYCLE.into_iter().filter(|_| cause != Cause::BootSettingIgnored));
        }
        (Cause::BootModeMisconfigured, _) => {
            steps.extend(BootRequest::usual_mode(&node.settings).map(Step::SetBootMode))
        }
        (Cause::MediaRefused, Some(insert)) => steps.extend([insert, Step::EjectMedia]),
        _ if cause.is_suspected() && names_agent_image(draft, node) => steps.extend(BOOT_OF_AGENT),
        (Cause::BootSilent, Some(insert)) => {
            steps.extend([insert, Step::BOOT_FROM_CD, Step::PowerOn, Step::AwaitBoot]);
            steps.extend(Step::SHUT_DOWN);
        }
        _ => {}
    }
    steps
}

impl Node {
    pub(super) fn may_be_touched(&self) -> bool {
        !self.is_occupied() && !self.has_operator_hold() && !self.settings.disable_power_off
    }

    /// Whether the remedies could mend this failure, and a check that runs no tenant's system would then show it.
    pub(super) fn has_remedies(
        &self,
        draft: &Draft,
        cause: Cause,
        iso: Option<&Location>,
        is_back: bool,
    ) -> bool {
        use Cause::*;
        let can_tell = match cause {
            BmcError | BmcCommandRefused | BootSettingIgnored | PowerOnFailed | PowerOffFailed => true,
            BmcUnreachable | BmcTimeout => is_back,
            MediaRefused if iso.is_some() => true,
            MediaRefused | BootSilent | AgentSilent | AgentLost => names_agent_image(draft, self),
            _ => false,
        };
        let were_tried =
            self.remedied_at.is_some_and(|at| after(at, draft.policy.relapse_window) > draft.now);
        can_tell && !were_tried && self.may_be_examined(draft.fleet)
    }

    pub(super) fn may_be_examined(&self, fleet: &Fleet) -> bool {
        self.may_be_touched() && fleet.remedies_at_once > 0 && fleet.is_read_by_all(3)
    }

    fn held_suspicion(&mut self) -> Option<&mut Suspicion> {
        self.holds.iter_mut().find_map(|hold| match &mut hold.basis {
            HoldBasis::Suspected { suspicion, .. } => Some(suspicion),
            _ => None,
        })
    }

    pub(super) fn start_examination(&mut self, draft: &mut Draft, inquiry: Inquiry) {
        let Some(suspicion) = self.held_suspicion() else { return };
        suspicion.inquiry = inquiry;
        // A BMC that answers reads again has yet to show that it takes commands.
        let cause = Some(suspicion.evidence.cause)
            .filter(|cause| !cause.is_out_of_reach())
            .unwrap_or(Cause::BmcError);
        let mut steps =
            check_steps(draft, self, cause, true, self.automatic_hold().and_then(|hold| hold.iso.as_deref()));
        if inquiry == Inquiry::Remedies {
            // A BMC cannot keep a system that has started from answering its boot check.
            steps.splice(..0, (cause != Cause::BootSilent).then_some(Step::ResetBmc));
        }
        self.remedied_at = Some(draft.now);
        Quarantine::take_turn(draft, &self.settings.conductor_group);
        self.start(draft, Goal::Recheck, &steps);
    }

    /// Has a free machine that is off boot the same agent, in the same way. Returns whether there is one.
    fn start_control_boot(&self, draft: &mut Draft) -> bool {
        let (fleet, file) = (draft.fleet, self.boot_file(draft));
        let is_fit = |other: &&Node| {
            other.state == State::Available
                && other.is_in_service()
                && other.work.is_none()
                && other.is_known_off()
                && other.may_be_touched()
                && !(other.is_claimed() || other.is_observed())
                && other.settings.driver.has_machine
                && other.boot_file(draft) == file
        };
        let found = fleet.listed::<Node>(&Tag::InGroup(self.quarantine_id())).find(is_fit);
        let Some(mut other) = found.and_then(|other| draft.get(other.id)) else { return false };
        other.start(draft, Goal::Recheck, &BOOT_OF_AGENT);
        draft.put(other);
        true
    }

    /// For a suspicion that no examination has settled. Evidence that no request can cause needs no control.
    pub(crate) fn await_control(&mut self, draft: &mut Draft, why: &str) {
        let Some(suspicion) = self.held_suspicion() else { return };
        suspicion.inquiry = Inquiry::Control;
        if !suspicion.evidence.cause.is_suspected() {
            let mut evidence = suspicion.evidence.clone();
            evidence.detail.push_str(why);
            ask_for_person(draft, self, evidence, Certainty::Confirmed);
        }
    }

    /// Has a cleaning or an undeploy that failed begun again, once nothing keeps the node out of service.
    pub(super) fn resume_later(&mut self, kind: HoldKind) {
        let has_failed =
            kind == HoldKind::CleanFault && matches!(self.state, State::CleanFailed | State::Error);
        // A client's claim gives way only to the undeploy that this client asked for.
        if has_failed
            && self.occupancy == Occupancy::Vacant
            && (!self.is_claimed() || self.state == State::Error)
        {
            self.occupancy = Occupancy::Abandoned;
        }
    }

    /// For a machine that somebody has taken in hand: no remedy or retest is begun on it any more.
    pub(crate) fn end_examinations(&mut self) {
        self.drop_recheck();
        let Some(suspicion) = self.held_suspicion() else { return };
        let needs_retest = suspicion.evidence.cause == Cause::AgentSilent
            || !matches!(suspicion.inquiry, Inquiry::Remedies | Inquiry::Control);
        suspicion.inquiry = if needs_retest { Inquiry::Unprovable } else { Inquiry::Control };
    }

    /// Stops a check that nobody asked for, and leaves its machine as it is.
    pub(crate) fn drop_recheck(&mut self) {
        if self.is_rechecked() {
            self.work = None;
            self.netboot.take_if(|netboot| netboot.agent.is_some());
        }
    }
}

/// For a node that has passed a check that nobody asked for.
pub(crate) fn finish_recheck(draft: &mut Draft, node: &mut Node) {
    let has_iso = node.automatic_hold().is_some_and(|hold| hold.iso.is_some());
    if let Some(suspicion) = node.held_suspicion() {
        let code = suspicion.evidence.cause;
        // The agent's boot does not prove that a tenant's would succeed.
        let is_unproven = code == Cause::BootSilent || (code == Cause::MediaRefused && !has_iso);
        if is_unproven && suspicion.has_trial() && suspicion.inquiry == Inquiry::Remedies {
            suspicion.inquiry = Inquiry::Unprovable;
            return;
        }
        node.release(draft);
        draft.emit(node.id, &Occurrence::Remedied { uuid: node.id, code });
    }
    node.leave_incident(draft);
    node.failure.take_if(|_| !node.state.is_failed() && node.holds.is_empty());
}

/// For a node that has failed one.
pub(crate) fn fail_recheck(draft: &mut Draft, node: &mut Node, mut case: Case) {
    let (kind, cause) = (node.automatic_hold().map(Hold::kind), case.evidence.cause);
    let Some(earlier) = node.held_suspicion().cloned() else {
        case.kind = Some(node.cooling.take().map_or(HoldKind::DeployFault, |cooling| cooling.kind));
        return judge(draft, node, case);
    };
    let has_control = draft
        .fleet
        .get(earlier.trial)
        .is_some_and(|it| it.control(&earlier, draft.fleet, draft.now).is_some());
    let again = earlier.evidence.clone().and(match earlier.inquiry {
        Inquiry::Retest => "It has failed once more since.".into(),
        _ => format!("It failed a check after the harmless remedies: {}", case.evidence),
    });
    if cause.verdict().fault != Fault::Host || case.probed.image.is_some() {
        node.await_control(draft, " The harmless remedies could not be tried.");
    } else if node.shares(draft, &case, false).is_some() {
        node.release(draft);
        judge(draft, node, Case { kind, ..case });
    } else if !cause.is_suspected() {
        let evidence = if cause == earlier.evidence.cause { earlier.evidence } else { case.evidence };
        ask_for_person(
            draft,
            node,
            evidence.and("The harmless remedies did not help."),
            Certainty::Confirmed,
        );
    } else {
        // An earlier success does not rule out an outage that has begun since.
        let is_controlled =
            earlier.inquiry != Inquiry::Retest && cause.is_of_agents_boot() && node.start_control_boot(draft);
        let is_confirmed = earlier.inquiry == Inquiry::Retest
            || (has_control && !is_controlled && !earlier.evidence.cause.is_of_agents_boot());
        match case.trial.filter(|_| cause.is_of_agents_boot()) {
            _ if is_confirmed => ask_for_person(
                draft,
                node,
                again.and("The same has worked on another machine."),
                Certainty::Confirmed,
            ),
            None => node.await_control(draft, ""),
            Some(trial) => {
                let raised = Suspicion::raise(draft, trial, None, node, &case.evidence);
                let evidence = if has_control || earlier.evidence.cause.is_of_agents_boot() {
                    again
                } else {
                    case.evidence.clone()
                };
                let inquiry = if is_controlled { Inquiry::ControlBoot } else { Inquiry::AgentControl };
                let raised = Suspicion { inquiry, instance: earlier.instance, evidence, ..raised };
                node.held_suspicion().into_iter().for_each(|suspicion| *suspicion = raised.clone());
                if blame_request(draft, trial, MANY_WITNESSES).is_some() {
                    node.clear_of(draft, &case.evidence);
                }
            }
        }
    }
}
