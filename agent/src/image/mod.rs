//! Streams an image from a server to a disk: download, checksum, decompress, convert, write.
//!
//! Invariant: the disk is not bootable until the whole image has been written and has passed its
//! checksum. See `Sink`.

mod checksum;
mod compression;
mod download;
mod firmware;
mod preview;
mod qcow2;
mod sink;
mod sparse;
mod transfer;

use std::io::{self, Read};
use std::sync::mpsc::sync_channel;

use ironlease_types::ImageUrl;
use tokio::runtime::Handle;

pub use self::checksum::Checksum;
use self::compression::decompress;
pub(crate) use self::download::Download;
pub(crate) use self::firmware::Firmware;
pub use self::preview::{Preview, Previewer};
use self::sink::Sink;
use self::transfer::Transfer;
use crate::disk::{Disk, MIB};
use crate::error::{Error, ErrorKind, Result};
use crate::http::ImageClient;

/// Between the download and the write. Each chunk is at most one read of a socket, some 400 KiB.
const QUEUED_CHUNKS: usize = 8;
/// Enough to tell the format, and to hold the usual partition table.
const START_BYTES: usize = 64 << 10;

/// Formats that would otherwise be taken for raw, and written as garbage.
const UNSUPPORTED: [(&[u8], &str); 9] = [
    (b"KDMV", "VMDK"),
    (b"# Disk DescriptorFile", "VMDK"),
    (b"vhdxfile", "VHDX"),
    (b"conectix", "VHD"),
    (b"<<< ", "VDI"),
    (b"QED\0", "QED"),
    (b"BZh", "bzip2"),
    (b"PK\x03\x04", "zip"),
    (b"\x04\x22\x4d\x18", "lz4"),
];

pub struct Image {
    /// Mirrors. The next is tried if one cannot be downloaded.
    pub urls: Vec<ImageUrl>,
    pub checksum: Option<Checksum>,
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
    checksum: Option<&Checksum>,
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
    fn pass(&mut self, download: Download, checksum: Option<&Checksum>, disk: &Disk) -> Result<u32> {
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
        if start.starts_with(qcow2::MAGIC) {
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

fn refuse_unsupported(start: &[u8]) -> Result<()> {
    if let Some((_, format)) = UNSUPPORTED.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(ErrorKind::InvalidImage.because(format!(
            "The image is in {format} format. Convert it to raw or qcow2, plain or gz, xz or zst."
        )));
    }
    if start.is_empty() { Err(ErrorKind::InvalidImage.because("The image is empty.")) } else { Ok(()) }
}

/// Fills `buffer` unless the stream ends first.
fn fill(stream: &mut dyn Read, buffer: &mut [u8]) -> Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match stream.read(&mut buffer[filled..]).map_err(|error| Error::from_parser(error, "The image"))? {
            0 => break,
            count => filled += count,
        }
    }
    Ok(filled)
}

type Peeked<R> = io::Chain<io::Cursor<Vec<u8>>, R>;

/// The start of a stream, and the whole stream.
fn peek<R: Read>(mut stream: R, bytes: usize) -> Result<(Vec<u8>, Peeked<R>)> {
    let mut start = vec![0; bytes];
    let count = fill(&mut stream, &mut start)?;
    start.truncate(count);
    Ok((start.clone(), io::Cursor::new(start).chain(stream)))
}
