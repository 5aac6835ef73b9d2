//! Edits GUID partition tables.

use std::ops::Range;

use gptman::GPTPartitionEntry;
use ironlease_disk_image::partitions::{ENTRY_BYTES, Found, Gpt};
use ironlease_types::agent::Result;
use uuid::{Uuid, uuid};

use super::unwritable;
use crate::disk::{Cursor, Disk};

const LINUX_DATA: Uuid = uuid!("0fc63daf-8483-4772-8e79-3d69d8477de4");

/// `None` unless the disk's primary table is sound.
pub fn read(disk: &Disk) -> Result<Option<Gpt>> {
    let Found::Table(gpt) = Gpt::find(disk, disk.sector_bytes, 1)? else { return Ok(None) };
    Ok(Some(gpt).filter(|gpt| fits(gpt, disk)))
}

/// Whether every partition lies between the table and the place for its backup.
fn fits(gpt: &Gpt, disk: &Disk) -> bool {
    let usable = gpt.header.first_usable_lba..backup_array_lba(gpt, disk);
    let array = gpt.header.partition_entry_lba;
    array >= 2
        && array + array_sectors(gpt, disk) <= usable.start
        && !usable.is_empty()
        && gpt.entries.iter().filter(|entry| entry.is_used()).all(|entry| {
            usable.start <= entry.starting_lba && (entry.starting_lba..usable.end).contains(&entry.ending_lba)
        })
}

fn array_sectors(gpt: &Gpt, disk: &Disk) -> u64 {
    u64::from(gpt.header.number_of_partition_entries * ENTRY_BYTES).div_ceil(disk.sector_bytes)
}

fn backup_array_lba(gpt: &Gpt, disk: &Disk) -> u64 {
    (disk.size / disk.sector_bytes).saturating_sub(1 + array_sectors(gpt, disk))
}

pub fn usable_bytes(gpt: &Gpt, disk: &Disk) -> Range<u64> {
    gpt.header.first_usable_lba * disk.sector_bytes..backup_array_lba(gpt, disk) * disk.sector_bytes
}

pub fn remove(gpt: &mut Gpt, number: u32) {
    gpt.entries[number as usize - 1] = GPTPartitionEntry::empty();
}

pub fn add(gpt: &mut Gpt, sectors: Range<u64>, name: &str) -> Option<()> {
    *gpt.entries.iter_mut().find(|entry| entry.is_unused())? = GPTPartitionEntry {
        partition_type_guid: LINUX_DATA.to_bytes_le(),
        unique_partition_guid: crate::random_uuid().to_bytes_le(),
        starting_lba: sectors.start,
        ending_lba: sectors.end - 1,
        attribute_bits: 0,
        partition_name: name.into(),
    };
    Some(())
}

pub fn write(gpt: &mut Gpt, disk: &Disk) -> Result<()> {
    gpt.header.backup_lba = disk.size / disk.sector_bytes - 1;
    gpt.header.last_usable_lba = backup_array_lba(gpt, disk) - 1;
    let mut backup = gpt.header.clone();
    (backup.primary_lba, backup.backup_lba) = (gpt.header.backup_lba, 1);
    backup.partition_entry_lba = backup_array_lba(gpt, disk);
    // A header fills only the start of its sector, and the rest must be zeros.
    disk.zero(backup.partition_entry_lba * disk.sector_bytes..disk.size)?;
    for header in [&mut backup, &mut gpt.header] {
        let mut stream = std::io::BufWriter::new(Cursor { disk, position: 0 });
        header.write_into(&mut stream, disk.sector_bytes, &gpt.entries).map_err(unwritable)?;
        std::io::Write::flush(&mut stream).map_err(unwritable)?;
    }
    Ok(())
}
