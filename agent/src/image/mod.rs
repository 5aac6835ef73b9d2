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
pub(crate) use self::firmware::Firmware;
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

/// Writes any content. Blocks, and must be called on a blocking thread of a Tokio runtime.
pub fn write_image(client: &ImageClient, image: &Image, disk: &Disk) -> Result<Written> {
    write(client, image, disk, None)
}

/// Like `write_image`, but refuses an image that `firmware` cannot boot from this disk.
pub(crate) fn write_system(
    client: &ImageClient,
    image: &Image,
    disk: &Disk,
    firmware: &Firmware,
) -> Result<Written> {
    write(client, image, disk, Some(firmware))
}

fn write(client: &ImageClient, image: &Image, disk: &Disk, firmware: Option<&Firmware>) -> Result<Written> {
    let mut outcome = Err(ErrorKind::BadParameters.because("The image has no URL."));
    for url in &image.urls {
        outcome = write_from(client, url, image.checksum.as_ref(), disk, firmware);
        if !outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Download) {
            break;
        }
    }
    outcome.map_err(|error| error.disk_failure_as(ErrorKind::ImageWrite))
}

fn write_from(
    client: &ImageClient,
    url: &ImageUrl,
    checksum: Option<&Digest>,
    disk: &Disk,
    firmware: Option<&Firmware>,
) -> Result<Written> {
    let mut writer =
        Writer { sink: Sink::new(disk), firmware, conversion: None, downloads: 0, limit: stream_limit(disk) };
    let mut first_fingerprint = None;
    let outcome = loop {
        let download = Download::new(client, url, writer.limit);
        let fingerprint = match writer.pass(download, checksum, disk) {
            Ok(fingerprint) => fingerprint,
            Err(error) => break Err(error),
        };
        if *first_fingerprint.get_or_insert(fingerprint) != fingerprint {
            break Err(ErrorKind::Download.because("The image changed while it was being written."));
        }
        if writer.conversion.as_ref().is_none_or(qcow2::Conversion::is_done) {
            let check = |bytes| firmware.map_or(Ok(()), |firmware| firmware.check_written(disk, bytes));
            break writer.sink.commit().and_then(|bytes| check(bytes).map(|()| bytes));
        }
    };
    if outcome.is_err() {
        writer.sink.abandon();
    }
    outcome.map(|bytes| Written { bytes, downloads: writer.downloads })
}

/// A qcow2 can outgrow its disk, through snapshots and tables, but not without end.
fn stream_limit(disk: &Disk) -> u64 {
    disk.size.saturating_mul(4).saturating_add(1024 * MIB)
}

/// The write of one image to one disk, over one download or several.
struct Writer<'a> {
    sink: Sink<'a>,
    firmware: Option<&'a Firmware>,
    conversion: Option<qcow2::Conversion>,
    downloads: u8,
    limit: u64,
}

impl Writer<'_> {
    /// Downloads the image once, and returns its CRC. Hashing has a thread of its own.
    fn pass(&mut self, download: Download, checksum: Option<&Digest>, disk: &Disk) -> Result<u32> {
        self.downloads += 1;
        let (sender, receiver) = sync_channel(QUEUED_CHUNKS);
        let (runtime, power) = (Handle::current(), disk.power.branch());
        std::thread::scope(|scope| {
            let power = &power;
            scope.spawn(move || runtime.block_on(transfer::send(download, checksum, power, sender)));
            let mut transfer = Transfer::new(receiver);
            let outcome = self.consume(&mut transfer, disk).and_then(|()| transfer.finish());
            // The sender may be waiting for a silent server.
            power.cut();
            outcome
        })
    }

    fn consume(&mut self, transfer: &mut Transfer, disk: &Disk) -> Result<()> {
        let stated_bytes = transfer.stated_bytes()?;
        let (is_compressed, content) = decompress(transfer)?;
        let (start, mut content) = peek(content, START_BYTES)?;
        if ImageFormat::of_container(&start) == Some(ImageFormat::Qcow2) {
            return qcow2::convert(&mut self.conversion, &mut content, self.limit, &mut self.sink);
        }
        refuse_unsupported(&start)?;
        let bytes = stated_bytes.filter(|_| !is_compressed);
        if let Some(firmware) = self.firmware {
            firmware.check_start(&start.as_slice(), bytes, disk)?;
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
