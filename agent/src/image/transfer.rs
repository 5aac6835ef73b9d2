//! Hands a download from the thread that hashes it to the thread that writes it.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::{Receiver, SyncSender};

use bytes::{Buf, Bytes};
use ironlease_disk_image::Hasher;
use ironlease_types::Digest;
use ironlease_types::agent::{ErrorKind, Result};

use super::Download;
use crate::power::Power;

pub enum Piece {
    Chunk {
        bytes: Bytes,
        stated_bytes: Option<u64>,
    },
    /// The download is whole, and has passed its checksum.
    End {
        crc: u32,
    },
}

/// Blocks while the channel is full, so it needs a thread of its own.
pub async fn send(
    mut download: Download,
    checksum: Option<&Digest>,
    power: &Power,
    to: SyncSender<Result<Piece>>,
) {
    let (mut hasher, mut crc) =
        (checksum.map(|expected| Hasher::new(expected.algorithm)), crc32fast::Hasher::new());
    let end = loop {
        let bytes = match power.while_on(download.next()).await.flatten() {
            Ok(Some(bytes)) => bytes,
            Ok(None) => break hasher.zip(checksum).map_or(Ok(()), verify),
            Err(error) => break Err(error),
        };
        crc.update(&bytes);
        if let Some(hasher) = &mut hasher {
            hasher.update(&bytes);
        }
        if to.send(Ok(Piece::Chunk { bytes, stated_bytes: download.stated_bytes() })).is_err() {
            return;
        }
    };
    let _ = to.send(end.map(|()| Piece::End { crc: crc.finalize() }));
}

fn verify((hasher, expected): (Hasher, &Digest)) -> Result<()> {
    let found = hasher.finish();
    if found == *expected {
        return Ok(());
    }
    Err(ErrorKind::Checksum.because(format!(
        "The image has {found}, not {expected}. The checksum must be that of the file as it is served."
    )))
}

/// The download as a stream, for the thread that writes.
pub struct Transfer {
    pieces: Receiver<Result<Piece>>,
    chunk: Bytes,
    stated_bytes: Option<u64>,
    end: Option<Result<u32>>,
}

impl Transfer {
    pub fn new(pieces: Receiver<Result<Piece>>) -> Self {
        Self { pieces, chunk: Bytes::new(), stated_bytes: None, end: None }
    }

    pub fn stated_bytes(&mut self) -> Result<Option<u64>> {
        self.receive().map(|()| self.stated_bytes)
    }

    /// Skips what is left, which the checksum covers too, and returns the CRC of the whole.
    pub fn finish(&mut self) -> Result<u32> {
        loop {
            self.chunk.clear();
            self.receive()?;
            if let Some(end) = &self.end {
                return end.clone();
            }
        }
    }

    fn receive(&mut self) -> Result<()> {
        if self.chunk.is_empty() && self.end.is_none() {
            let lost = |_| ErrorKind::Other.because("The download's thread ended.");
            match self.pieces.recv().map_err(lost).flatten() {
                Ok(Piece::Chunk { bytes, stated_bytes }) => {
                    (self.chunk, self.stated_bytes) = (bytes, stated_bytes)
                }
                Ok(Piece::End { crc }) => self.end = Some(Ok(crc)),
                Err(error) => self.end = Some(Err(error)),
            }
        }
        self.end.clone().transpose().map(drop)
    }
}

impl BufRead for Transfer {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.receive()?;
        Ok(&self.chunk)
    }

    fn consume(&mut self, count: usize) {
        self.chunk.advance(count);
    }
}

impl Read for Transfer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
