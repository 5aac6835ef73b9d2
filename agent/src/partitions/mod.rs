//! A disk's partition table, GPT or MBR. Tables come from tenants, so no number in one is trusted.

mod gpt;
pub mod layout;
mod mbr;

use std::ops::Range;

use uuid::Uuid;

use self::gpt::{EFI_SYSTEM, Found, Gpt};
use self::mbr::Mbr;
use crate::disk::{Content, Disk, MIB};
use crate::error::{Error, ErrorKind, Result};

const SECTOR_SIZES: [u64; 2] = [512, 4096];

#[derive(Clone, Debug)]
pub struct Partition {
    /// From 1.
    pub number: u32,
    /// Within the disk, if it comes from a `Table`.
    pub bytes: Range<u64>,
    pub kind: Kind,
    pub signature: Signature,
}

impl Partition {
    pub fn is_efi_system(&self) -> bool {
        [Kind::Gpt(EFI_SYSTEM), Kind::Mbr(mbr::EFI_SYSTEM)].contains(&self.kind)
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

pub enum Table {
    Gpt(Gpt),
    Mbr(Box<Mbr>),
}

impl Table {
    /// `None` if the disk has no table that is sound.
    pub fn read(disk: &Disk) -> Result<Option<Self>> {
        let Some(mbr) = Mbr::read(disk)? else { return Ok(None) };
        Ok(if mbr.protects_gpt() { Gpt::read(disk)?.map(Self::Gpt) } else { Some(Self::Mbr(Box::new(mbr))) })
    }

    pub fn partitions(&self, disk: &Disk) -> Vec<Partition> {
        let mut partitions = match self {
            Self::Gpt(gpt) => gpt.listed(),
            Self::Mbr(mbr) => mbr.listed(),
        };
        partitions.retain(|partition| partition.bytes.end <= disk.size);
        partitions
    }

    pub fn remove(&mut self, number: u32) {
        match self {
            Self::Gpt(gpt) => gpt.remove(number),
            Self::Mbr(mbr) => mbr.remove(number),
        }
    }

    /// Adds a partition of `least` to `most` bytes as near the disk's end as it fits, so that the
    /// root partition can grow.
    pub fn add_last(&mut self, disk: &Disk, least: u64, most: u64, name: &str) -> Result<Range<u64>> {
        let usable = match self {
            Self::Gpt(gpt) => gpt.usable_bytes(disk),
            Self::Mbr(_) => mbr::usable_bytes(disk),
        };
        let taken = self.partitions(disk).into_iter().map(|partition| partition.bytes).collect();
        let gap = last_gap(usable, taken, least).ok_or_else(|| {
            ErrorKind::ImageTooLarge.because(format!(
                "The image leaves no room on {} for {name} ({least} bytes). Use a smaller image or a larger disk.",
                disk.name
            ))
        })?;
        let bytes = gap.start.max(gap.end.saturating_sub(most))..gap.end;
        let sectors = bytes.start / disk.sector_bytes..bytes.end / disk.sector_bytes;
        let added = match self {
            Self::Gpt(gpt) => gpt.add(sectors, name),
            Self::Mbr(mbr) => mbr.add(sectors),
        };
        added.map(|()| bytes).ok_or_else(|| {
            ErrorKind::InvalidImage.because(format!(
                "The image's partition table has no free entry for {name}. An MBR can have three others."
            ))
        })
    }

    /// A GPT's backup goes to the end of the disk, wherever the image had it.
    pub fn write(&mut self, disk: &Disk) -> Result<()> {
        match self {
            Self::Gpt(gpt) => {
                gpt.write(disk)?;
                Mbr::read(disk)?.map_or(Ok(()), |mut mbr| mbr.protect_whole(disk))
            }
            Self::Mbr(mbr) => mbr.write(disk),
        }
    }
}

/// The partitions that some system might find on the disk, in a table that need not be sound: it may be for
/// another sector size, reach past the disk's end, or survive only as a backup.
pub fn in_any_table(disk: &Disk) -> Result<Vec<Partition>> {
    let mbr = Mbr::find(disk, disk.sector_bytes)?;
    let mut partitions = mbr.as_ref().map_or(Vec::new(), Mbr::listed);
    for sector_bytes in SECTOR_SIZES {
        let last = (disk.size / sector_bytes).saturating_sub(1);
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

/// In whole MiB, and never in the first, where GRUB keeps its core.
fn last_gap(usable: Range<u64>, mut taken: Vec<Range<u64>>, least: u64) -> Option<Range<u64>> {
    taken.push(usable.end..usable.end);
    taken.sort_by_key(|range| range.start);
    let (mut free_from, mut last) = (usable.start.max(MIB), None);
    for range in taken {
        let gap = free_from.next_multiple_of(MIB)..range.start.min(usable.end) / MIB * MIB;
        if gap.start + least.max(1) <= gap.end {
            last = Some(gap);
        }
        free_from = free_from.max(range.end);
    }
    last
}

fn unwritable(error: impl std::fmt::Display) -> Error {
    ErrorKind::Disk.because(format!("The partition table could not be written: {error}"))
}
