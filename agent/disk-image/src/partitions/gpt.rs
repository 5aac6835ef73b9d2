//! GUID partition tables.

use std::io::Cursor;

use gptman::{GPTHeader, GPTPartitionEntry};
use ironlease_types::agent::Result;
use uuid::{Uuid, uuid};

use super::{Kind, Partition, Signature};
use crate::Content;

pub const EFI_SYSTEM: Uuid = uuid!("c12a7328-f81f-11d2-ba4b-00a0c93ec93b");
pub const ENTRY_BYTES: u32 = 128;
const MAX_ENTRIES: u32 = 4096;

pub struct Gpt {
    pub header: GPTHeader,
    pub entries: Vec<GPTPartitionEntry>,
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
}
