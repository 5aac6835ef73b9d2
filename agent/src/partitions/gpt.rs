//! GUID partition tables.

use std::io::Cursor;
use std::ops::Range;

use gptman::{GPTHeader, GPTPartitionEntry};
use uuid::{Uuid, uuid};

use super::{Kind, Partition, Signature, unwritable};
use crate::disk::{Content, Disk};
use crate::error::Result;

pub const EFI_SYSTEM: Uuid = uuid!("c12a7328-f81f-11d2-ba4b-00a0c93ec93b");
const LINUX_DATA: Uuid = uuid!("0fc63daf-8483-4772-8e79-3d69d8477de4");
const ENTRY_BYTES: u32 = 128;
const MAX_ENTRIES: u32 = 4096;

pub struct Gpt {
    header: GPTHeader,
    entries: Vec<GPTPartitionEntry>,
    sector_bytes: u64,
}

pub enum Found {
    Table(Gpt),
    /// The entries lie beyond what there is to read.
    HeaderOnly {
        entries_end: u64,
    },
    Nothing,
}

impl Gpt {
    /// `None` unless the disk's primary table is sound.
    pub fn read(disk: &Disk) -> Result<Option<Self>> {
        let Found::Table(gpt) = Self::find(disk, disk.sector_bytes, 1)? else { return Ok(None) };
        Ok(gpt.fits(disk).then_some(gpt))
    }

    /// Reads the table whose header is in `sector`, and checks only that it is whole.
    pub fn find(content: &impl Content, sector_bytes: u64, sector: u64) -> Result<Found> {
        let header = content.bytes_at(sector * sector_bytes, 512)?;
        let header =
            header.and_then(|bytes| GPTHeader::read_from(&mut Cursor::new(bytes)).ok()).filter(|header| {
                header.primary_lba == sector
                    && header.size_of_partition_entry == ENTRY_BYTES
                    && (1..=MAX_ENTRIES).contains(&header.number_of_partition_entries)
            });
        let Some(header) = header else { return Ok(Found::Nothing) };
        let start = header.partition_entry_lba.saturating_mul(sector_bytes);
        let bytes = header.number_of_partition_entries * ENTRY_BYTES;
        let Some(mut array) = content.bytes_at(start, bytes as usize)? else {
            return Ok(Found::HeaderOnly { entries_end: start.saturating_add(bytes.into()) });
        };
        // gptman reads a little past the end of each entry.
        array.resize(array.len() + size_of::<GPTPartitionEntry>(), 0);
        let mut in_array = header.clone();
        in_array.partition_entry_lba = 0;
        let entries = in_array.read_partitions(&mut Cursor::new(array), sector_bytes);
        Ok(entries.map_or(Found::Nothing, |entries| Found::Table(Self { header, entries, sector_bytes })))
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

    pub fn listed(&self) -> Vec<Partition> {
        let offset = |sector: u64| sector.saturating_mul(self.sector_bytes);
        let used = self.entries.iter().zip(1..).filter(|(entry, _)| entry.is_used());
        used.map(|(entry, number)| Partition {
            number,
            bytes: offset(entry.starting_lba)..offset(entry.ending_lba.saturating_add(1)),
            kind: Kind::Gpt(Uuid::from_bytes_le(entry.partition_type_guid)),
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
