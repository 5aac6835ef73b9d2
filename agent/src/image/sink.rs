//! Puts an image's content on the disk.
//!
//! The first MiB, which holds the boot sector and the partition table, stays in memory until
//! `commit`. Firmware therefore never boots a part of an image, or one that failed its checksum,
//! even if the power goes.

use std::ops::Range;

use ironlease_disk_image::MIB;
use ironlease_types::agent::{ErrorKind, Result};

use crate::disk::Disk;

const HEAD_BYTES: u64 = MIB;
/// The disk works while the download goes on, and little is left for the last flush.
const FLUSH_EVERY_BYTES: u64 = 16 * MIB;

pub struct Sink<'a> {
    disk: &'a Disk,
    /// Empty until `begin`.
    head: Vec<u8>,
    /// Neighbouring runs of zeros become one request.
    zeros: Range<u64>,
    flushed_to: u64,
    end: u64,
}

impl<'a> Sink<'a> {
    pub fn new(disk: &'a Disk) -> Self {
        Self { disk, head: Vec::new(), zeros: 0..0, flushed_to: 0, end: 0 }
    }

    /// Refuses an image of `at_least` bytes that cannot fit, before the disk is touched.
    pub fn begin(&mut self, at_least: u64) -> Result<()> {
        self.extend_to(at_least)?;
        self.head = vec![0; HEAD_BYTES as usize];
        self.drop_partition_tables()
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let end = offset + bytes.len() as u64;
        if is_zero(bytes) {
            return self.zero(offset..end);
        }
        self.extend_to(end)?;
        let (in_head, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES.saturating_sub(offset) as usize));
        if !in_head.is_empty() {
            self.head[offset as usize..][..in_head.len()].copy_from_slice(in_head);
        }
        if rest.is_empty() {
            return Ok(());
        }
        self.disk.write(end - rest.len() as u64, rest)?;
        if end > self.flushed_to + FLUSH_EVERY_BYTES {
            self.disk.start_flushing(self.flushed_to..end);
            self.flushed_to = end;
        }
        Ok(())
    }

    pub fn zero(&mut self, range: Range<u64>) -> Result<()> {
        self.extend_to(range.end)?;
        if range.start == self.zeros.end {
            self.zeros.end = range.end;
            return Ok(());
        }
        self.disk.zero(std::mem::replace(&mut self.zeros, range))
    }

    /// Returns the image's size.
    pub fn commit(&mut self) -> Result<u64> {
        self.disk.zero(self.zeros.clone())?;
        self.disk.sync()?;
        self.disk.write(0, &self.head[..self.end.min(HEAD_BYTES) as usize])?;
        self.disk.sync().map(|()| self.end)
    }

    /// An image as large as the disk has left its backup GPT where firmware looks for one.
    pub fn abandon(&self) {
        if !self.head.is_empty() {
            // The failure that led here is the one to report.
            let _ = self.drop_partition_tables();
        }
    }

    fn drop_partition_tables(&self) -> Result<()> {
        let size = self.disk.size;
        self.disk.zero(0..size.min(HEAD_BYTES))?;
        self.disk.zero(size.saturating_sub(MIB)..size)?;
        self.disk.sync()
    }

    fn extend_to(&mut self, end: u64) -> Result<()> {
        self.disk.power.check()?;
        if end > self.disk.size {
            return Err(ErrorKind::ImageTooLarge.because(format!(
                "The image needs at least {end} bytes, and {} has {}. Use a smaller image or a larger disk.",
                self.disk.name, self.disk.size
            )));
        }
        self.end = self.end.max(end);
        Ok(())
    }
}

/// Comparing slices is the C library's work, which is quick at any optimisation level.
fn is_zero(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|chunk| *chunk == ZEROS[..chunk.len()])
}
