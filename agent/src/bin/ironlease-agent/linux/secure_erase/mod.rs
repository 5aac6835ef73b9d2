//! Has a device erase itself, which also reaches the spare blocks that an overwrite cannot.

mod ata;
mod nvme;

use std::fs::File;
use std::io;

use ironlease_agent::EraseMethods;
use ironlease_agent::inventory::DiskFacts;
use nix::libc::{ENOTTY, EOPNOTSUPP};

use super::ioctl;

/// Returns the method's name, or `None` if the device has none that is allowed.
pub fn erase(device: &File, disk: &DiskFacts, allowed: EraseMethods) -> io::Result<Option<&'static str>> {
    match (disk.tran.as_deref(), disk.vendor.as_deref()) {
        (Some("nvme"), _) if allowed.nvme => nvme::format(device),
        // A USB bridge may pass the password on and not the erase, which would leave the disk locked.
        (Some("sata" | "sas"), Some("ATA")) if allowed.ata => ata::erase(device),
        _ => match ioctl::secure_discard(device, disk.size) {
            Err(error) if matches!(error.raw_os_error(), Some(EOPNOTSUPP | ENOTTY)) => Ok(None),
            outcome => outcome.map(|()| Some("secure discard")),
        },
    }
}
