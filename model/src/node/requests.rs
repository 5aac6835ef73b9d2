//! Requests that start an operation. Any conductor records the intent; the owner carries it out.

use strum::{Display, EnumIter};

use super::{Goal, Node, State, Step, Verb};
use crate::faults::{self, Hold, HoldKind};
use crate::hardware::{BootDevice, BootMode, Driver, Management, Power};
use crate::image::SavedDisk;
use crate::image_check::CheckedImage;
use crate::names::{MAX_TEXT_CHARS, check_length};
use crate::{Draft, Refusal, RefusalKind};

const MAX_POWER_TIMEOUT_SECS: u32 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumIter)]
pub enum PowerTarget {
    #[strum(serialize = "power on")]
    On,
    #[strum(serialize = "power off")]
    Off,
    #[strum(serialize = "rebooting")]
    Reboot,
    #[strum(serialize = "soft power off")]
    SoftOff,
    #[strum(serialize = "soft rebooting")]
    SoftReboot,
}

impl Node {
    pub(crate) fn require_ready(&self, draft: &Draft) -> Result<(), Refusal> {
        self.require_idle(draft.fleet)?;
        if self.observed {
            return Err(Refusal::conflict(format!(
                "Node {} is only observed, since another service may still command it. Run `ironlease cutover` first.",
                self.label()
            )));
        }
        let group = &self.settings.conductor_group;
        if draft.fleet.serves_group(group) {
            return Ok(());
        }
        let message =
            format!("No live conductor is in the conductor group '{group}'. Start one, then retry.");
        Err(Refusal::new(RefusalKind::Unavailable, message))
    }

    /// Says what can be done in place of `verb`, which may be one that we do not know.
    pub fn wrong_state(&self, verb: &str) -> Refusal {
        let allowed: Vec<_> = self.state.allowed_verbs().map(|verb| verb.to_string()).collect();
        let allowed =
            if allowed.is_empty() { "none until its operation has ended".into() } else { allowed.join(", ") };
        Refusal::invalid(format!(
            "The requested action \"{verb}\" can not be performed on node \"{}\" while it is in state \"{}\". \
             Allowed verbs: {allowed}.",
            self.label(),
            self.state
        ))
    }
}

pub fn provision(draft: &mut Draft, mut node: Node, verb: Verb) -> Result<Node, Refusal> {
    if let Some(work) = node.work.as_mut().filter(|_| verb == Verb::Abort && node.state.after(verb).is_some())
    {
        work.abort = true;
        return Ok(draft.put_announced(node));
    }
    if let Err(mut refusal) = node.require_ready(draft) {
        if node.state.after(verb).is_none() {
            refusal.message = format!("{} {}", refusal.message, node.wrong_state(&verb.to_string()).message);
        }
        return Err(refusal);
    }
    let next = node.state.after(verb).ok_or_else(|| node.wrong_state(&verb.to_string()))?;
    if matches!(verb, Verb::Rebuild | Verb::Undeploy) || node.occupied {
        node.require_unprotected()?;
    }
    if node.in_maintenance() && matches!(verb, Verb::Provide | Verb::Deploy | Verb::Rebuild) {
        return Err(Refusal::invalid(format!(
            "Node {} is in maintenance, so it cannot {verb}. Resolve its ticket, or unset maintenance.",
            node.label()
        )));
    }
    if node.settings.retired && verb == Verb::Provide {
        return Err(Refusal::conflict(format!(
            "Node {} is retired. Unset `retired` to provide it.",
            node.label()
        )));
    }

    node.abandoned = false;
    node.failure = None;
    node.set_state(next, draft.now);
    match next {
        State::Verifying => _ = node.start(draft, Goal::Verify, &[Step::CheckBmc]),
        State::Cleaning => _ = node.start(draft, Goal::Provide, &[Step::PowerOff]),
        State::Deploying => start_deploy(draft, &mut node, None, None),
        State::Deleting => start_undeploy(draft, &mut node),
        _ => {}
    }
    Ok(draft.put_announced(node))
}

