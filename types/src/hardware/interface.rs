//! The parts of an Ironic driver, and which implementations of each our drivers have.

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

impl Interface {
    /// By Ironic's names, the default first. One that starts with `no-` means that the part is off.
    pub const fn offered(self, driver: Driver) -> &'static [&'static str] {
        use Driver::*;
        match (self, driver) {
            (Self::Network, FakeHardware) => &["noop", "flat"],
            (Self::Storage, FakeHardware) => &["noop", "fake"],
            (Self::Network | Self::Storage, _) => &["noop"],
            (Self::Bios, FakeHardware) => &["fake", "no-bios"],
            (Self::Console, FakeHardware) => &["fake", "no-console"],
            (Self::Deploy, FakeHardware) => &["fake", "direct", "ramdisk", "custom-agent"],
            (Self::Firmware, FakeHardware) => &["fake", "no-firmware"],
            (Self::Inspect, FakeHardware) => &["fake", "no-inspect"],
            (Self::Raid, FakeHardware) => &["fake", "no-raid"],
            (Self::Rescue, FakeHardware) => &["fake", "no-rescue"],
            (Self::Vendor, FakeHardware) => &["fake", "no-vendor"],
            (Self::Boot | Self::Management | Self::Power, FakeHardware) => &["fake"],
            (Self::Bios, Redfish) => &["redfish", "no-bios"],
            (Self::Bios, Idrac) => &["idrac-redfish", "redfish", "no-bios"],
            (Self::Bios, Ipmi) => &["no-bios"],
            (Self::Boot, Redfish) => &["redfish-virtual-media", "ipxe", "http-ipxe"],
            (Self::Boot, Idrac) => {
                &["idrac-redfish-virtual-media", "redfish-virtual-media", "ipxe", "http-ipxe"]
            }
            (Self::Boot, Ipmi) => &["ipxe", "http-ipxe"],
            (Self::Console, _) => &["no-console"],
            (Self::Deploy, Redfish) => &["ramdisk", "direct", "custom-agent"],
            (Self::Deploy, Idrac | Ipmi) => &["direct", "ramdisk", "custom-agent"],
            (Self::Firmware, Redfish | Idrac) => &["redfish", "no-firmware"],
            (Self::Firmware, Ipmi) => &["no-firmware"],
            (Self::Inspect, Redfish) => &["redfish", "agent", "no-inspect"],
            (Self::Inspect, Idrac) => &["idrac-redfish", "redfish", "agent", "no-inspect"],
            (Self::Inspect, Ipmi) => &["agent", "no-inspect"],
            (Self::Management | Self::Power, Redfish) => &["redfish"],
            (Self::Management | Self::Power, Idrac) => &["idrac-redfish", "redfish"],
            (Self::Management | Self::Power, Ipmi) => &["ipmitool"],
            (Self::Raid, Redfish) => &["redfish", "agent", "no-raid"],
            (Self::Raid, Idrac) => &["idrac-redfish", "redfish", "agent", "no-raid"],
            (Self::Raid, Ipmi) => &["agent", "no-raid"],
            (Self::Rescue, _) => &["no-rescue", "agent"],
            (Self::Vendor, Idrac) => &["no-vendor", "idrac-redfish"],
            (Self::Vendor, _) => &["no-vendor"],
        }
    }

    /// The driver's default.
    pub const fn implementation(self, driver: Driver) -> &'static str {
        self.offered(driver)[0]
    }
}
