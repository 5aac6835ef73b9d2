//! A boot mode or secure boot that a BMC holds until its machine's next start.

use ironlease_types::hardware::{BootOverride, Job, Management, Observation, Power, Readings, StagedSetting};
use ironlease_types::{Cause, Evidence};

use crate::records::{Goal, JobProgress, Node, Step, Work};

impl Step {
    fn setting(&self) -> Option<StagedSetting> {
        match *self {
            Self::SetBootMode(mode) => Some(StagedSetting::BootMode(mode)),
            Self::Manage(Management::SecureBoot(is_on)) => Some(StagedSetting::SecureBoot(is_on)),
            _ => None,
        }
    }
}

fn shows(seen: &Observation, setting: StagedSetting) -> bool {
    match setting {
        StagedSetting::BootMode(mode) => seen.boot_mode == Some(mode),
        StagedSetting::SecureBoot(is_on) => seen.secure_boot == Some(is_on),
    }
}

impl Work {
    /// Records what the finished `step` saw. Returns whether it is to be taken again, after a start that applies an
    /// earlier setting which would undo this one, or is in its way.
    pub(super) fn note_staging(
        &mut self,
        node: &mut Node,
        step: &Step,
        seen: &Observation,
    ) -> Result<bool, Evidence> {
        let has_started = *step == Step::Manage(Management::Restart)
            || (*step == Step::PowerOn && (node.power != Some(Power::On) || self.job.is_some()));
        node.staged.take_if(|setting| has_started || shows(seen, *setting));
        match *step {
            Step::SetBootDevice { device, persistent } => {
                self.boot_device = Some(BootOverride { device, persistent })
            }
            Step::PowerOn => self.boot_device = None,
            _ => {}
        }
        let Some(wanted) = step.setting() else { return Ok(false) };
        let is_alike = |held: &StagedSetting| std::mem::discriminant(held) == std::mem::discriminant(&wanted);
        let earlier = node.staged.filter(|held| *held != wanted && (is_alike(held) || seen.staged.is_some()));
        let Some(setting) = earlier.or(seen.staged) else { return Ok(false) };
        node.staged = Some(setting);
        self.insert(earlier.map(|_| step.clone()));
        self.start_to_apply(node, setting, seen).map(|()| earlier.is_some())
    }

    /// The machine is left as it was, unless its tenant's system starts next anyway.
    fn start_to_apply(
        &mut self,
        node: &Node,
        setting: StagedSetting,
        seen: &Observation,
    ) -> Result<(), Evidence> {
        let is_in_use =
            node.is_claimed() || seen.power != Some(Power::Off) || node.settings.disable_power_off;
        if self.goal == Goal::BootSettings && is_in_use {
            let detail =
                format!("The BMC holds {setting} until the next start, and the machine may be in use.");
            return Err(Evidence::new(Cause::RestartNeeded, detail));
        }
        let job = Job::ApplyStaged(setting);
        self.job = Some(JobProgress {
            job,
            earlier_tasks: None,
            resumed: false,
            task: None,
            before: Readings::new(),
        });
        if self.steps.front() == Some(&Step::PowerOn) && node.agent().is_none() {
            self.steps.insert(1, Step::AwaitJob);
        } else {
            // The extra start may use up the boot device.
            let device = self.boot_device.or(seen.boot_override.filter(|it| !it.persistent));
            let again =
                device.map(|BootOverride { device, persistent }| Step::SetBootDevice { device, persistent });
            self.insert([Step::PowerOn, Step::AwaitJob, Step::PowerOff].into_iter().chain(again));
        }
        Ok(())
    }
}
