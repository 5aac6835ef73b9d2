//! This machine's disks, with the facts that udev would give them.

use std::path::Path;

use ironlease_agent::inventory::DiskFacts;

use super::sysfs::{self, number, text};

/// Leaves out what holds no tenant's data: optical and floppy drives, an eMMC's areas for firmware, empty
/// slots, and devices that are only software.
pub fn list(block_devices: &Path) -> Vec<DiskFacts> {
    let is_disk = |path: &Path| {
        let name = sysfs::name(path);
        let is_drive = ["sr", "fd"].iter().any(|prefix| name.starts_with(prefix));
        let is_firmware = name.starts_with("mmcblk") && (name.contains("boot") || name.ends_with("rpmb"));
        path.join("device").exists() && !is_drive && !is_firmware && number(path.join("hidden")) != Some(1)
    };
    let paths = sysfs::entries(block_devices);
    paths
        .iter()
        .filter(|path| is_disk(path))
        .map(|path| describe(path))
        .filter(|disk| disk.size > 0)
        .collect()
}

/// A raw namespace has its block device itself. In `sector` and `fsdax` mode its holder has it.
pub fn diskless_namespaces(nvdimm_devices: &Path) -> Vec<DiskFacts> {
    let has_disk = |device: &Path| !sysfs::entries(device.join("block")).is_empty();
    let is_diskless = |path: &Path| {
        let holder = text(path.join("holder")).map(|holder| nvdimm_devices.join(holder));
        !has_disk(path) && !holder.is_some_and(|holder| has_disk(&holder))
    };
    sysfs::entries(nvdimm_devices)
        .iter()
        .filter(|path| sysfs::name(path).starts_with("namespace") && is_diskless(path))
        .map(|path| DiskFacts {
            name: sysfs::name(path),
            size: number(path.join("size")).unwrap_or(0),
            tran: Some("pmem".into()),
            ..DiskFacts::default()
        })
        // Each region has an empty one, from which the next is made.
        .filter(|namespace| namespace.size > 0)
        .collect()
}

fn describe(path: &Path) -> DiskFacts {
    let (name, device) = (sysfs::name(path), path.join("device"));
    let lineage = sysfs::lineage(&device);
    let hctl = lineage.first().filter(|name| name.matches(':').count() == 3).cloned();
    let passes = |prefix: &str| lineage.iter().any(|name| name.starts_with(prefix));
    let transports = [
        ("nvme", "nvme"),
        ("usb", "usb"),
        ("ata", "sata"),
        ("end_device", "sas"),
        ("rport", "fc"),
        ("mmc", "mmc"),
        ("ndbus", "pmem"),
    ];
    let tran = transports.into_iter().find(|(prefix, _)| passes(prefix)).map(|(_, transport)| transport);
    let id = text(path.join("wwid")).or_else(|| text(device.join("wwid")));
    // udev splits a SCSI name after sixteen digits, and keeps an NVMe one whole. An EUI names a SCSI disk as well..
    let (wwn, extension) = match id.as_deref().and_then(|id| id.strip_prefix("naa.")?.split_at_checked(16)) {
        Some((first, rest)) => (Some(format!("0x{first}")), rest),
        None => (id.clone().filter(|id| tran == Some("nvme") || id.starts_with("eui.")), ""),
    };
    let route = match tran {
        Some("nvme") => text(path.join("nsid")).map(|namespace| format!("-nvme-{namespace}")),
        Some("sata") => ata_port(&device).map(|port| format!("-ata-{port}")),
        Some(_) => None,
        None => Some(
            hctl.as_ref()
                .and_then(|hctl| hctl.split_once(':'))
                .map_or(String::new(), |(_, rest)| format!("-scsi-0:{rest}")),
        ),
    };
    DiskFacts {
        health: None,
        name: format!("/dev/{}", name.replace('!', "/")),
        model: text(device.join("model")),
        size: number::<u64>(path.join("size")).unwrap_or(0) * 512,
        rotational: number(path.join("queue/rotational")) == Some(1),
        serial: text(device.join("serial"))
            .or_else(|| text(path.join("serial")))
            .or_else(|| scsi_serial(&device)),
        vendor: text(device.join("vendor")),
        wwn_with_extension: wwn.as_ref().map(|wwn| format!("{wwn}{extension}")),
        wwn_vendor_extension: (!extension.is_empty()).then(|| format!("0x{extension}")),
        wwn,
        hctl,
        by_path: sysfs::pci_address(&lineage)
            .zip(route)
            .map(|(pci, route)| format!("/dev/disk/by-path/pci-{pci}{route}")),
        logical_sectors: number(path.join("queue/logical_block_size")).unwrap_or(512),
        physical_sectors: number(path.join("queue/physical_block_size")).unwrap_or(512),
        tran: tran.map(str::to_owned),
        is_read_only: number(path.join("ro")) == Some(1),
        other_paths: Vec::new(),
    }
}

