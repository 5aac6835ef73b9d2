//! The partition table of a disk, which the agent lists and edits.

mod gpt;
mod mbr;

use std::ops::Range;

use ironlease_disk_image::MIB;
use ironlease_disk_image::partitions::{Gpt, Mbr, Partition};
use ironlease_types::agent::{Error, ErrorKind, Result};

use crate::disk::Disk;

/// A table that is sound for its disk.
pub enum Table {
    Gpt(Gpt),
    Mbr(Box<Mbr>),
}

impl Table {
    /// `None` if the disk has no table that is sound.
    pub fn read(disk: &Disk) -> Result<Option<Self>> {
        let Some(mbr) = mbr::read(disk)? else { return Ok(None) };
        Ok(if mbr.protects_gpt() { gpt::read(disk)?.map(Self::Gpt) } else { Some(Self::Mbr(Box::new(mbr))) })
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
            Self::Gpt(gpt) => gpt::remove(gpt, number),
            Self::Mbr(mbr) => mbr::remove(mbr, number),
        }
    }

    /// Adds a partition of `least` to `most` bytes as near the disk's end as it fits, so that the
    /// root partition can grow.
    pub fn add_last(&mut self, disk: &Disk, least: u64, most: u64, name: &str) -> Result<Range<u64>> {
        let usable = match self {
            Self::Gpt(gpt) => gpt::usable_bytes(gpt, disk),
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
            Self::Gpt(gpt) => gpt::add(gpt, sectors, name),
            Self::Mbr(mbr) => mbr::add(mbr, sectors),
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
                gpt::write(gpt, disk)?;
                mbr::read(disk)?.map_or(Ok(()), |mut mbr| mbr::protect_whole(&mut mbr, disk))
            }
            Self::Mbr(mbr) => mbr::write(mbr, disk),
        }
    }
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
