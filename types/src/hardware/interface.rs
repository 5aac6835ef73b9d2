//! The parts of an Ironic driver, and which implementations of each a driver has.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};

use super::Driver;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumIter, EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Interface {
    Bios,
    Boot,
    Console,
    Deploy,
    Firmware,
    Inspect,
    Management,
    Network,
    Power,
    Raid,
    Rescue,
    Storage,
    Vendor,
}

/// Ironic's name for a console that is IPMI's serial-over-LAN.
pub const SERIAL_OVER_LAN: &str = "ipmitool-socat";

impl Interface {
    /// By Ironic's names, the default first. One that starts with `no-` means that the part is off.
    pub fn offered(self, driver: Driver) -> &'static [&'static str] {
        if let Some((_, offered)) = driver.interfaces.iter().find(|(interface, _)| *interface == self) {
            return offered;
        }
        match self {
            Self::Bios => &["no-bios"],
            Self::Boot => &["ipxe", "http-ipxe"],
            Self::Console => &["no-console"],
            Self::Deploy => &["direct", "ramdisk", "custom-agent"],
            Self::Firmware => &["no-firmware"],
            Self::Inspect => &["agent", "no-inspect"],
            Self::Management | Self::Power => std::slice::from_ref(&driver.0.name),
            Self::Network | Self::Storage => &["noop"],
            Self::Raid => &["agent", "no-raid"],
            Self::Rescue => &["no-rescue", "agent"],
            Self::Vendor => &["no-vendor"],
        }
    }

    /// The driver's default.
    pub fn implementation(self, driver: Driver) -> &'static str {
        self.offered(driver)[0]
    }
}
