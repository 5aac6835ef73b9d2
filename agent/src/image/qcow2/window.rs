//! A view that slides along a stream and remembers a little of what it has passed.

use std::io::Read;

use ironlease_disk_image::MIB;
use ironlease_disk_image::stream::fill;
use ironlease_types::agent::{ErrorKind, Result};

/// qemu packs compressed clusters into the space before the table that describes them, so the
/// window keeps two clusters of the largest size.
pub const MAX_BEHIND_BYTES: u64 = 4 * MIB;
/// A compressed cluster may claim twice the size of a cluster.
const MAX_REQUEST_BYTES: u64 = 4 * MIB;

pub struct Window<'a> {
    stream: &'a mut dyn Read,
    limit: u64,
    buffer: Vec<u8>,
    filled: usize,
    /// Of the buffer's first byte in the stream.
    start: u64,
    pub behind_bytes: u64,
}

impl<'a> Window<'a> {
    pub fn new(stream: &'a mut dyn Read, limit: u64) -> Self {
        let buffer = vec![0; (MAX_BEHIND_BYTES + MAX_REQUEST_BYTES) as usize];
        Self { stream, limit, buffer, filled: 0, start: 0, behind_bytes: 0 }
    }

    pub fn has_passed(&self, offset: u64) -> bool {
        offset < self.start
    }

    /// Shorter only where the stream ends. `offset` must not have been passed.
    pub fn get(&mut self, offset: u64, length: usize) -> Result<&[u8]> {
        let end = offset + length as u64;
        while self.end() < end {
            if self.filled == self.buffer.len() {
                let kept_from = offset.saturating_sub(self.behind_bytes).clamp(self.start + 1, self.end());
                self.buffer.copy_within((kept_from - self.start) as usize.., 0);
                self.filled -= (kept_from - self.start) as usize;
                self.start = kept_from;
            }
            let wanted = (self.buffer.len() - self.filled).min((end - self.end()) as usize);
            match fill(self.stream, &mut self.buffer[self.filled..][..wanted])? {
                0 => break,
                count => self.filled += count,
            }
            if self.end() > self.limit {
                let details = format!("The qcow2 file is larger than {} bytes.", self.limit);
                return Err(ErrorKind::ImageTooLarge.because(details));
            }
        }
        let index = |offset: u64| (offset.min(self.end()) - self.start) as usize;
        Ok(&self.buffer[index(offset)..index(end)])
    }

    /// Reads to the end, where a compressed stream has its own checksum.
    pub fn drain(mut self) -> Result<()> {
        self.get(self.limit.min(u64::MAX - 1), 1).map(drop)
    }

    fn end(&self) -> u64 {
        self.start + self.filled as u64
    }
}
