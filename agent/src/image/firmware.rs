//! Whether a machine's firmware can boot an image.

use ironlease_disk_image::Content;
use ironlease_disk_image::layout::{Layout, check_sectors, damaged_table, unbootable};
use ironlease_disk_image::loaders;
use ironlease_types::agent::Result;
use ironlease_types::hardware::BootMode;

use crate::disk::Disk;
use crate::partitions::Table;
use crate::uefi;

pub struct Firmware {
    /// A conductor boots the agent in the mode in which the image is to boot.
    pub mode: BootMode,
    pub architecture: String,
}

impl Firmware {
    /// Checks all that the start of an image shows.
    pub(super) fn check_start(
        &self,
        image: &impl Content,
        bytes: Option<u64>,
        disk: &Disk,
    ) -> Result<Layout> {
        let layout = Layout::read(image, disk.sector_bytes)?;
        layout.sector_bytes(image, bytes)?.map_or(Ok(()), |own| check_sectors(own, disk.sector_bytes))?;
        bytes.map_or(Ok(()), |bytes| layout.check_length(bytes))?;
        layout.check_mode(self.mode).map(|()| layout)
    }

    /// Checks an image of `bytes` that is on the disk.
    pub(super) fn check_written(&self, disk: &Disk, bytes: u64) -> Result<()> {
        if self.check_start(disk, Some(bytes), disk)?.has_gpt() && Table::read(disk)?.is_none() {
            return Err(damaged_table());
        }
        if self.mode == BootMode::Uefi && uefi::find_loader(disk, &self.architecture)?.is_none() {
            return Err(unbootable(&format!(
                "has no boot loader for {} in its EFI system partition. Use an image for that architecture, \
                 with one of {} in a directory under \\EFI",
                self.architecture,
                loaders::names(&self.architecture).join(", ")
            )));
        }
        Ok(())
    }
}
