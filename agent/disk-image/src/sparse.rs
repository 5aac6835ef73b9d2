//! A file or a disk of which only some parts are at hand. It notes what a reader missed.

use std::cell::Cell;
use std::ops::Range;

use ironlease_types::agent::Result;

use crate::{Content, length};

/// What is missing is asked for in multiples of this.
const BLOCK_BYTES: u64 = 64 << 10;
/// A usual image takes about ten parts, and under one MiB.
const MAX_PARTS: usize = 48;
const MAX_BYTES: usize = 8 << 20;

pub struct Sparse {
    pub size: Option<u64>,
    /// Each with its offset.
    parts: Vec<(u64, Vec<u8>)>,
    /// The start and end of the first read that found nothing.
    missed: Cell<Option<(u64, u64)>>,
}

impl Sparse {
    pub fn new(start: Vec<u8>, size: Option<u64>) -> Self {
        Self { size, parts: vec![(0, start)], missed: Cell::default() }
    }

    /// Fewer bytes than `range` has mean that the file ends there.
    pub fn add(&mut self, range: Range<u64>, bytes: Vec<u8>) {
        if bytes.len() < length(&range) {
            self.size.get_or_insert(range.start + bytes.len() as u64);
        }
        self.parts.push((range.start, bytes));
        self.missed.take();
    }

    /// Shorter only at the end. `None` if the bytes are not at hand.
    pub fn up_to(&self, offset: u64, count: u64) -> Option<&[u8]> {
        let end = offset.saturating_add(count).min(self.size.unwrap_or(u64::MAX));
        if offset >= end {
            return Some(&[]);
        }
        let found = self.parts.iter().find_map(|(start, bytes)| {
            bytes.get(usize::try_from(offset.checked_sub(*start)?).ok()?..)?.get(..length(&(offset..end)))
        });
        if found.is_none() && !self.has_missed() {
            self.missed.set(Some((offset, end)));
        }
        found
    }

    pub fn exactly(&self, offset: u64, count: u64) -> Option<&[u8]> {
        self.up_to(offset, count).filter(|bytes| bytes.len() as u64 == count)
    }

    pub fn has_missed(&self) -> bool {
        self.missed.get().is_some()
    }

    /// The range to add next, unless nothing was missed or there is no more room.
    pub fn wanted(&self) -> Option<Range<u64>> {
        let (start, end) = self.missed.get()?;
        let end = end.checked_next_multiple_of(BLOCK_BYTES)?.min(self.size.unwrap_or(u64::MAX));
        let range = start / BLOCK_BYTES * BLOCK_BYTES..end;
        let held: usize = self.parts.iter().map(|(_, bytes)| bytes.len()).sum();
        (self.parts.len() < MAX_PARTS && held + length(&range) <= MAX_BYTES).then_some(range)
    }
}

impl Content for Sparse {
    fn bytes_at(&self, offset: u64, count: usize) -> Result<Option<Vec<u8>>> {
        Ok(self.exactly(offset, count as u64).map(<[u8]>::to_vec))
    }
}
