//! Bytes that can be read at any offset.

use std::ops::Range;

use ironlease_types::agent::Result;

/// Of the volume label in FAT12 and FAT16, FAT32, and ISO 9660.
const LABEL_OFFSETS: [u64; 3] = [43, 71, 32808];
const LABEL_BYTES: usize = 11;

/// A disk, or as much of an image as is at hand.
pub trait Content {
    /// `None` if they are not all there.
    fn bytes_at(&self, offset: u64, count: usize) -> Result<Option<Vec<u8>>>;

    fn has(&self, offset: u64, magic: &[u8]) -> Result<bool> {
        Ok(self.bytes_at(offset, magic.len())?.is_some_and(|found| found == magic))
    }

    /// Whether `volume` is a FAT or ISO 9660 file system with this label.
    fn has_label(&self, volume: Range<u64>, label: &str) -> Result<bool> {
        for offset in LABEL_OFFSETS.map(|offset| volume.start + offset) {
            if offset + LABEL_BYTES as u64 <= volume.end
                && let Some(found) = self.bytes_at(offset, LABEL_BYTES)?
                && found.trim_ascii_end().eq_ignore_ascii_case(label.as_bytes())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Content for &[u8] {
    fn bytes_at(&self, offset: u64, count: usize) -> Result<Option<Vec<u8>>> {
        Ok(self.get(offset as usize..).and_then(|rest| rest.get(..count)).map(<[u8]>::to_vec))
    }
}

pub fn length(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize
}
