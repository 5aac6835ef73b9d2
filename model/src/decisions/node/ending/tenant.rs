//! What is known of a tenant's system after an operation on its machine, and how it is started again.

use std::net::IpAddr;

use ironlease_types::hardware::Power;
use ironlease_types::{Cause, Evidence, State};
use serde_json::Value;

use crate::cache::Fleet;
use crate::decisions::node::deploy;
use crate::records::{BootFiles, BootRequest, BootSource, Claim, Goal, HoldKind, Location, Node, Step, Work};
use crate::transaction::Draft;

impl Work {
    /// For an operation that has just failed at its first step: what it leaves undone if nothing more is
    /// done. That is `StartTenant` if the tenant's system may be down, and `PowerOff` if one may be running
    /// that should not.
    pub(super) fn left_undone(&self, node: &Node, cause: Cause) -> Option<Step> {
        let (step, is_off) = (self.steps.front(), node.power == Some(Power::Off));
        match self.goal {
            Goal::Deploy if self.trial.is_some() => {
                let was_started = step == Some(&Step::PowerOn) || node.intended_power == Some(Power::On);
                let was_running = node.is_occupied() && !is_off && node.agent_address().is_none();
                ((was_started && node.agent().is_none()) || was_running).then_some(Step::PowerOff)
            }
            Goal::Capture { .. } => {
                let is_untouched = matches!(step, Some(Step::CheckBmc | Step::FindMediaDrive))
                    || self.checks_agent_image(node);
                (node.boots_from_disk() && !is_untouched).then_some(Step::StartTenant)
            }
            Goal::Service | Goal::Rescue => {
                let was_restarting = self.steps.contains(&Step::PowerOn) || step == Some(&Step::AwaitBoot);
                // Only a restart is a service that leaves the node `active` meanwhile.
                (is_off || was_restarting || node.agent().is_some() || node.state == State::Active)
                    .then_some(Step::StartTenant)
            }
            Goal::Power(power) if matches!(node.claim, Some(Claim::Instance(_))) => {
                let is_in_doubt = step != Some(&Step::CheckBmc) && super::bmc_is_silent(cause);
                let was_stopping = is_in_doubt && step != Some(&Step::PowerOn);
                match power {
                    Power::On => (is_off || was_stopping).then_some(Step::StartTenant),
                    Power::Off => was_stopping.then_some(Step::PowerOff),
                }
            }
            Goal::Unrescue | Goal::Undeploy => Some(Step::StartTenant),
            _ => None,
        }
    }
}

/// For a machine whose tenant could not be started again. A poll lifts the hold if that shows it mended.
pub(super) fn hold_for(cause: Cause) -> HoldKind {
    if super::bmc_is_silent(cause) { HoldKind::PowerFault } else { HoldKind::DeployFault }
}

impl Node {
    /// A fake machine never runs.
    pub(crate) fn is_known_off(&self) -> bool {
        !self.settings.driver.has_machine
            || (self.power == Some(Power::Off) && self.intended_power != Some(Power::On))
    }

    /// Whether it has no tenant on record, and may have one all the same, as a node does that awaits its adoption.
    pub(crate) fn may_have_system(&self) -> bool {
        matches!(self.state, State::Manageable | State::InspectFailed)
            && (self.disk_is_written || !self.is_at_rest())
    }

    /// The `network_data` of its tenant's config drive, or null.
    pub(crate) fn told_networks(&self) -> Value {
        let drive = self.settings.instance_info.expose().remove("configdrive");
        drive.and_then(|drive| drive.get("network_data").cloned()).unwrap_or_default()
    }

    /// `None` if it has no config drive that says.
    pub(crate) fn told_addresses(&self) -> Option<Vec<IpAddr>> {
        let told = self.told_networks();
        let networks = told["networks"].as_array()?.iter();
        Some(networks.filter_map(|network| network["ip_address"].as_str()?.parse().ok()).collect())
    }

    /// The ISO with which a check can repeat a deploy that has failed in this way, unless that is hidden.
    pub(super) fn iso_to_repeat(&self, fleet: &Fleet, cause: Cause) -> Option<Location> {
        // What it refused may have been the config drive, or the conductor's address.
        let is_in_doubt =
            cause == Cause::MediaRefused && (self.config_drive_token.is_some() || !self.bmc_fetches_iso());
        let request = self.settings.request().ok().filter(|it| matches!(it.method, BootSource::Iso(_)))?;
        request
            .location()
            .filter(|_| !self.settings.has_image_of_service())
            .filter(|_| self.boots_from_media() && !is_in_doubt && !self.has_hidden_image(fleet))
    }

    /// Why the deploy that has just been started would fail before it touched the machine.
    pub(crate) fn rehearse_deploy(mut self, draft: &mut Draft) -> Result<(), Evidence> {
        match self.work.take() {
            Some(mut work) if work.steps.front() == Some(&Step::CheckImage) => {
                deploy::plan(draft, &mut self, &mut work)
            }
            _ => Ok(()),
        }
    }

    /// For an instance that is active: a node whose rebuild was refused still runs it.
    pub(crate) fn forget_refused_rebuild(&mut self, draft: &Draft) {
        if self.state == State::DeployFailed {
            self.set_state(State::Active, draft.now);
        }
    }

    /// Whether a fault of its machine left its instance down, and only that fault keeps it so.
    pub(crate) fn owes_restart(&self, fleet: &Fleet) -> bool {
        self.state == State::Active
            && !self.is_observed()
            && self.holds.iter().all(|hold| hold.kind() != HoldKind::Operator)
            && self.instance(fleet).is_some_and(|instance| instance.waits_for_its_machine(fleet))
    }

    /// The system may be running after all, so it is asked to shut down first.
    pub(crate) fn restart_steps() -> Vec<Step> {
        [Step::TryShutDown].into_iter().chain(Step::BACK_TO_TENANT).collect()
    }

    pub(crate) fn restart_tenant(&mut self, draft: &mut Draft) {
        self.failure = None;
        // The machine that it made way for may have had its ports.
        self.rewire_later(draft);
        self.start(draft, Goal::Service, &Self::restart_steps());
    }
}

impl BootRequest {
    /// Of the image, or else of the kernel.
    pub(crate) fn location(&self) -> Option<Location> {
        let (url, checksum) = match (self.image(), self.ramdisk_files()) {
            (Some(image), _) => (image.url.clone(), image.checksum.as_deref()),
            (None, Some(BootFiles::Kernel { kernel, .. })) => (kernel, None),
            (None, _) => return None,
        };
        let checksum_chooser = self.image().map(|image| image.checksum_chooser).unwrap_or_default();
        let location = Location::new("image", url.expose().as_str(), checksum).ok()?;
        location.chosen_by("image", url.chooser(), checksum_chooser).ok()
    }
}
