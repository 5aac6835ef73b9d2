//! This machine's inventory.

use std::collections::BTreeSet;
use std::path::Path;

use ironlease_agent::inventory::{Boot, Cpu, Firmware, Interface, Inventory, Memory, SystemVendor};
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
        memory: memory(),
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
fn values<'a>(listing: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let fields = listing.lines().filter_map(|line| line.split_once(':'));
    fields.filter(move |(found, _)| found.trim() == name).map(|(_, value)| value.trim())
}

fn cpu(listing: &str) -> Cpu {
    let first = |name| values(listing, name).next().unwrap_or_default().to_owned();
    Cpu {
        model_name: first("model name"),
        frequency: first("cpu MHz"),
        count: values(listing, "processor").count(),
        architecture: std::env::consts::ARCH.into(),
        flags: (first("flags") + &first("Features")).split_whitespace().map(str::to_owned).collect(),
        socket_count: values(listing, "physical id").collect::<BTreeSet<_>>().len().max(1),
    }
}

fn memory() -> Memory {
    let listing = text("/proc/meminfo").unwrap_or_default();
    let kib = values(&listing, "MemTotal").find_map(|value| value.strip_suffix(" kB")?.parse::<u64>().ok());
    let total = kib.unwrap_or(0) << 10;
    let modules = memory_modules_mib(&std::fs::read("/sys/firmware/dmi/tables/DMI").unwrap_or_default());
    Memory { total, physical_mb: modules.max(total >> 20) }
}

/// Sums the memory devices in an SMBIOS table. Each record is followed by strings and two zeros.
fn memory_modules_mib(mut table: &[u8]) -> u64 {
    const MEMORY_DEVICE: u8 = 17;
    let mut total = 0;
    while let [kind, length, ..] = *table
        && let Some((record, rest)) = table.split_at_checked(length.into())
        && let Some(strings) = rest.windows(2).position(|pair| pair == [0, 0])
    {
        let field = |range| {
            record
                .get(range)
                .map_or(0, |bytes: &[u8]| bytes.iter().rfold(0, |sum, byte| (sum << 8) | u64::from(*byte)))
        };
        total += match field(0x0c..0x0e) {
            _ if kind != MEMORY_DEVICE => 0,
            0xffff => 0,
            0x7fff => field(0x1c..0x20),
            kib @ 0x8000.. => (kib & 0x7fff) >> 10,
            mib => mib,
        };
        table = &rest[strings + 2..];
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_modules_are_summed_in_all_their_units() {
        let record = |kind: u8, size: u16, extended: u32| {
            let mut record = [0; 0x20];
            record[..2].copy_from_slice(&[kind, 0x20]);
            record[0x0c..0x0e].copy_from_slice(&size.to_le_bytes());
            record[0x1c..].copy_from_slice(&extended.to_le_bytes());
            [&record[..], b"DIMM A\0\0"].concat()
        };
        let table = [
            record(4, 9, 0),
            record(17, 8192, 0),
            record(17, 0x7fff, 65536),
            record(17, 0xffff, 0),
            record(17, 0x8800, 0),
        ];
        assert_eq!(memory_modules_mib(&table.concat()), 8192 + 65536 + 2);
        assert_eq!(memory_modules_mib(&table.concat()[..90]), 8192);
    }
}
