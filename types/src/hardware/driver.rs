//! What a driver can do. Each states that in its own module, and decisions read it here without depending on any.

use std::fmt;
use std::ops::Deref;
use std::sync::LazyLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value};
use strum::{IntoEnumIterator, ParseError};

use super::{BmcAddress, BootDevice, Interface};
use crate::Evidence;

/// Ironic's "hardware type": a name for a node's `driver` field, and what a node with it can do.
pub struct HardwareType {
    pub name: &'static str,
    /// The oldest stored format whose readers know the name.
    pub format: u32,
    /// False if no real machine is behind it, so that nothing is booted, written or erased.
    pub has_machine: bool,
    /// By Ironic's names, the default first. One that is left out offers what it does for any machine.
    pub interfaces: &'static [(Interface, &'static [&'static str])],
    pub features: &'static [Feature],
    pub boot_devices: &'static [BootDevice],
    /// The keys of `driver_info` that it reads, each with its description. The first is the BMC's address.
    pub properties: &'static [(&'static str, &'static str)],
    /// Checks that `driver_info` says how to reach the BMC, without any I/O.
    pub validate: fn(&Map<String, Value>) -> Result<(), Evidence>,
    /// By this, a second node for one machine is known.
    pub address: fn(&Map<String, Value>) -> Option<BmcAddress>,
}

impl HardwareType {
    /// A BMC that controls only the power and the boot device.
    pub const fn named(name: &'static str, format: u32) -> Self {
        Self {
            name,
            format,
            has_machine: true,
            interfaces: &[],
            features: &[],
            boot_devices: &[BootDevice::Pxe, BootDevice::Disk, BootDevice::Cdrom, BootDevice::Bios],
            properties: &[],
            validate: |_| Ok(()),
            address: |_| None,
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }
}

/// What only some BMCs can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Nmi,
    ListIndicators,
    SetIndicators,
    SecureBoot,
    VirtualMedia,
    /// It lists its machine's hardware, and so its ports.
    Inventory,
    /// The clean steps for the BIOS, RAID and firmware.
    Jobs,
}

/// Hardware types that a linked crate registers, with `inventory::submit!`.
pub struct Registered(pub &'static [&'static [HardwareType]]);

inventory::collect!(Registered);

/// A registered hardware type. It is written and compared as its name.
#[derive(Clone, Copy)]
pub struct Driver(pub(super) &'static HardwareType);

static DRIVERS: LazyLock<Vec<Driver>> = LazyLock::new(|| {
    assert!(
        inventory::iter::<Registered>().next().is_some(),
        "a program that reads nodes must link the drivers"
    );
    inventory::iter::<Registered>()
        .flat_map(|registered| registered.0)
        .copied()
        .flatten()
        .map(Driver)
        .collect()
});

impl IntoEnumIterator for Driver {
    type Iterator = std::iter::Copied<std::slice::Iter<'static, Self>>;

    fn iter() -> Self::Iterator {
        DRIVERS.iter().copied()
    }
}

/// The first that is registered.
impl Default for Driver {
    fn default() -> Self {
        DRIVERS[0]
    }
}

impl Driver {
    pub const fn of(hardware_type: &'static HardwareType) -> Self {
        Self(hardware_type)
    }
}

impl Deref for Driver {
    type Target = HardwareType;

    fn deref(&self) -> &HardwareType {
        self.0
    }
}

impl PartialEq for Driver {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Driver {}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl std::str::FromStr for Driver {
    type Err = ParseError;

    fn from_str(name: &str) -> Result<Self, ParseError> {
        Self::iter().find(|driver| driver.name == name).ok_or(ParseError::VariantNotFound)
    }
}

impl Serialize for Driver {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for Driver {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        static NAMES: LazyLock<Vec<&str>> =
            LazyLock::new(|| Driver::iter().map(|driver| driver.name).collect());
        let name = String::deserialize(deserializer)?;
        name.parse().map_err(|_| de::Error::unknown_variant(&name, &NAMES))
    }
}
