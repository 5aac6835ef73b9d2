//! What can be asked of a machine, in words that no one BMC protocol owns.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

use crate::image_url::ImageUrl;

/// Ironic's "hardware type".
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Driver {
    FakeHardware,
    Redfish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
pub enum Power {
    #[serde(rename = "power on")]
    #[strum(serialize = "power on")]
    On,
    #[serde(rename = "power off")]
    #[strum(serialize = "power off")]
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BootDevice {
    Pxe,
    Disk,
    Cdrom,
    Bios,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BootMode {
    Bios,
    Uefi,
}

/// One thing to make true of a machine. Performing it twice is the same as performing it once: a
/// driver looks first, changes only what differs, and returns when it has seen the result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Changes nothing. Proves that the BMC answers and accepts its login.
    ReadPower,
    SetPower(Power),
    /// Asks the operating system to shut down, and waits for the power to go off.
    SoftPowerOff,
    /// Leaves exactly this image in the virtual CD drive.
    InsertMedia(ImageUrl),
    /// Empties the virtual CD drive, and the config drive's slot.
    EjectMedia,
    /// Leaves exactly this image in the virtual USB stick or else floppy drive, never in the CD drive.
    InsertConfigDrive(ImageUrl),
    /// Changes nothing. Proves that there is a virtual CD drive.
    FindMediaDrive,
    /// Empties only the config drive's slot. A machine that has none succeeds.
    EjectConfigDrive,
    SetBootDevice {
        device: BootDevice,
        persistent: bool,
    },
    SetBootMode(BootMode),
    /// Waits until the machine is seen to have started an operating system, where it can tell.
    AwaitBoot,
}

/// What a driver saw of a machine while it acted. `None` means that it did not see.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observation {
    pub power: Option<Power>,
    pub boot_mode: Option<BootMode>,
    pub boot_override: Option<BootOverride>,
    pub vendor: Option<String>,
    pub serial_number: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BootOverride {
    pub device: BootDevice,
    pub persistent: bool,
}
