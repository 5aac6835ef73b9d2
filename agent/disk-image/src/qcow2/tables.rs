//! Reads L1 and L2 tables as extents: what each range of the disk holds.

use ironlease_types::agent::Result;

use super::header::{Header, big_endian};
use super::invalid;
use crate::MIB;

const OFFSET_MASK: u64 = 0x00ff_ffff_ffff_fe00;
const COMPRESSED: u64 = 1 << 62;
const READS_AS_ZERO: u64 = 1;
const SUBCLUSTERS: u64 = 32;

/// A piece of the file, and what it is for. It sorts by its place in the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub file_offset: u64,
    pub disk_offset: u64,
    pub file_bytes: u32,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    L1,
    L2,
    Data,
    Compressed,
}

pub enum Extent {
    Zeros(std::ops::Range<u64>),
    Stored(Part),
}

pub type Visit<'a> = &'a mut dyn FnMut(Extent) -> Result<()>;

pub fn read_l1(header: &Header, table: &[u8], visit: Visit<'_>) -> Result<()> {
    for (entry, disk_offset) in table.chunks_exact(8).zip((0..).step_by(header.l2_span() as usize)) {
        visit(match cluster_offset(header, big_endian(entry))? {
            None => Extent::Zeros(disk_offset..header.virtual_bytes.min(disk_offset + header.l2_span())),
            Some(file_offset) => {
                let file_bytes = header.cluster_bytes() as u32;
                Extent::Stored(Part { file_offset, disk_offset, file_bytes, role: Role::L2 })
            }
        })?;
    }
    Ok(())
}

pub fn read_l2(header: &Header, table: &[u8], first_offset: u64, visit: Visit<'_>) -> Result<()> {
    let mut runs = Runs { end: header.virtual_bytes, open: None, visit };
    let cluster_bytes = header.cluster_bytes();
    let disk_offsets = (first_offset..header.virtual_bytes).step_by(cluster_bytes as usize);
    for (entry, disk_offset) in table.chunks_exact(header.l2_entry_bytes() as usize).zip(disk_offsets) {
        let (descriptor, bitmap) = (big_endian(&entry[..8]), big_endian(&entry[8..]));
        if descriptor & COMPRESSED != 0 {
            (runs.visit)(Extent::Stored(compressed(header, descriptor, disk_offset)))?;
            continue;
        }
        let stored = cluster_offset(header, descriptor)?;
        if !header.has_subclusters {
            runs.add(stored.filter(|_| descriptor & READS_AS_ZERO == 0), disk_offset, cluster_bytes)?;
            continue;
        }
        let bytes = cluster_bytes / SUBCLUSTERS;
        for index in 0..SUBCLUSTERS {
            let stored = stored.filter(|_| (bitmap >> index) & 1 == 1).map(|offset| offset + index * bytes);
            runs.add(stored, disk_offset + index * bytes, bytes)?;
        }
    }
    runs.close()
}

pub fn cluster_offset(header: &Header, entry: u64) -> Result<Option<u64>> {
    match entry & OFFSET_MASK {
        0 => Ok(None),
        offset if header.is_cluster_start(offset) => Ok(Some(offset)),
        _ => Err(invalid("has a table that points into the middle of a cluster")),
    }
}

fn compressed(header: &Header, descriptor: u64, disk_offset: u64) -> Part {
    let offset_bits = 62 - (header.cluster_bits - 8);
    let file_offset = descriptor & ((1 << offset_bits) - 1);
    let sectors = ((descriptor & (COMPRESSED - 1)) >> offset_bits) + 1;
    let file_bytes = (sectors * 512 - file_offset % 512) as u32;
    Part { file_offset, disk_offset, file_bytes, role: Role::Compressed }
}

/// Joins clusters that are neighbours both in the file and on the disk.
struct Runs<'a> {
    end: u64,
    open: Option<Part>,
    visit: Visit<'a>,
}

impl Runs<'_> {
    fn add(&mut self, file_offset: Option<u64>, disk_offset: u64, bytes: u64) -> Result<()> {
        let bytes = bytes.min(self.end.saturating_sub(disk_offset));
        if bytes == 0 {
            return Ok(());
        }
        let Some(file_offset) = file_offset else {
            return (self.visit)(Extent::Zeros(disk_offset..disk_offset + bytes));
        };
        if let Some(run) = &mut self.open {
            let length = u64::from(run.file_bytes);
            if length < MIB
                && (run.file_offset + length, run.disk_offset + length) == (file_offset, disk_offset)
            {
                run.file_bytes += bytes as u32;
                return Ok(());
            }
        }
        self.close()?;
        self.open = Some(Part { file_offset, disk_offset, file_bytes: bytes as u32, role: Role::Data });
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), |run| (self.visit)(Extent::Stored(run)))
    }
}
