//! Edits master boot records.

use std::io::Cursor;
use std::ops::Range;

use ironlease_disk_image::partitions::Mbr;
use ironlease_types::agent::Result;
use mbrman::{CHS, MBRPartitionEntry};

use super::unwritable;
use crate::disk::Disk;

const LINUX: u8 = 0x83;

/// `None` unless it protects a GPT, or its primary partitions are all on the disk.
pub fn read(disk: &Disk) -> Result<Option<Mbr>> {
    let is_on_disk = |(_, entry): (usize, &MBRPartitionEntry)| {
        entry.is_unused()
            || (u64::from(entry.starting_lba) + u64::from(entry.sectors)) * disk.sector_bytes <= disk.size
    };
    let mbr = Mbr::find(disk, disk.sector_bytes)?;
    Ok(mbr.filter(|mbr| mbr.protects_gpt() || mbr.header.iter().all(is_on_disk)))
}

/// A logical partition stays, since removing one renumbers those after it.
pub fn remove(mbr: &mut Mbr, number: u32) {
    if let Some(entry) = mbr.header.get_mut(number as usize) {
        *entry = MBRPartitionEntry::empty();
    }
}

pub fn add(mbr: &mut Mbr, sectors: Range<u64>) -> Option<()> {
    let beyond_chs = CHS::new(1023, 254, 63);
    *mbr.header.iter_mut().find(|(_, entry)| entry.sectors == 0)?.1 = MBRPartitionEntry {
        boot: mbrman::BOOT_INACTIVE,
        first_chs: beyond_chs,
        sys: LINUX,
        last_chs: beyond_chs,
        starting_lba: sectors.start.try_into().ok()?,
        sectors: (sectors.end - sectors.start).try_into().ok()?,
    };
    Some(())
}

/// Stretches a protective record over the disk. A hybrid one is left as it is.
pub fn protect_whole(mbr: &mut Mbr, disk: &Disk) -> Result<()> {
    let mut used: Vec<_> = mbr.header.iter_mut().filter(|(_, entry)| entry.is_used()).collect();
    if let [(_, only)] = &mut used[..] {
        only.sectors = (disk.size / disk.sector_bytes - 1).try_into().unwrap_or(u32::MAX);
    }
    write(mbr, disk)
}

pub fn write(mbr: &Mbr, disk: &Disk) -> Result<()> {
    let mut record = Cursor::new(Vec::new());
    mbr.header.write_into(&mut record).map_err(unwritable)?;
    disk.write(0, record.get_ref())
}

/// An MBR counts sectors in 32 bits.
pub fn usable_bytes(disk: &Disk) -> Range<u64> {
    0..disk.size.min(u64::from(u32::MAX) * disk.sector_bytes)
}
