//! An open disk. Every access is checked against its end, and stops when the power is cut.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use ironlease_disk_image::{Content, MIB, length};
use ironlease_types::agent::{Error, ErrorKind, Result};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise};
use nix::unistd::{Whence, lseek};

use crate::power::Power;

/// One request to zero is kept short, since it cannot be stopped.
const ZEROING_BYTES: u64 = 256 * MIB;

pub struct Disk {
    file: File,
    pub(crate) name: String,
    pub(crate) size: u64,
    pub(crate) sector_bytes: u64,
    pub(crate) power: Power,
}

impl Disk {
    pub fn new(mut file: File, name: &str, sector_bytes: u64) -> Result<Self> {
        let size = file.seek(SeekFrom::End(0)).map_err(|error| failure(name, "measured", &error))?;
        let sector_bytes = sector_bytes.max(512);
        Ok(Self { file, name: name.into(), size, sector_bytes, power: Power::default() })
    }

    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.power.check()?;
        self.file
            .read_exact_at(buffer, offset)
            .map_err(|error| failure(&self.name, &format!("read at byte {offset}"), &error))
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.change(offset, bytes.len() as u64, || self.file.write_all_at(bytes, offset))
    }

    /// Makes a range read as zeros, by the quickest means that promises it.
    pub(crate) fn zero(&self, range: Range<u64>) -> Result<()> {
        for piece in pieces(range, ZEROING_BYTES) {
            let (offset, length) = (piece.start, piece.end - piece.start);
            let zero_by = |means| {
                let mode = means | FallocateFlags::FALLOC_FL_KEEP_SIZE;
                fallocate(&self.file, mode, offset as i64, length as i64).is_ok()
            };
            let means = [FallocateFlags::FALLOC_FL_PUNCH_HOLE, FallocateFlags::FALLOC_FL_ZERO_RANGE];
            if !self.change(offset, length, || Ok(means.into_iter().any(zero_by)))? {
                self.overwrite(piece)?;
            }
        }
        Ok(())
    }

    /// Really writes zeros, where `zero` may only drop the device's record of the old data.
    pub(crate) fn overwrite(&self, range: Range<u64>) -> Result<()> {
        let zeros = vec![0; MIB as usize];
        pieces(range, MIB).try_for_each(|piece| self.write(piece.start, &zeros[..length(&piece)]))
    }

    /// Flushes the disk, and empties the kernel's cache, so that later reads see the device itself.
    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(|error| failure(&self.name, "flushed", &error))?;
        self.start_flushing(0..self.size);
        Ok(())
    }

    /// Advises the kernel to write a range out. `sync` reports any failure.
    pub(crate) fn start_flushing(&self, range: Range<u64>) {
        let advice = PosixFadviseAdvice::POSIX_FADV_DONTNEED;
        let _ = posix_fadvise(&self.file, range.start as i64, length(&range) as i64, advice);
    }

    /// The first offset from `offset` on that is not in a hole. A device has no holes.
    pub(crate) fn next_data(&self, offset: u64) -> u64 {
        match lseek(&self.file, offset as i64, Whence::SeekData) {
            Ok(found) => found as u64,
            Err(Errno::ENXIO) => self.size,
            Err(_) => offset,
        }
    }

    fn change<T>(&self, offset: u64, length: u64, change: impl FnOnce() -> io::Result<T>) -> Result<T> {
        let outcome = self.power.change(|| {
            if offset.checked_add(length).is_none_or(|end| end > self.size) {
                return Err(io::Error::other("that is past its end"));
            }
            change()
        })?;
        outcome.map_err(|error| failure(&self.name, &format!("written at byte {offset}"), &error))
    }
}

impl Content for Disk {
    fn bytes_at(&self, offset: u64, count: usize) -> Result<Option<Vec<u8>>> {
        if offset.saturating_add(count as u64) > self.size {
            return Ok(None);
        }
        let mut bytes = vec![0; count];
        self.read(offset, &mut bytes).map(|()| Some(bytes))
    }
}

pub(crate) fn failure(disk: &str, action: &str, error: &io::Error) -> Error {
    ErrorKind::Disk.because(format!("{disk} could not be {action}: {error}."))
}

pub(crate) fn pieces(range: Range<u64>, bytes: u64) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range.step_by(bytes as usize).map(move |start| start..end.min(start + bytes))
}

/// A disk as a stream, for libraries that want one.
pub(crate) struct Cursor<'a> {
    pub disk: &'a Disk,
    pub position: u64,
}

impl Write for Cursor<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.disk.write(self.position, bytes)?;
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.disk.size.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
