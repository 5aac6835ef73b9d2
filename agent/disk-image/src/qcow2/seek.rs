//! Reads any range of the disk in a qcow2, from those parts of the file that are at hand.

use std::ops::Range;

use ironlease_types::agent::Result;

use super::header::{Header, big_endian};
use super::inflate::Inflater;
use super::invalid;
use super::tables::{self, Extent, Part, Role, Visit};
use crate::length;
use crate::sparse::Sparse;

/// `None` if a part of the file is missing or damaged.
pub fn read_disk(file: &Sparse, header: &Header, range: Range<u64>) -> Option<Vec<u8>> {
    let (mut bytes, mut inflater) = (vec![0; length(&range)], Inflater::new(header).ok()?);
    let (cluster_bytes, entry_bytes) = (header.cluster_bytes(), header.l2_entry_bytes());
    for cluster in range.start / cluster_bytes..range.end.div_ceil(cluster_bytes) {
        let l1_entry = file.exactly(header.l1_offset + cluster / header.l2_entries() * 8, 8)?;
        let Some(table) = tables::cluster_offset(header, big_endian(l1_entry)).ok()? else { continue };
        let entry = file.exactly(table + cluster % header.l2_entries() * entry_bytes, entry_bytes)?;
        for part in stored(|visit| tables::read_l2(header, entry, cluster * cluster_bytes, visit))? {
            let is_packed = part.role == Role::Compressed;
            let end = part.disk_offset + if is_packed { cluster_bytes } else { part.file_bytes.into() };
            let shared = range.start.max(part.disk_offset)..range.end.min(end);
            if shared.is_empty() {
                continue;
            }
            let (skipped, count) = (shared.start - part.disk_offset, length(&shared));
            let content = if is_packed {
                &inflater.inflate(file.up_to(part.file_offset, part.file_bytes.into())?)?[skipped as usize..]
            } else {
                file.exactly(part.file_offset + skipped, count as u64)?
            };
            bytes[(shared.start - range.start) as usize..][..count].copy_from_slice(&content[..count]);
        }
    }
    Some(bytes)
}

/// Refuses a file whose last table, or what that lists, lies past its end. qemu-img would read zeros there.
pub fn check_length(file: &Sparse, header: &Header) -> Result<()> {
    let is_cut_short = || {
        let (size, l1) = (file.size?, file.exactly(header.l1_offset, header.l1_entries() * 8)?);
        let last = stored(|visit| tables::read_l1(header, l1, visit))?.into_iter().max()?;
        if last.file_offset >= size {
            return Some(true);
        }
        let l2 = file.exactly(last.file_offset, last.file_bytes.into())?;
        let parts = stored(|visit| tables::read_l2(header, l2, last.disk_offset, visit))?;
        // A sound file may end inside its last cluster.
        let last_cluster = |part: &Part| match part.role {
            Role::Data => {
                part.file_offset + u64::from(part.file_bytes).saturating_sub(header.cluster_bytes())
            }
            _ => part.file_offset,
        };
        Some(parts.iter().any(|part| last_cluster(part) >= size))
    };
    if is_cut_short() == Some(true) { Err(invalid("is cut short")) } else { Ok(()) }
}

fn stored(read_table: impl FnOnce(Visit<'_>) -> Result<()>) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    let mut note = |extent| {
        if let Extent::Stored(part) = extent {
            parts.push(part);
        }
        Ok(())
    };
    read_table(&mut note).ok()?;
    Some(parts)
}