fn scsi_serial(device: &Path) -> Option<String> {
    let page = std::fs::read(device.join("vpd_pg80")).ok()?;
    Some(String::from_utf8_lossy(page.get(4..)?).trim_matches([' ', '\0']).to_owned())
}

fn ata_port(device: &Path) -> Option<String> {
    let device = device.canonicalize().ok()?;
    device.ancestors().find_map(|port| text(port.join("ata_port").join(sysfs::name(port)).join("port_no")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_with_data_and_no_block_device_is_found() {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in [
            ("region0/size", "8192"),
            ("namespace0.0/size", "4096"),
            ("namespace0.0/block/pmem0", ""),
            ("namespace0.1/size", "0"),
            ("namespace1.0/size", "4096"),
            ("namespace1.0/holder", "pfn1.0\n"),
            ("pfn1.0/block/pmem1", ""),
            ("namespace2.0/size", "4096"),
            ("namespace2.0/holder", "dax2.0\n"),
            ("dax2.0/size", "4096"),
            ("namespace3.0/size", "4096"),
            ("namespace3.0/holder", "\n"),
        ] {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let found: Vec<_> = diskless_namespaces(root.path()).into_iter().map(|it| it.name).collect();
        assert_eq!(found, ["namespace2.0", "namespace3.0"]);
    }

    #[test]
    fn disks_are_described_and_other_block_devices_left_out() {
        let root = tempfile::tempdir().unwrap();
        let put = |path: &str, content: &[u8]| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        };
        let device = "devices/pci0000:00/0000:00:1f.2/host4/target4:2:1/4:2:1:0";
        put(&format!("{device}/wwid"), b"naa.600508b1001c4d41b6e2f3a4c5d6e7f8\n");
        put(&format!("{device}/vpd_pg80"), b"\0\x80\0\x08  PX42\0\0");
        put("block/loop0/size", b"8");
        let stick = "devices/pci0000:00/0000:00:14.0/usb2/2-1/2-1:1.0/host6/target6:0:0/6:0:0:0";
        let card = "devices/pci0000:00/0000:00:1a.0/mmc_host/mmc0/mmc0:0001";
        let memory = "devices/LNXSYSTM:00/LNXSYBUS:00/ACPI0012:00/ndbus0/region0/namespace0.0";
        for (name, device, sectors, read_only) in [
            ("sda", device, "2048", "0"),
            ("sdb", device, "0", "0"),
            ("sdc", stick, "8", "1"),
            ("sr0", device, "8", "0"),
            ("pmem0", memory, "8", "0"),
            ("mmcblk0", card, "8", "0"),
            ("mmcblk0boot0", card, "8", "1"),
        ] {
            put(&format!("{device}/uevent"), b"");
            put(&format!("block/{name}/size"), sectors.as_bytes());
            put(&format!("block/{name}/ro"), read_only.as_bytes());
            std::os::unix::fs::symlink(
                root.path().join(device),
                root.path().join("block").join(name).join("device"),
            )
            .unwrap();
        }
        let [disk, others @ ..] = &list(&root.path().join("block"))[..] else { panic!("there is no disk") };
        assert_eq!(
            others
                .iter()
                .map(|disk| (&*disk.name, disk.tran.as_deref(), disk.is_read_only))
                .collect::<Vec<_>>(),
            [
                ("/dev/sdc", Some("usb"), true),
                ("/dev/pmem0", Some("pmem"), false),
                ("/dev/mmcblk0", Some("mmc"), false)
            ]
        );
        assert_eq!((&*disk.name, disk.size), ("/dev/sda", 1 << 20));
        assert_eq!(
            [&disk.serial, &disk.wwn, &disk.wwn_vendor_extension, &disk.hctl, &disk.by_path]
                .map(|fact| fact.as_deref().unwrap()),
            [
                "PX42",
                "0x600508b1001c4d41",
                "0xb6e2f3a4c5d6e7f8",
                "4:2:1:0",
                "/dev/disk/by-path/pci-0000:00:1f.2-scsi-0:2:1:0"
            ]
        );
    }
}
