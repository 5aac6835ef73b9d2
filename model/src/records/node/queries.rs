//! What follows from a node's record alone.

use ironlease_types::hardware::{Action, Bmc, BootMode, Feature, Machine, Power, StagedSetting};
use ironlease_types::{Id, MASK, State};
use serde_json::Value;

use crate::records::{BootRequest, Control, Goal, Hold, Node, Occupancy, Quarantine, Stop};

impl Node {
    /// What to call it in a message.
    pub fn label(&self) -> String {
        self.settings.name.clone().unwrap_or_else(|| self.id.to_string())
    }

    /// Whether its machine is only looked at, until a cutover.
    pub fn is_observed(&self) -> bool {
        self.control != Control::Ours
    }

    /// Whether it is known to start nothing unsigned for its next tenant.
    pub(crate) fn needs_signatures(&self) -> bool {
        self.secure_boot == Some(true) && !self.is_secured_for_tenant && self.may_start_securely()
    }

    /// Whether Secure Boot, if it is on now, would decide what its next start may run.
    pub(crate) fn may_start_securely(&self) -> bool {
        let mode = self.wanted_boot_mode().or(self.boot_mode);
        self.settings.driver.has(Feature::SecureBoot)
            && mode != Some(BootMode::Bios)
            && self.staged != Some(StagedSetting::SecureBoot(false))
            && self.settings.checks_signatures()
    }

    /// Its tenant's, or else its own.
    pub(crate) fn wanted_boot_mode(&self) -> Option<BootMode> {
        let requested = self.settings.request().ok().and_then(|request| request.mode());
        requested.or(BootRequest::usual_mode(&self.settings))
    }

    pub fn is_restored(&self) -> bool {
        self.control == Control::Restored
    }

    pub fn is_occupied(&self) -> bool {
        self.occupancy == Occupancy::Occupied
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.occupancy == Occupancy::Abandoned
    }

    pub fn in_maintenance(&self) -> bool {
        !self.holds.is_empty()
    }

    pub fn target_state(&self) -> Option<State> {
        let work = self.work.as_ref()?;
        match work.goal {
            _ if work.stop == Stop::Undeploy => Some(self.state_when_clean()),
            Goal::Verify | Goal::Inspect | Goal::Clean => Some(State::Manageable),
            Goal::Deploy | Goal::Adopt | Goal::Unrescue | Goal::Service => Some(State::Active),
            Goal::Rescue => Some(State::Rescue),
            Goal::Provide | Goal::Undeploy => Some(self.state_when_clean()),
            _ => None,
        }
    }

    pub fn target_power(&self) -> Option<Power> {
        match self.work.as_ref()?.goal {
            Goal::Power(power) => Some(power),
            _ => None,
        }
    }

    pub fn last_error(&self) -> Option<String> {
        self.failure.as_ref().map(|failure| failure.hint.one_line()).or_else(|| self.imported_error.clone())
    }

    pub(crate) fn is_managed_for_lessee(&self) -> bool {
        self.is_leased_to_tenant && !self.lessee_has_deployed
    }

    /// Whether `project` has it only as its tenant's, and so may look at it but not at its BMC.
    pub fn is_only_shown_to(&self, project: &str) -> bool {
        self.is_managed_for_lessee() && self.settings.owner.as_deref() != Some(project)
    }

    /// Whether a tenant, an instance or an allocation has a right to it.
    pub fn is_claimed(&self) -> bool {
        self.is_occupied() || self.settings.instance_uuid.is_some() || self.claim.is_some()
    }

    /// A held node is left alone, unless a poll can lift its hold, or has yet to identify its machine.
    pub fn is_polled(&self) -> bool {
        self.settings.driver.has_machine
            && self.state != State::Enroll
            && !self.lacks_credentials()
            && (self.holds.is_empty()
                || self.holds.iter().any(Hold::is_power_fault)
                || (self.has_hardware_fault() && self.alarm.is_some())
                || self.is_unidentified())
    }

    pub(crate) fn quarantine_id(&self) -> Id<Quarantine> {
        Quarantine::id_for(&self.settings.conductor_group)
    }

    pub(crate) fn state_when_clean(&self) -> State {
        if self.settings.retired { State::Manageable } else { State::Available }
    }

    pub(crate) fn should_return_to_pool(&self) -> bool {
        self.is_abandoned() && self.work.is_none() && self.is_in_service()
    }

    /// It was imported with its tenant, or got it from a release that kept no identities.
    pub(crate) fn is_unidentified(&self) -> bool {
        self.machine.is_none()
            && self.is_occupied()
            && self.settings.driver.has_machine
            && self.settings.checks_identity()
    }

    pub fn bmc(&self) -> Bmc {
        let (driver, driver_info) = (self.settings.driver, self.settings.driver_info.clone());
        let again = self.forgotten_boot.map(|it| Action::SetBootDevice {
            device: it.device,
            persistent: false,
            mode: self.presumed_boot_mode(),
        });
        Bmc { driver, driver_info, machine: self.expected_machine(), before_start: again.map(Box::new) }
    }

    /// IPMI shows no boot mode, so until one is set the node's properties tell.
    pub(crate) fn presumed_boot_mode(&self) -> Option<BootMode> {
        self.boot_mode.or_else(|| BootRequest::usual_mode(&self.settings))
    }

    /// The identity that its BMC must show. A node that has yet to be managed has no claim to one.
    pub fn expected_machine(&self) -> Option<Machine> {
        let is_managed = !matches!(self.state, State::Enroll | State::Verifying);
        self.machine.as_deref().filter(|machine| is_managed && **machine != Machine::default()).cloned()
    }

    /// Whether it still has a mask where its source had a secret. A login with that could lock the BMC's account.
    pub fn lacks_credentials(&self) -> bool {
        self.is_observed() && Value::from(self.settings.driver_info.expose()).to_string().contains(MASK)
    }
}
