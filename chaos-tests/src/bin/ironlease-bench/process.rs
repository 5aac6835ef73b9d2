//! What Linux says that a process uses.

use std::fs::{read_dir, read_to_string};

use anyhow::{Context, Result, ensure};
use ironlease::local::{LocalConductor, Stage};

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn of(conductor: &LocalConductor) -> Result<Self> {
        conductor.pid().map(Self).with_context(|| format!("{} has ended", conductor.name))
    }

    pub fn etcd(stage: &Stage) -> Result<Self> {
        stage.etcd.iter().flat_map(|etcd| etcd.pids()).next().map(Self).context("etcd has ended")
    }

    /// Of its living threads.
    pub fn cpu_seconds(self) -> Result<f64> {
        let mut nanoseconds = 0.0;
        for thread in read_dir(format!("/proc/{}/task", self.0))? {
            let stat = read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
            nanoseconds += stat.split(' ').next().and_then(|ran| ran.parse::<f64>().ok()).unwrap_or(0.0);
        }
        ensure!(nanoseconds > 0.0, "this kernel keeps no schedstat, so CPU time cannot be measured");
        Ok(nanoseconds / 1e9)
    }

    pub fn resident_mib(self) -> Result<f64> {
        self.status_mib("VmRSS:")
    }

    pub fn peak_mib(self) -> Result<f64> {
        self.status_mib("VmHWM:")
    }

    fn status_mib(self, field: &str) -> Result<f64> {
        let status = read_to_string(format!("/proc/{}/status", self.0))?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Ok(kib.context("the process has ended")?.parse::<f64>()? / 1024.0)
    }
}
