//! Edits GUID partition tables.

use std::ops::Range;

use gptman::GPTPartitionEntry;
use ironlease_disk_image::partitions::{self, ENTRY_BYTES, Found};
use ironlease_types::agent::Result;
use uuid::{Uuid, uuid};

use super::unwritable;
use crate::disk::Disk;

const LINUX_DATA: Uuid = uuid!("0fc63daf-8483-4772-8e79-3d69d8477de4");

/// A table that is sound for its disk.
pub struct Gpt(pub partitions::Gpt);

impl Gpt {
    /// `None` unless the disk's primary table is sound.
    pub fn read(disk: &Disk) -> Result<Option<Self>> {
        let Found::Table(gpt) = partitions::Gpt::find(disk, disk.sector_bytes, 1)? else { return Ok(None) };
        Ok(Some(Self(gpt)).filter(|gpt| gpt.fits(disk)))
    }

    /// Whether every partition lies between the table and the place for its backup.
    fn fits(&self, disk: &Disk) -> bool {
        let usable = self.0.header.first_usable_lba..self.backup_array_lba(disk);
        let array = self.0.header.partition_entry_lba;
        array >= 2
            && array + self.array_sectors(disk) <= usable.start
            && !usable.is_empty()
            && self.0.entries.iter().filter(|entry| entry.is_used()).all(|entry| {
                usable.start <= entry.starting_lba
                    && (entry.starting_lba..usable.end).contains(&entry.ending_lba)
            })
    }

    fn array_sectors(&self, disk: &Disk) -> u64 {
        u64::from(self.0.header.number_of_partition_entries * ENTRY_BYTES).div_ceil(disk.sector_bytes)
    }

    fn backup_array_lba(&self, disk: &Disk) -> u64 {
        (disk.size / disk.sector_bytes).saturating_sub(1 + self.array_sectors(disk))
    }

    pub fn usable_bytes(&self, disk: &Disk) -> Range<u64> {
        self.0.header.first_usable_lba * disk.sector_bytes..self.backup_array_lba(disk) * disk.sector_bytes
    }

    pub fn remove(&mut self, number: u32) {
        self.0.entries[number as usize - 1] = GPTPartitionEntry::empty();
    }

    pub fn add(&mut self, sectors: Range<u64>, name: &str) -> Option<()> {
        *self.0.entries.iter_mut().find(|entry| entry.is_unused())? = GPTPartitionEntry {
            partition_type_guid: LINUX_DATA.to_bytes_le(),
            unique_partition_guid: crate::random_uuid().to_bytes_le(),
            starting_lba: sectors.start,
            ending_lba: sectors.end - 1,
            attribute_bits: 0,
            partition_name: name.into(),
        };
        Some(())
    }

    pub fn write(&mut self, disk: &Disk) -> Result<()> {
        self.0.header.backup_lba = disk.size / disk.sector_bytes - 1;
        self.0.header.last_usable_lba = self.backup_array_lba(disk) - 1;
        let mut backup = self.0.header.clone();
        (backup.primary_lba, backup.backup_lba) = (self.0.header.backup_lba, 1);
        backup.partition_entry_lba = self.backup_array_lba(disk);
        // A header fills only the start of its sector, and the rest must be zeros.
        disk.zero(backup.partition_entry_lba * disk.sector_bytes..disk.size)?;
        for header in [&mut backup, &mut self.0.header] {
            let mut stream = std::io::BufWriter::new(disk.cursor(0..disk.size));
            header.write_into(&mut stream, disk.sector_bytes, &self.0.entries).map_err(unwritable)?;
            std::io::Write::flush(&mut stream).map_err(unwritable)?;
        }
        Ok(())
    }
}
