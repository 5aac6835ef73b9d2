//! Streams a disk as one zstd frame, for a snapshot. The frame ends in a checksum, so a stream that
//! was cut cannot pass for a whole one.

use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use futures_util::Stream;
use ironlease_disk_image::{MIB, length};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Sender, channel};

use crate::disk::{Disk, pieces};
use crate::power::Power;

/// zstd's level, which is faster than most disks.
const LEVEL: i32 = 1;
const CHUNK_BYTES: usize = 256 << 10;

/// Ends with an error unless the whole disk was sent. Dropping it stops the reading.
pub fn capture(
    disk: Disk,
    report: impl FnOnce(&io::Result<()>) + Send + 'static,
) -> impl Stream<Item = io::Result<Bytes>> {
    let (sender, receiver) = channel(4);
    let reading = tokio::task::spawn_blocking(move || {
        let outcome =
            compress(&disk, BufWriter::with_capacity(CHUNK_BYTES, Pipe { sender, power: &disk.power }));
        report(&outcome);
        outcome
    });
    futures_util::stream::unfold(Some((receiver, reading)), |state| async move {
        let (mut receiver, reading) = state?;
        match receiver.recv().await {
            Some(chunk) => Some((Ok(chunk), Some((receiver, reading)))),
            None => Some((Err(reading.await.map_err(io::Error::other).flatten().err()?), None)),
        }
    })
}

fn compress(disk: &Disk, to: impl Write) -> io::Result<()> {
    let mut encoder = zstd::Encoder::new(to, LEVEL)?;
    encoder.include_checksum(true)?;
    encoder.set_pledged_src_size(Some(disk.size))?;
    let (mut buffer, zeros) = (vec![0; MIB as usize], vec![0; MIB as usize]);
    for piece in pieces(0..disk.size, MIB) {
        if disk.next_data(piece.start) >= piece.end {
            disk.power.check()?;
            encoder.write_all(&zeros[..length(&piece)])?;
        } else {
            disk.read(piece.start, &mut buffer[..length(&piece)])?;
            encoder.write_all(&buffer[..length(&piece)])?;
        }
        // Empty space compresses to almost nothing, and the receiver must not take that for silence.
        if piece.end.is_multiple_of(256 * MIB) {
            encoder.flush()?;
        }
    }
    encoder.finish()?.flush()
}

struct Pipe<'a> {
    sender: Sender<Bytes>,
    power: &'a Power,
}

impl Write for Pipe<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = Handle::current()
            .block_on(self.power.while_on(self.sender.send(Bytes::copy_from_slice(bytes))))?;
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
