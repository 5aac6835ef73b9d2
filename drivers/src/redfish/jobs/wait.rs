//! The wait for a job's end. Success needs evidence: a task that has completed, or a result that shows.

use ironlease_types::hardware::{Job, Readings, StagedSetting, Submitted};
use ironlease_types::{Cause, Evidence};

use super::tasks::{self, Stage};
use super::watch::Watch;
use super::{bios, raid, readings, require_no_failure, unfinished};
use crate::action_loop::{Pass, PassError, Progress};
use crate::redfish::client::Client;
use crate::redfish::reply::Reply;
use crate::redfish::{secure_boot, system};

#[derive(Default)]
pub struct Wait {
    has_completed: bool,
    /// For the result of a job whose task is gone.
    watch: Watch,
}

impl Wait {
    /// A BMC may be away for minutes during a job, so its failures are waited out as the job is.
    pub async fn pass(
        &mut self,
        client: &mut Client<'_>,
        job: &Job,
        task: Option<&str>,
        before: &Readings,
    ) -> Pass {
        match self.look(client, job, task, before).await {
            Err(PassError::Transient(evidence)) => {
                self.watch = Watch::default();
                let detail = format!("The end of {job} was not seen. {evidence}");
                Ok(Progress::Waiting(Evidence::new(Cause::JobFailed, detail)))
            }
            other => other,
        }
    }

    async fn look(
        &mut self,
        client: &mut Client<'_>,
        job: &Job,
        task: Option<&str>,
        before: &Readings,
    ) -> Pass {
        let (mut is_dropped, mut is_staged) = (false, false);
        if let Some(path) = task.filter(|_| !self.has_completed) {
            let task = tasks::read(client, path).await?;
            require_no_failure(job, &task)?;
            // The restart that an update waits for is a step of its own.
            is_staged = task.stage == Stage::AwaitsRestart && matches!(job, Job::UpdateFirmware { .. });
            if task.is_open() && !is_staged {
                self.watch = Watch::default();
                return Ok(unfinished(job));
            }
            (self.has_completed, is_dropped) = (task.stage == Stage::Completed, task.stage == Stage::Gone);
        }
        let system = system::read(client).await?;
        // `None` if the job seems to be over, and the machine does not show by itself that it was done.
        let unless_pending = |is_pending: bool| is_pending.then_some(false);
        let shows = match job {
            Job::ApplyBios(settings) => bios::shows(client, &system, &settings.expose()).await?,
            Job::ResetBios => {
                unless_pending(bios::awaits_reset(client, &system).await? || is_in_firmware(&system))
            }
            Job::CreateVolume(disk) => {
                let volumes = raid::observe(client, &system).await?;
                Some(volumes.iter().any(|volume| volume["name"] == disk.name) || self.has_completed)
            }
            Job::DeleteVolumes => Some(raid::observe(client, &system).await?.is_empty()),
            Job::UpdateFirmware { .. } => None,
            Job::ActivateFirmware => unless_pending(is_in_firmware(&system)),
            &Job::ApplyStaged(StagedSetting::BootMode(mode)) => {
                Some(client.observation.boot_mode == Some(mode))
            }
            &Job::ApplyStaged(StagedSetting::SecureBoot(is_on)) => {
                secure_boot::observe(client, &system).await;
                Some(client.observation.secure_boot == Some(is_on))
            }
        };
        match shows {
            Some(false) => Ok(unfinished(job)),
            None if is_dropped && !readings::have_changed(client, job, before).await? => {
                let detail =
                    format!("The BMC has dropped its task for {job}, and does not show that it was done.");
                if self.watch.is_over(client.terms) {
                    return Err(PassError::fatal(Cause::JobInDoubt, detail));
                }
                Ok(Progress::Waiting(Evidence::new(Cause::JobInDoubt, detail)))
            }
            _ => {
                client.observation.submitted =
                    is_staged.then(|| Submitted { needs_reboot: true, ..Submitted::default() });
                Ok(Progress::Done)
            }
        }
    }
}

/// What is staged is applied early in a boot. A machine that does not say how far it is gets the benefit.
fn is_in_firmware(system: &Reply) -> bool {
    system.text("/BootProgress/LastState").is_some_and(|stage| stage.ends_with("InitializationStarted"))
}
