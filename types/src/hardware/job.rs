//! BIOS, RAID and firmware jobs.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::BootMode;
use crate::{Guarded, Sealed};

/// A change that a BMC carries out by itself, and that must not be submitted twice or interrupted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    /// Values by their names.
    ApplyBios(Guarded),
    ResetBios,
    CreateVolume(Box<LogicalDisk>),
    DeleteVolumes,
    /// It has ended when the firmware is written, or staged for the next start.
    UpdateFirmware {
        url: Sealed,
        component: Option<String>,
    },
    /// The restart after an update, and whatever the update then still does.
    ActivateFirmware,
    /// The start that applies it. The BMC has it already, so nothing is submitted.
    ApplyStaged(StagedSetting),
}

/// A setting that a BMC has accepted, and holds until its machine's next start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StagedSetting {
    BootMode(BootMode),
    SecureBoot(bool),
}

impl fmt::Display for StagedSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BootMode(mode) => write!(f, "the change to the boot mode {mode}"),
            Self::SecureBoot(is_on) => {
                write!(f, "the change to secure boot {}", if *is_on { "on" } else { "off" })
            }
        }
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ApplyBios(_) => f.write_str("the change of BIOS settings"),
            Self::ResetBios => f.write_str("the reset of the BIOS"),
            Self::CreateVolume(disk) => write!(f, "the creation of the volume '{}'", disk.name),
            Self::DeleteVolumes => f.write_str("the deletion of the volumes"),
            Self::UpdateFirmware { component: Some(component), .. } => write!(f, "the update of {component}"),
            Self::UpdateFirmware { .. } | Self::ActivateFirmware => f.write_str("the firmware update"),
            Self::ApplyStaged(setting) => setting.fmt(f),
        }
    }
}

/// What a job is to change and a BMC can show, such as firmware versions by component.
pub type Readings = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Submitted {
    /// Where the BMC reports on it.
    pub task: Option<String>,
    /// The job runs at the machine's next start.
    pub needs_reboot: bool,
    /// A change from these shows that the job was done, should the BMC drop its task.
    pub before: Readings,
}

/// A volume to make.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogicalDisk {
    /// By this a volume that exists is known.
    pub name: String,
    pub level: RaidLevel,
    /// `None` takes all that the drives have.
    pub size_gib: Option<u64>,
    pub drive_count: usize,
    pub controller: Option<String>,
    /// If it is empty, the driver chooses.
    pub drives: Vec<String>,
    pub medium: Option<String>,
    pub protocol: Option<String>,
    pub shares_drives: bool,
    /// Whether a deploy's image is to go there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_root: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "snake_case")]
pub enum RaidLevel {
    #[strum(serialize = "0")]
    Raid0,
    #[strum(serialize = "1")]
    Raid1,
    #[strum(serialize = "5")]
    Raid5,
    #[strum(serialize = "6")]
    Raid6,
    #[strum(serialize = "1+0")]
    Raid10,
    #[strum(serialize = "5+0")]
    Raid50,
    #[strum(serialize = "6+0")]
    Raid60,
}

impl RaidLevel {
    pub fn fewest_drives(self) -> usize {
        match self {
            Self::Raid0 => 1,
            Self::Raid1 => 2,
            Self::Raid5 => 3,
            Self::Raid6 | Self::Raid10 => 4,
            Self::Raid50 => 6,
            Self::Raid60 => 8,
        }
    }

    /// How many drives' worth of data this many drives hold. `None` if the level cannot be made of them.
    pub fn data_drives(self, drives: usize) -> Option<usize> {
        let has_two_halves = matches!(self, Self::Raid10 | Self::Raid50 | Self::Raid60);
        if drives < self.fewest_drives() || (has_two_halves && !drives.is_multiple_of(2)) {
            return None;
        }
        Some(match self {
            Self::Raid0 => drives,
            Self::Raid1 => 1,
            Self::Raid5 => drives - 1,
            Self::Raid6 | Self::Raid50 => drives - 2,
            Self::Raid10 => drives / 2,
            Self::Raid60 => drives - 4,
        })
    }
}
