//! Reads partition tables, GPT or MBR. Tables come from tenants, so no number in one is trusted.

mod gpt;
mod mbr;

use std::ops::Range;

use ironlease_types::agent::Result;
use uuid::Uuid;

pub use self::gpt::{ENTRY_BYTES, Found, Gpt};
pub use self::mbr::Mbr;
use crate::Content;

pub(crate) const SECTOR_SIZES: [u64; 2] = [512, 4096];

#[derive(Clone, Debug)]
pub struct Partition {
    /// From 1.
    pub number: u32,
    /// It may reach past the end of the disk.
    pub bytes: Range<u64>,
    pub kind: Kind,
    pub signature: Signature,
}

impl Partition {
    pub fn is_efi_system(&self) -> bool {
        [Kind::Gpt(gpt::EFI_SYSTEM), Kind::Mbr(mbr::EFI_SYSTEM)].contains(&self.kind)
    }
}

/// A partition's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Gpt(Uuid),
    Mbr(u8),
}

/// How firmware recognises a partition.
#[derive(Clone, Copy, Debug)]
pub enum Signature {
    Gpt([u8; 16]),
    Mbr([u8; 4]),
}

/// The partitions that some system might find on the disk, in a table that need not be sound: it may be for
/// another sector size, reach past the disk's end, or survive only as a backup.
pub fn in_any_table(disk: &impl Content, disk_bytes: u64, sector_bytes: u64) -> Result<Vec<Partition>> {
    let mbr = Mbr::find(disk, sector_bytes)?;
    let mut partitions = mbr.as_ref().map_or(Vec::new(), Mbr::listed);
    for sector_bytes in SECTOR_SIZES {
        let last = (disk_bytes / sector_bytes).saturating_sub(1);
        // A backup alone is what an earlier table has left, unless the disk still claims to have a GPT.
        let backup = mbr.as_ref().is_some_and(Mbr::protects_gpt).then_some(last);
        for sector in [1].into_iter().chain(backup) {
            if let Found::Table(gpt) = Gpt::find(disk, sector_bytes, sector)? {
                partitions.extend(gpt.listed());
                break;
            }
        }
    }
    Ok(partitions)
}

/// The partitions of an image, for each size that its sectors may have.
pub fn of_any_sector_size(image: &impl Content) -> Result<Vec<Partition>> {
    let mut partitions = Vec::new();
    for sector_bytes in SECTOR_SIZES {
        partitions.extend(Mbr::find(image, sector_bytes)?.iter().flat_map(Mbr::listed));
        if let Found::Table(gpt) = Gpt::find(image, sector_bytes, 1)? {
            partitions.extend(gpt.listed());
        }
    }
    Ok(partitions)
}
