//! Master boot records.

use std::io::Cursor;

use ironlease_types::agent::Result;
use mbrman::{MBRHeader, MBRPartitionEntry};

use super::{Kind, Partition, Signature};
use crate::Content;

const GPT_PROTECTIVE: u8 = 0xee;
pub const EFI_SYSTEM: u8 = 0xef;
/// The chain of logical partitions could be a loop.
const MAX_LOGICAL_PARTITIONS: usize = 128;

pub struct Mbr {
    pub header: MBRHeader,
    /// First sector, and entry.
    logical: Vec<(u64, MBRPartitionEntry)>,
    sector_bytes: u64,
}

impl Mbr {
    pub fn find(content: &impl Content, sector_bytes: u64) -> Result<Option<Self>> {
        let Some(header) = read_record(content, 0)? else { return Ok(None) };
        let mut logical = Vec::new();
        if let Some((_, extended)) = header.iter().find(|(_, entry)| entry.is_extended()) {
            let first = u64::from(extended.starting_lba);
            let mut at = first;
            while logical.len() < MAX_LOGICAL_PARTITIONS
                && let Some(record) = read_record(content, at * sector_bytes)?
            {
                logical.push((at + u64::from(record.partition_1.starting_lba), record.partition_1));
                if !record.partition_2.is_extended() {
                    break;
                }
                at = first + u64::from(record.partition_2.starting_lba);
            }
        }
        Ok(Some(Self { header, logical, sector_bytes }))
    }

    pub fn protects_gpt(&self) -> bool {
        self.header.iter().any(|(_, entry)| entry.sys == GPT_PROTECTIVE)
    }

    pub fn has_extended_partition(&self) -> bool {
        self.header.iter().any(|(_, entry)| entry.is_extended())
    }

    /// As Linux reads them: an entry with a size counts even without a type, as a hybrid ISO's does.
    pub fn listed(&self) -> Vec<Partition> {
        let primary = self.header.iter().map(|(_, entry)| (u64::from(entry.starting_lba), entry));
        let all = primary.chain(self.logical.iter().map(|(first, entry)| (*first, entry)));
        all.zip(1..)
            .filter(|((_, entry), _)| entry.sectors > 0)
            .map(|((first, entry), number)| Partition {
                number,
                bytes: first * self.sector_bytes..(first + u64::from(entry.sectors)) * self.sector_bytes,
                kind: Kind::Mbr(entry.sys),
                signature: Signature::Mbr(self.header.disk_signature),
            })
            .collect()
    }
}

fn read_record(content: &impl Content, offset: u64) -> Result<Option<MBRHeader>> {
    Ok(content.bytes_at(offset, 512)?.and_then(|record| MBRHeader::read_from(&mut Cursor::new(record)).ok()))
}
