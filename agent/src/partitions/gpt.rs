//! GUID partition tables.

use std::io::Cursor;
use std::ops::Range;

use gptman::{GPTHeader, GPTPartitionEntry};
use uuid::{Uuid, uuid};

use super::{Partition, Signature, byte_range, unwritable};
use crate::disk::Disk;
use crate::error::Result;

pub const EFI_SYSTEM: Uuid = uuid!("c12a7328-f81f-11d2-ba4b-00a0c93ec93b");
pub const LINUX_DATA: Uuid = uuid!("0fc63daf-8483-4772-8e79-3d69d8477de4");
const ENTRY_BYTES: u32 = 128;
const MAX_ENTRIES: u32 = 4096;

pub struct Gpt {
    header: GPTHeader,
    entries: Vec<GPTPartitionEntry>,
}

impl Gpt {
    pub fn read(disk: &Disk) -> Result<Option<Self>> {
        let Some(sector) = read_sectors(disk, 1, 1)? else { return Ok(None) };
        let header = GPTHeader::read_from(&mut Cursor::new(sector)).ok().filter(|header| {
            header.primary_lba == 1
                && header.size_of_partition_entry == ENTRY_BYTES
                && (1..=MAX_ENTRIES).contains(&header.number_of_partition_entries)
        });
        let Some(header) = header else { return Ok(None) };
        let mut gpt = Self { header, entries: Vec::new() };
        let Some(mut array) = read_sectors(disk, gpt.header.partition_entry_lba, gpt.array_sectors(disk))?
        else {
            return Ok(None);
        };
        // gptman reads a little past the end of each entry.
        array.resize(array.len() + size_of::<GPTPartitionEntry>(), 0);
        let mut in_array = gpt.header.clone();
        in_array.partition_entry_lba = 0;
        let Ok(entries) = in_array.read_partitions(&mut Cursor::new(array), disk.sector_bytes) else {
            return Ok(None);
        };
        gpt.entries = entries;
        Ok(gpt.fits(disk).then_some(gpt))
    }

    /// Whether every partition lies between the table and the place for its backup.
    fn fits(&self, disk: &Disk) -> bool {
        let usable = self.header.first_usable_lba..self.backup_array_lba(disk);
        let array = self.header.partition_entry_lba;
        array >= 2
            && array + self.array_sectors(disk) <= usable.start
            && !usable.is_empty()
            && self.entries.iter().filter(|entry| entry.is_used()).all(|entry| {
                usable.start <= entry.starting_lba
                    && (entry.starting_lba..usable.end).contains(&entry.ending_lba)
            })
    }

    fn array_sectors(&self, disk: &Disk) -> u64 {
        u64::from(self.header.number_of_partition_entries * ENTRY_BYTES).div_ceil(disk.sector_bytes)
    }

    fn backup_array_lba(&self, disk: &Disk) -> u64 {
        (disk.size / disk.sector_bytes).saturating_sub(1 + self.array_sectors(disk))
    }

    pub fn usable_bytes(&self, disk: &Disk) -> Range<u64> {
        self.header.first_usable_lba * disk.sector_bytes..self.backup_array_lba(disk) * disk.sector_bytes
    }

    pub fn partitions(&self, disk: &Disk) -> Vec<Partition> {
        let used = self.entries.iter().zip(1..).filter(|(entry, _)| entry.is_used());
        used.map(|(entry, number)| Partition {
            number,
            bytes: entry.starting_lba * disk.sector_bytes..(entry.ending_lba + 1) * disk.sector_bytes,
            is_efi_system: entry.partition_type_guid == EFI_SYSTEM.to_bytes_le(),
            signature: Signature::Gpt(entry.unique_partition_guid),
        })
        .collect()
    }

    pub fn remove(&mut self, number: u32) {
        self.entries[number as usize - 1] = GPTPartitionEntry::empty();
    }

    pub fn add(&mut self, sectors: Range<u64>, name: &str) -> Option<()> {
        *self.entries.iter_mut().find(|entry| entry.is_unused())? = GPTPartitionEntry {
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
        self.header.backup_lba = disk.size / disk.sector_bytes - 1;
        self.header.last_usable_lba = self.backup_array_lba(disk) - 1;
        let mut backup = self.header.clone();
        (backup.primary_lba, backup.backup_lba) = (self.header.backup_lba, 1);
        backup.partition_entry_lba = self.backup_array_lba(disk);
        // A header fills only the start of its sector, and the rest must be zeros.
        disk.zero(backup.partition_entry_lba * disk.sector_bytes..disk.size)?;
        for header in [&mut backup, &mut self.header] {
            let mut stream = std::io::BufWriter::new(disk.cursor(0..disk.size));
            header.write_into(&mut stream, disk.sector_bytes, &self.entries).map_err(unwritable)?;
            std::io::Write::flush(&mut stream).map_err(unwritable)?;
        }
        Ok(())
    }
}

fn read_sectors(disk: &Disk, first: u64, count: u64) -> Result<Option<Vec<u8>>> {
    let Some(range) = byte_range(disk, first, count) else { return Ok(None) };
    let mut bytes = vec![0; crate::disk::length(&range)];
    disk.read(range.start, &mut bytes).map(|()| Some(bytes))
}
