//! BIOS, RAID and firmware jobs.
//!
//! Invariant: a job is submitted at most once, and nothing cuts the power while it runs. The BMC's tasks
//! are recorded before the submission, so that a successor can tell the job's own task from them.

use ironlease_types::hardware::{Action, Job, Observation};

use crate::records::{JobProgress, Node, Step, Work};

impl JobProgress {
    pub fn submission(&self) -> Action {
        Action::SubmitJob {
            job: self.job.clone(),
            earlier_tasks: self.earlier_tasks.clone(),
            resumed: self.resumed,
        }
    }

    pub fn wait(&self) -> Action {
        Action::AwaitJob { job: self.job.clone(), task: self.task.clone(), before: self.before.clone() }
    }
}

impl Work {
    pub(super) fn begin_job(&mut self, job: Job) {
        let staged = self.job.take().filter(|_| job == Job::ActivateFirmware);
        let (task, before) = staged.map(|update| (update.task, update.before)).unwrap_or_default();
        self.job = Some(JobProgress { job, earlier_tasks: None, resumed: false, task, before });
        self.insert([Step::ListTasks, Step::SubmitJob, Step::AwaitJob]);
    }

    /// The name of the root volume, if the job under way makes it.
    pub(super) fn root_volume(&self) -> Option<&str> {
        match &self.job.as_ref()?.job {
            Job::CreateVolume(disk) if disk.is_root => Some(&disk.name),
            _ => None,
        }
    }

    /// Records what the finished `step` saw of the job.
    pub(super) fn note_job(&mut self, step: &Step, seen: &Observation) {
        let next_job = self.steps.iter().find(|step| matches!(step, Step::Job(_)));
        let is_activated_next = next_job == Some(&Step::Job(Job::ActivateFirmware));
        let Some(progress) = &mut self.job else { return };
        match (step, &seen.submitted) {
            (Step::ListTasks, _) => progress.earlier_tasks.clone_from(&seen.tasks),
            (Step::SubmitJob, Some(submitted)) => {
                // An activation has the task of its own update, even if the BMC no longer lists that.
                if progress.task.is_none() {
                    progress.task.clone_from(&submitted.task);
                    progress.before.clone_from(&submitted.before);
                }
                if submitted.needs_reboot {
                    self.insert([Step::DropAgent, Step::PowerOff, Step::PowerOn]);
                }
            }
            // The update is only staged, and its activation is to follow it to its end.
            (Step::AwaitJob, Some(_)) if is_activated_next => {}
            (Step::AwaitJob, _) => self.job = None,
            _ => {}
        }
    }

    pub(super) fn job_may_be_running(&self) -> bool {
        self.job.is_some() && self.steps.front() != Some(&Step::ListTasks)
    }

    pub(super) fn take_job_over(&mut self, node: &Node) {
        let Some(progress) = &mut self.job else { return };
        match self.steps.front() {
            Some(Step::SubmitJob) => progress.resumed = true,
            // A restart that may have been sent would, if sent again, cut into the job that it started.
            Some(Step::PowerOn) if node.settings.disable_power_off => _ = self.steps.pop_front(),
            _ => {}
        }
    }
}
