//! What an operator can see and change through a BMC, beside the power and the boot.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumIter, IntoStaticStr};

use crate::Sealed;

/// A change that one command makes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Management {
    /// For a machine whose power must never be cut; one that is off is powered on. It cannot be looked at.
    Restart,
    /// Fills `Observation::staged` if the machine must start to apply it.
    SecureBoot(bool),
    /// Puts back the maker's keys, or else deletes them all.
    ResetSecureBootKeys {
        to_default: bool,
    },
    InjectNmi,
    SetIndicator {
        name: String,
        state: Light,
    },
    /// The BMC fetches the image itself.
    AttachMedia {
        device: MediaDevice,
        url: Sealed,
    },
    DetachMedia(Vec<MediaDevice>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum MediaDevice {
    Disk,
    Cdrom,
    Floppy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Light {
    Blinking,
    Off,
    On,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Indicator {
    /// Its own name, `@`, and the kind of part that has it.
    pub name: String,
    pub is_read_only: bool,
    pub states: Vec<Light>,
    pub state: Option<Light>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Indicators,
    VirtualMedia,
    BiosSettings { in_detail: bool },
    Firmware,
    Support(Ability),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listed {
    Indicators(Vec<Indicator>),
    /// Objects with Ironic's names for their fields.
    Rows(Vec<Value>),
    Support(Support),
}

/// What a BMC may be able to do. One that it cannot is answered with the evidence that an attempt would give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, IntoStaticStr)]
pub enum Ability {
    #[strum(serialize = "power")]
    Power,
    #[strum(serialize = "boot device")]
    BootDevice,
    #[strum(serialize = "boot mode")]
    BootMode,
    #[strum(serialize = "virtual media")]
    VirtualMedia,
    #[strum(serialize = "config drive")]
    ConfigDrive,
    #[strum(serialize = "boot progress")]
    BootProgress,
    #[strum(serialize = "secure boot")]
    SecureBoot,
    #[strum(serialize = "RAID")]
    Raid,
    #[strum(serialize = "firmware update")]
    FirmwareUpdate,
    #[strum(serialize = "BMC reset")]
    BmcReset,
}

/// How a BMC says it does something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Support {
    pub detail: String,
    /// What an operator must know or do about it.
    pub limit: Option<&'static str>,
}

impl Support {
    pub fn of(detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), limit: None }
    }

    /// The last limit that applies stands.
    pub fn unless(self, is_limited: bool, limit: &'static str) -> Self {
        Self { limit: is_limited.then_some(limit).or(self.limit), ..self }
    }
}
