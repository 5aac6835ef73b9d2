//! What a machine is made of, in the shape that ironic-python-agent reports.

use ironlease_types::hardware::BootMode;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Inventory {
    pub interfaces: Vec<Interface>,
    pub cpu: Cpu,
    pub disks: Vec<DiskFacts>,
    pub memory: Memory,
    pub pci_devices: Vec<PciDevice>,
    pub bmc_address: Option<String>,
    pub bmc_v6address: Option<String>,
    pub system_vendor: SystemVendor,
    pub boot: Boot,
    pub hostname: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Interface {
    pub name: String,
    pub mac_address: String,
    pub ipv4_address: Option<String>,
    pub ipv6_address: Option<String>,
    pub has_carrier: bool,
    pub vendor: Option<String>,
    pub product: Option<String>,
    pub speed_mbps: Option<u32>,
    pub pci_address: Option<String>,
    pub driver: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Cpu {
    pub model_name: String,
    /// In MHz.
    pub frequency: String,
    pub count: usize,
    pub architecture: String,
    pub flags: Vec<String>,
    pub socket_count: usize,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct DiskFacts {
    /// As the machine calls it, such as `/dev/sda`.
    pub name: String,
    pub model: Option<String>,
    /// In bytes.
    pub size: u64,
    pub rotational: bool,
    pub wwn: Option<String>,
    pub serial: Option<String>,
    pub vendor: Option<String>,
    pub wwn_with_extension: Option<String>,
    pub wwn_vendor_extension: Option<String>,
    pub hctl: Option<String>,
    pub by_path: Option<String>,
    /// Bytes in a sector, despite the name.
    pub logical_sectors: u64,
    pub physical_sectors: u64,
    pub tran: Option<String>,
    /// Read only for an inspection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<DiskHealth>,
    #[serde(skip)]
    pub is_read_only: bool,
    /// The further devices that lead to the same disk.
    #[serde(skip)]
    pub other_paths: Vec<Self>,
}

impl DiskFacts {
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.other_paths)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Memory {
    /// Bytes that the kernel can use.
    pub total: u64,
    pub physical_mb: u64,
    pub modules: Vec<MemoryModule>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct MemoryModule {
    pub slot: Option<String>,
    pub size_mb: u64,
    pub manufacturer: Option<String>,
    pub part_number: Option<String>,
    pub serial: Option<String>,
}

/// Its numbers are hexadecimal, with no `0x`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PciDevice {
    pub bus: String,
    pub vendor_id: String,
    pub product_id: String,
    pub class: String,
    pub revision: Option<String>,
}

/// What a disk says of itself, by SMART or in NVMe's health log.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DiskHealth {
    /// Why it expects to fail.
    pub failure: Option<String>,
    pub power_on_hours: Option<u64>,
    /// Sectors that were replaced or cannot be read, or NVMe's media errors.
    pub media_errors: Option<u64>,
    /// Of the writes that it was made for.
    pub percent_used: Option<u8>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct SystemVendor {
    pub product_name: String,
    pub serial_number: String,
    pub manufacturer: String,
    pub firmware: Firmware,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Firmware {
    pub vendor: String,
    pub version: String,
    pub build_date: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Boot {
    pub current_boot_mode: BootMode,
    pub pxe_interface: Option<String>,
}

impl Default for Boot {
    fn default() -> Self {
        Self { current_boot_mode: BootMode::Bios, pxe_interface: None }
    }
}
