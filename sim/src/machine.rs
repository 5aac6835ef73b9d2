//! A machine behind its BMC: power, boot settings, virtual drives, and what came of its boots.

use std::time::Duration;

use ironlease_types::hardware::{BootDevice, BootMode, Power, StagedSetting};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::MachineFault::{self, SilentBoot, StallsBoot, StallsMedia, StallsPowerOn};
use crate::SimConfig;
use crate::images::NEVER_BOOTS;

/// A machine at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineView {
    pub name: String,
    pub serial_number: String,
    /// Of the interface that it boots from.
    pub mac_address: String,
    /// While the power changes, this is still the old state.
    pub power: Power,
    /// The URL of the image in the virtual CD drive.
    pub media: Option<String>,
    /// The URL of the image in the virtual USB drive.
    pub config_drive: Option<String>,
    /// The override for the next boot. One that is not persistent is used up by a boot.
    pub boot_device: Option<BootDevice>,
    pub boot_mode: BootMode,
    pub secure_boot: bool,
    /// How often the power has gone from off to on.
    pub boots: u64,
    /// The override that the last boot followed.
    pub booted_from: Option<BootDevice>,
    /// The image that the last boot started from.
    pub booted_image: Option<String>,
    pub os_running: bool,
    /// Every request to the BMC, answered or not.
    pub requests: u64,
    pub sessions: usize,
    /// How often the BMC has been given a password that it did not take.
    pub refused_logins: u64,
    /// BIOS, RAID and firmware jobs that are at work now.
    pub running_jobs: usize,
    /// Those that a power-off or a restart has broken.
    pub interrupted_jobs: u64,
    pub faults: Vec<MachineFault>,
    /// The latest changing requests that passed the login, accepted or not, oldest first.
    pub commands: Vec<Command>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// Counts this machine's commands from 1.
    pub sequence: u64,
    pub what: CommandKind,
    /// The request's `User-Agent`.
    pub sender: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CommandKind {
    PowerOn,
    PowerOff,
    SoftPowerOff,
    InsertMedia,
    EjectMedia,
    InsertConfigDrive,
    EjectConfigDrive,
    SetBootDevice,
    SetBootMode,
    Restart,
    ResetBmc,
    InjectNmi,
    SetSecureBoot,
    ResetSecureBootKeys,
    SetIndicator,
    ApplyBios,
    ResetBios,
    CreateVolume,
    DeleteVolume,
    UpdateFirmware,
    ImportProfile,
    /// A changing request that the BMC does not know.
    Unknown,
}

#[derive(Clone, Copy)]
pub struct BootSettings {
    pub device: Option<BootDevice>,
    /// `None` when the override is disabled.
    pub persistent: Option<bool>,
    pub mode: BootMode,
}

#[derive(Default)]
pub struct Drive {
    pub image: Option<String>,
    /// Asked for, and attached as soon as no stall prevents it.
    pub pending: Option<String>,
}

pub struct Machine {
    index: usize,
    pub faults: Vec<MachineFault>,
    pub power: Power,
    /// When the power last changed.
    pub power_since: Option<Instant>,
    /// When a change to the other power state began.
    pub switching_since: Option<Instant>,
    pub boot: BootSettings,
    /// Written to the settings object, and applied at the next power-on.
    pub pending_boot: Option<BootSettings>,
    pub secure_boot: bool,
    /// Accepted, and neither shown nor applied until the next power-on.
    pub staged: Option<StagedSetting>,
    /// Its boot device was set by a profile.
    pub has_cd_profile: bool,
    pub cd: Drive,
    pub usb: Drive,
    pub booted_from: Option<BootDevice>,
    pub boots: u64,
    pub booted_image: Option<String>,
    pub os_running: bool,
    boot_is_doomed: bool,
    power_delay: Duration,
    boot_delay: Duration,
}

impl Machine {
    pub fn new(index: usize, config: &SimConfig) -> Self {
        Self {
            index,
            faults: Vec::new(),
            power: Power::Off,
            power_since: None,
            switching_since: None,
            boot: BootSettings { device: None, persistent: None, mode: BootMode::Uefi },
            pending_boot: None,
            secure_boot: false,
            staged: None,
            has_cd_profile: false,
            cd: Drive::default(),
            usb: Drive::default(),
            boots: 0,
            booted_from: None,
            booted_image: None,
            os_running: false,
            boot_is_doomed: false,
            power_delay: config.power_delay,
            boot_delay: config.boot_delay,
        }
    }

    pub fn has(&self, fault: MachineFault) -> bool {
        self.faults.contains(&fault)
    }

    /// Of its first interface.
    pub fn mac_address(&self) -> String {
        let [.., high, middle, low] = self.index.to_be_bytes();
        format!("52:54:00:{high:02x}:{middle:02x}:{low:02x}")
    }

    pub fn next_boot(&self) -> BootSettings {
        self.pending_boot.unwrap_or(self.boot)
    }

    /// Lets happen what time has brought since the last look.
    pub fn catch_up(&mut self) {
        if !self.has(StallsMedia) {
            if let Some(image) = self.cd.pending.take() {
                self.cd.image = Some(image);
            }
            if let Some(image) = self.usb.pending.take() {
                self.usb.image = Some(image);
            }
        }
        if let Some(since) = self.switching_since
            && since.elapsed() >= self.power_delay
            && !(self.power == Power::Off && self.has(StallsPowerOn))
        {
            self.switch_power(since + self.power_delay);
        }
        let had_time = self.power_since.is_some_and(|since| since.elapsed() >= self.boot_delay);
        if self.power == Power::On && had_time && !self.boot_is_doomed && !self.has(StallsBoot) {
            self.os_running = true;
        }
    }

    pub fn request_power(&mut self, wanted: Power) {
        if self.power == wanted {
            self.switching_since = None;
        } else {
            self.switching_since.get_or_insert_with(Instant::now);
        }
    }

    pub fn switch_power(&mut self, at: Instant) {
        self.switching_since = None;
        self.power_since = Some(at);
        self.os_running = false;
        if self.power == Power::On {
            self.power = Power::Off;
            return;
        }
        self.power = Power::On;
        self.boots += 1;
        self.boot = self.pending_boot.take().unwrap_or(self.boot);
        match self.staged.take() {
            Some(StagedSetting::BootMode(mode)) => self.boot.mode = mode,
            Some(StagedSetting::SecureBoot(is_on)) => self.secure_boot = is_on,
            None => {}
        }
        let finds_no_cd = self.has(MachineFault::PhysicalCd) && !self.has_cd_profile;
        let device = self.boot.persistent.and(self.boot.device);
        let is_reverted = self.has(MachineFault::RevertsUefiEntries)
            && (self.booted_from, device, self.boot.mode)
                == (Some(BootDevice::Pxe), Some(BootDevice::Disk), BootMode::Uefi);
        self.booted_from = device.filter(|device| !(finds_no_cd && *device == BootDevice::Cdrom));
        let from_cd = self.booted_from == Some(BootDevice::Cdrom);
        self.booted_image = self.cd.image.clone().filter(|_| from_cd);
        self.boot_is_doomed = is_reverted
            || self.has(SilentBoot)
            || self.has(MachineFault::StaysInSetup)
            || self.booted_image.as_ref().is_some_and(|image| image.contains(NEVER_BOOTS));
        if self.boot.persistent == Some(false) {
            (self.boot.device, self.boot.persistent) = (None, None);
        }
    }
}
