//! Tells a machine's disks from its block devices, some of which are only a further path to a disk, or
//! a BMC's virtual media.

use ironlease_disk_image::Content;

use crate::disk::Disk;
use crate::host::Host;
use crate::inventory::DiskFacts;

/// In the vendor and model that BMCs give their USB drives: AMI's, ATEN's and most others, then Dell's,
/// HPE's, Cisco's, and Linux's own in OpenBMC.
const BMC_NAMES: [&str; 5] = ["virtual", "idrac", "lun 00 media", "-mapped", "file-stor gadget"];
/// Of the agent's own ISO, the floppy on which Ironic hands an agent its parameters, and a config drive.
const MEDIUM_LABELS: [&str; 3] = ["IRONLEASE", "ir-vfd-dev", crate::config_drive::LABEL];

/// Each disk is described by its first path.
pub fn disks(host: &Host, devices: Vec<DiskFacts>) -> Vec<DiskFacts> {
    let mut disks: Vec<DiskFacts> = Vec::new();
    for device in devices.into_iter().filter(|device| !is_virtual_medium(host, device)) {
        let own = identity(&device);
        match disks.iter_mut().find(|disk| own.is_some() && identity(disk) == own) {
            Some(disk) => disk.other_paths.push(device),
            None => disks.push(device),
        }
    }
    disks
}

/// What all paths to a disk share. Two disks that were taken for one would leave one unerased, so there
/// is none where names are often copies and a second path cannot be: the kernel joins NVMe's paths itself.
fn identity(device: &DiskFacts) -> Option<(&String, Option<&String>, u64)> {
    let has_one_path = matches!(device.tran.as_deref(), Some("usb" | "sata" | "nvme"));
    let wwn = device.wwn_with_extension.as_ref().or(device.wwn.as_ref())?;
    // A WWN's first digit only names its format.
    let is_placeholder = wwn.trim_start_matches("0x").chars().skip(1).all(|digit| digit == '0');
    (!has_one_path && !is_placeholder).then_some((wwn, device.serial.as_ref(), device.size))
}

/// A device that cannot be read counts as a disk, and so fails its cleaning.
fn is_virtual_medium(host: &Host, device: &DiskFacts) -> bool {
    if device.tran.as_deref() != Some("usb") {
        return false;
    }
    let is_a_bmcs = |name: &String| BMC_NAMES.iter().any(|words| name.to_lowercase().contains(words));
    // A tenant can give any label to a disk that it can write to.
    let is_labelled =
        |disk: Disk| MEDIUM_LABELS.iter().any(|label| disk.has_label(0..disk.size, label).unwrap_or(false));
    device.vendor.iter().chain(&device.model).any(is_a_bmcs)
        || (device.is_read_only && host.open(device).is_ok_and(is_labelled))
}
