//! Streams an image from a server to a disk: download, checksum, decompress, convert, write.
//!
//! Invariant: the disk is not bootable until the whole image has been written and has passed its
//! checksum. See `Sink`.

mod download;
mod firmware;
mod qcow2;
mod sink;
mod transfer;

use std::sync::mpsc::sync_channel;

use ironlease_disk_image::MIB;
use ironlease_disk_image::compression::decompress;
use ironlease_disk_image::stream::{START_BYTES, fill, peek, refuse_unsupported};
use ironlease_types::agent::{ErrorKind, Result};
use ironlease_types::{Digest, ImageFormat, ImageUrl};
use tokio::runtime::Handle;

pub(crate) use self::download::Download;
pub use self::firmware::Firmware;
use self::sink::Sink;
use self::transfer::Transfer;
use crate::disk::Disk;
use crate::http::ImageClient;

/// Between the download and the write. Each chunk is at most one read of a socket, some 400 KiB.
const QUEUED_CHUNKS: usize = 8;

pub struct Image {
    /// Mirrors. The next is tried if one cannot be downloaded.
    pub urls: Vec<ImageUrl>,
    pub checksum: Option<Digest>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Written {
    pub bytes: u64,
    /// More than one only for a qcow2 whose tables come long after their data.
    pub downloads: u8,
}

/// Refuses an image that `firmware` cannot boot from this disk. Without one, it writes any content.
/// Blocks, and must be called on a blocking thread of a Tokio runtime.
pub fn write_image(
    client: &ImageClient,
    image: &Image,
    disk: &Disk,
    firmware: Option<&Firmware>,
) -> Result<Written> {
    let mut outcome = Err(ErrorKind::BadParameters.because("The image has no URL."));
    for url in &image.urls {
        let (sink, checksum) = (Sink::new(disk), image.checksum.as_ref());
        let mut writer = Writer { disk, sink, firmware, checksum, conversion: None, downloads: 0 };
        outcome = writer.write(client, url).inspect_err(|_| writer.sink.abandon());
        if !outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Download) {
            break;
        }
    }
    outcome.map_err(|error| error.disk_failure_as(ErrorKind::ImageWrite))
}

/// A qcow2 can outgrow its disk, through snapshots and tables, but not without end.
fn stream_limit(disk: &Disk) -> u64 {
    disk.size.saturating_mul(4).saturating_add(1024 * MIB)
}

/// The write of one image to one disk, over one download or several.
struct Writer<'a> {
    disk: &'a Disk,
    sink: Sink<'a>,
    checksum: Option<&'a Digest>,
    firmware: Option<&'a Firmware>,
    conversion: Option<qcow2::Conversion>,
    downloads: u8,
}

impl Writer<'_> {
    fn write(&mut self, client: &ImageClient, url: &ImageUrl) -> Result<Written> {
        let first_crc = self.pass(client, url)?;
        while self.conversion.as_ref().is_some_and(|conversion| !conversion.is_done()) {
            if self.pass(client, url)? != first_crc {
                return Err(ErrorKind::Download.because("The image changed while it was being written."));
            }
        }
        let bytes = self.sink.commit()?;
        self.firmware.map_or(Ok(()), |firmware| firmware.check_written(self.disk, bytes))?;
        Ok(Written { bytes, downloads: self.downloads })
    }

    /// Downloads the image once, and returns its CRC. Hashing has a thread of its own.
    fn pass(&mut self, client: &ImageClient, url: &ImageUrl) -> Result<u32> {
        let (download, checksum) = (Download::new(client, url, stream_limit(self.disk)), self.checksum);
        self.downloads += 1;
        let (sender, receiver) = sync_channel(QUEUED_CHUNKS);
        let (runtime, power) = (Handle::current(), self.disk.power.branch());
        std::thread::scope(|scope| {
            let power = &power;
            scope.spawn(move || runtime.block_on(transfer::send(download, checksum, power, sender)));
            let mut transfer = Transfer::new(receiver);
            let outcome = self.consume(&mut transfer).and_then(|()| transfer.finish());
            // The sender may be waiting for a silent server.
            power.cut();
            outcome
        })
    }

    fn consume(&mut self, transfer: &mut Transfer) -> Result<()> {
        let stated_bytes = transfer.stated_bytes()?;
        let (is_compressed, content) = decompress(transfer)?;
        let (start, mut content) = peek(content, START_BYTES)?;
        if ImageFormat::of_container(&start) == Some(ImageFormat::Qcow2) {
            let limit = stream_limit(self.disk);
            return qcow2::convert(&mut self.conversion, &mut content, limit, &mut self.sink);
        }
        refuse_unsupported(&start)?;
        let bytes = stated_bytes.filter(|_| !is_compressed);
        if let Some(firmware) = self.firmware {
            firmware.check_start(&start.as_slice(), bytes, self.disk)?;
        }
        self.sink.begin(bytes.unwrap_or(0))?;
        let mut buffer = vec![0; MIB as usize];
        for offset in (0..).step_by(buffer.len()) {
            match fill(&mut content, &mut buffer)? {
                0 => break,
                count => self.sink.write(offset, &buffer[..count])?,
            }
        }
        Ok(())
    }
}