/// An instance passes what its own check found, so that the image is not fetched again.
pub(crate) fn start_deploy(
    draft: &mut Draft,
    node: &mut Node,
    image: Option<CheckedImage>,
    disk: Option<SavedDisk>,
) {
    node.failure = None;
    node.set_state(State::Deploying, draft.now);
    node.fake_disk = (node.settings.driver == Driver::FakeHardware).then(|| draft.new_id::<()>().uuid());
    // On a real machine the check replaces these steps with those that its image calls for.
    let steps: Vec<_> =
        [Step::CheckImage].into_iter().chain(disk.is_some().then_some(Step::RestoreDisk)).collect();
    let work = node.start(draft, Goal::Deploy, &steps);
    (work.image, work.disk) = (image, disk);
}

pub(crate) fn start_undeploy(draft: &mut Draft, node: &mut Node) {
    node.occupied = false;
    node.set_state(State::Deleting, draft.now);
    node.start(draft, Goal::Undeploy, &Step::SHUT_DOWN);
}

fn start_requested(
    draft: &mut Draft,
    mut node: Node,
    goal: Goal,
    steps: &[Step],
    timeout_secs: Option<u32>,
) -> Result<Node, Refusal> {
    node.require_ready(draft)?;
    // A failed state keeps the hint that explains it.
    if !node.state.is_failed() {
        node.failure = None;
    }
    node.start(draft, goal, steps).timeout_secs = timeout_secs;
    Ok(draft.put_announced(node))
}

/// `timeout_secs` replaces the configured time for reaching a power state.
pub fn set_power(
    draft: &mut Draft,
    node: Node,
    target: PowerTarget,
    timeout_secs: Option<u32>,
) -> Result<Node, Refusal> {
    let (power, steps): (_, &[_]) = match target {
        PowerTarget::On => (Power::On, &[Step::PowerOn]),
        PowerTarget::Off => (Power::Off, &[Step::PowerOff]),
        PowerTarget::Reboot => (Power::On, &[Step::PowerOff, Step::PowerOn]),
        PowerTarget::SoftOff => (Power::Off, &[Step::SoftPowerOff]),
        PowerTarget::SoftReboot => (Power::On, &[Step::SoftPowerOff, Step::PowerOn]),
    };
    start_requested(
        draft,
        node,
        Goal::Power(power),
        steps,
        timeout_secs.map(|secs| secs.min(MAX_POWER_TIMEOUT_SECS)),
    )
}

pub fn set_boot_device(
    draft: &mut Draft,
    node: Node,
    device: BootDevice,
    persistent: bool,
) -> Result<Node, Refusal> {
    start_requested(draft, node, Goal::BootSettings, &[Step::SetBootDevice { device, persistent }], None)
}

pub fn set_boot_mode(draft: &mut Draft, node: Node, mode: BootMode) -> Result<Node, Refusal> {
    start_requested(draft, node, Goal::BootSettings, &[Step::SetBootMode(mode)], None)
}

pub fn manage(draft: &mut Draft, node: Node, change: Management) -> Result<Node, Refusal> {
    start_requested(draft, node, Goal::BootSettings, &[Step::Manage(change)], None)
}

/// On sets the operator's hold. Off lifts every hold and closes their tickets. Neither waits for an
/// operation to end.
pub fn set_maintenance(
    draft: &mut Draft,
    mut node: Node,
    on: bool,
    reason: Option<String>,
) -> Result<Node, Refusal> {
    check_length("The maintenance reason", reason.as_deref(), MAX_TEXT_CHARS)?;
    if !on {
        faults::lift_holds(draft, &mut node, "An operator unset maintenance.", |_| true);
    } else if let Some(hold) = node.holds.iter_mut().find(|hold| hold.kind == HoldKind::Operator) {
        hold.reason = reason;
    } else {
        node.holds.push(Hold::operator(reason, draft.now));
    }
    Ok(draft.put_announced(node))
}
