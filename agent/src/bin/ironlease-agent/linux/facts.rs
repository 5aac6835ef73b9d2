//! This machine's inventory.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ironlease_agent::inventory::{Boot, Cpu, Firmware, Interface, Inventory, PciDevice, SystemVendor};
use ironlease_types::hardware::BootMode;
use nix::ifaddrs::getifaddrs;

use super::sysfs::{self, number, text};

const ETHERNET: u32 = 1;

pub fn inventory() -> Inventory {
    let dmi = |name: &str| text(format!("/sys/class/dmi/id/{name}")).unwrap_or_default();
    let is_uefi = Path::new("/sys/firmware/efi").exists();
    Inventory {
        interfaces: interfaces(),
        cpu: cpu(&text("/proc/cpuinfo").unwrap_or_default()),
        disks: super::disks(),
        memory: super::memory::describe(),
        pci_devices: pci_devices(),
        system_vendor: SystemVendor {
            product_name: dmi("product_name"),
            serial_number: dmi("product_serial"),
            manufacturer: dmi("sys_vendor"),
            firmware: Firmware {
                vendor: dmi("bios_vendor"),
                version: dmi("bios_version"),
                build_date: dmi("bios_date"),
            },
        },
        boot: Boot {
            current_boot_mode: if is_uefi { BootMode::Uefi } else { BootMode::Bios },
            pxe_interface: None,
        },
        hostname: text("/proc/sys/kernel/hostname").unwrap_or_default(),
        ..Inventory::default()
    }
}

/// Those that are Ethernet hardware.
pub fn interfaces() -> Vec<Interface> {
    let assigned: Vec<_> = getifaddrs().into_iter().flatten().collect();
    let describe = |path: &Path| {
        let (name, device) = (sysfs::name(path), path.join("device"));
        let addresses =
            || assigned.iter().filter(|found| found.interface_name == name).filter_map(|found| found.address);
        Some(Interface {
            // A card in a bond shows the bond's address as its own.
            mac_address: text(path.join("bonding_slave/perm_hwaddr")).or(text(path.join("address")))?,
            ipv4_address: addresses().find_map(|address| Some(address.as_sockaddr_in()?.ip().to_string())),
            ipv6_address: addresses()
                .filter_map(|address| Some(address.as_sockaddr_in6()?.ip()))
                .min_by_key(|address| address.is_unicast_link_local())
                .map(|address| address.to_string()),
            has_carrier: number(path.join("carrier")) == Some(1),
            vendor: text(device.join("vendor")),
            product: text(device.join("device")),
            speed_mbps: number(path.join("speed")),
            pci_address: sysfs::pci_address(&sysfs::lineage(&device)),
            driver: device.join("driver").read_link().ok().map(|driver| sysfs::name(&driver)),
            name,
        })
    };
    let is_hardware =
        |path: &Path| path.join("device").exists() && number(path.join("type")) == Some(ETHERNET);
    sysfs::entries("/sys/class/net")
        .iter()
        .filter(|path| is_hardware(path))
        .filter_map(|path| describe(path))
        .collect()
}

/// The values on lines such as `name : value`.
pub fn values<'a>(listing: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let fields = listing.lines().filter_map(|line| line.split_once(':'));
    fields.filter(move |(found, _)| found.trim() == name).map(|(_, value)| value.trim())
}

fn cpu(listing: &str) -> Cpu {
    let first = |name| values(listing, name).next().unwrap_or_default().to_owned();
    let socket = |cpu: &PathBuf| text(cpu.join("topology/physical_package_id"));
    let sockets = BTreeSet::from_iter(sysfs::entries("/sys/devices/system/cpu").iter().filter_map(socket));
    Cpu {
        model_name: first("model name"),
        frequency: first("cpu MHz"),
        count: values(listing, "processor").count(),
        architecture: std::env::consts::ARCH.into(),
        flags: (first("flags") + &first("Features")).split_whitespace().map(str::to_owned).collect(),
        socket_count: sockets.len().max(1),
    }
}

fn pci_devices() -> Vec<PciDevice> {
    let describe = |path: &Path| {
        let read = |name| Some(text(path.join(name))?.trim_start_matches("0x").to_owned());
        Some(PciDevice {
            bus: sysfs::name(path),
            vendor_id: read("vendor")?,
            product_id: read("device")?,
            class: read("class")?,
            revision: read("revision"),
        })
    };
    // A virtual function is no further device.
    let paths = sysfs::entries("/sys/bus/pci/devices");
    paths.iter().filter(|path| !path.join("physfn").exists()).filter_map(|path| describe(path)).collect()
}
