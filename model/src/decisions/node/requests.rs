//! Requests about power, boot settings and maintenance. Any conductor records the intent; the owner carries it out.

use ironlease_types::hardware::{BootDevice, BootMode, Interface, Management, Power};
use ironlease_types::names::{MAX_TEXT_CHARS, check_length};
use ironlease_types::{Object, Refusal, RefusalKind};
use strum::{Display, EnumIter};

use crate::decisions::faults;
use crate::records::{Goal, Node, Step};
use crate::transaction::Draft;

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
        if self.is_observed() {
            return Err(Refusal::conflict(format!(
                "Node {} is only observed, since its record may be old, or another service may still command it. Run `ironlease cutover` first.",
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
    node.require_addressable()?;
    let (power, steps): (_, &[_]) = match target {
        PowerTarget::Off | PowerTarget::SoftOff if node.settings.disable_power_off => {
            return Err(Refusal::invalid(format!(
                "Node {} has disable_power_off set. Reboot it, or unset that.",
                node.label()
            )));
        }
        PowerTarget::Reboot | PowerTarget::SoftReboot if node.settings.disable_power_off => {
            (Power::On, &[Step::Manage(Management::Restart)])
        }
        PowerTarget::On => (Power::On, &[Step::PowerOn]),
        PowerTarget::Off => (Power::Off, &[Step::PowerOff]),
        PowerTarget::Reboot => (Power::On, &[Step::PowerOff, Step::PowerOn]),
        PowerTarget::SoftOff => (Power::Off, &[Step::SoftPowerOff]),
        PowerTarget::SoftReboot => (Power::On, &[Step::SoftPowerOff, Step::PowerOn]),
    };
    // An instance whose reboot fails half-way is down. A BMC that is out already fails before that.
    let reboots_instance = steps.len() > 1 && node.instance(draft.fleet).is_some();
    // Only a machine that is off is offered its files anew, and the last poll may be out of date.
    let may_reopen = matches!(target, PowerTarget::On) && node.boots_tenant_by_ipxe();
    let steps = [(reboots_instance || may_reopen).then_some(Step::CheckBmc).as_slice(), steps].concat();
    let timeout_secs = timeout_secs.map(|secs| secs.min(MAX_POWER_TIMEOUT_SECS));
    start_requested(draft, node, Goal::Power(power), &steps, timeout_secs)
}

pub fn set_boot_device(
    draft: &mut Draft,
    node: Node,
    device: BootDevice,
    persistent: bool,
) -> Result<Node, Refusal> {
    node.require_addressable()?;
    let driver = node.settings.driver;
    if !driver.boot_devices.contains(&device) {
        return Err(Refusal::invalid(format!("The driver {driver} cannot boot from {device}.")));
    }
    start_requested(draft, node, Goal::BootSettings, &[Step::SetBootDevice { device, persistent }], None)
}

pub fn set_boot_mode(draft: &mut Draft, node: Node, mode: BootMode) -> Result<Node, Refusal> {
    node.require_addressable()?;
    start_requested(draft, node, Goal::BootSettings, &[Step::SetBootMode(mode)], None)
}

pub fn manage(draft: &mut Draft, node: Node, change: Management) -> Result<Node, Refusal> {
    node.require_able_to(&change)?;
    start_requested(draft, node, Goal::BootSettings, &[Step::Manage(change)], None)
}

/// For a new node. They stand until its BMC says otherwise.
pub fn presume_boot_settings(
    draft: &mut Draft,
    mut node: Node,
    boot_mode: Option<BootMode>,
    secure_boot: Option<bool>,
) -> Node {
    (node.boot_mode, node.secure_boot) = (boot_mode, secure_boot);
    draft.put_announced(node)
}

/// What the RAID steps will make. An empty object clears it.
pub fn set_target_raid_config(draft: &mut Draft, mut node: Node, config: Object) -> Result<Node, Refusal> {
    node.require_idle(draft.fleet)?;
    node.require_interface(Interface::Raid)?;
    super::raid::check(&config)?;
    node.settings.target_raid_config = config;
    Ok(draft.put_announced(node))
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
    node.give_way();
    if !on {
        faults::lift_holds(draft, &mut node, "An operator unset maintenance.", |_| true);
        node.hold_for_complaint(draft);
    } else {
        node.set_operator_hold(reason, draft.now);
    }
    Ok(draft.put_announced(node))
}
