//! The burn-in steps and their settings in `driver_info`, under ironic-python-agent's names.

use std::time::Duration;

use serde_json::Value;
use strum::{EnumIter, EnumString, IntoStaticStr};

use super::{ErrorKind, Result};

pub const MAX_BURN_IN: Duration = Duration::from_hours(30 * 24);
const MAX_PASSES: u64 = 1000;
const DISK_PASSES: &str = "agent_burnin_fio_disk_loops";

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, EnumString, IntoStaticStr)]
pub enum BurnIn {
    #[strum(serialize = "burnin_cpu")]
    Cpu,
    #[strum(serialize = "burnin_memory")]
    Memory,
    #[strum(serialize = "burnin_disk")]
    Disk,
}

/// Ironic's clients store a number as a text.
fn setting(driver_info: &Value, key: &str, most: u64) -> Result<Option<u64>> {
    let given = &driver_info[key];
    match given.as_u64().or_else(|| given.as_str()?.trim().parse().ok()) {
        Some(number) if number <= most => Ok(Some(number)),
        _ if given.is_null() => Ok(None),
        _ => Err(ErrorKind::BadParameters
            .because(format!("driver_info.{key} must be a whole number from 0 to {most}."))),
    }
}

impl BurnIn {
    /// The key of its time in seconds.
    pub fn time_key(self) -> &'static str {
        match self {
            Self::Cpu => "agent_burnin_cpu_timeout",
            Self::Memory => "agent_burnin_vm_timeout",
            Self::Disk => "agent_burnin_fio_disk_runtime",
        }
    }

    pub fn time(self, driver_info: &Value) -> Result<Option<Duration>> {
        Ok(setting(driver_info, self.time_key(), MAX_BURN_IN.as_secs())?.map(Duration::from_secs))
    }

    pub fn passes(self, driver_info: &Value) -> Result<Option<u64>> {
        if self == Self::Disk { setting(driver_info, DISK_PASSES, MAX_PASSES) } else { Ok(None) }
    }

    /// How long either agent may take, if one overwrite of the largest disk takes `overwrite`. Unless it is told
    /// otherwise, ironic-python-agent loads the CPUs and the memory for a day each, and goes over a disk four times.
    pub(super) fn longest(self, driver_info: &Value, overwrite: Duration) -> Duration {
        let (time, passes) = (self.time(driver_info).ok().flatten(), self.passes(driver_info).ok().flatten());
        match self {
            Self::Cpu | Self::Memory => time.unwrap_or(Duration::from_hours(24)),
            Self::Disk => time.unwrap_or_default() + overwrite * 2 * passes.unwrap_or(4).max(1) as u32,
        }
    }
}
