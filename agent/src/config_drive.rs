//! The partition from which cloud-init reads a server's metadata and user data.

use std::io::{self, Read};
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::bufread::MultiGzDecoder;
use ironlease_disk_image::partitions::Partition;
use ironlease_disk_image::{Content, MIB};
use ironlease_types::ImageUrl;
use ironlease_types::agent::{Error, ErrorKind, Result};
use tokio::runtime::Handle;

use crate::disk::{Cursor, Disk};
use crate::http::ImageClient;
use crate::image::Download;
use crate::partitions::Table;
use crate::power::Power;

pub const LABEL: &str = "config-2";
/// The partition's size too, where there is room, so that a larger drive can replace this one
/// after the root partition has grown.
pub const MAX_BYTES: u64 = 64 * MIB;
pub const MAX_ENCODED_BYTES: u64 = 16 * MIB;

/// A file system image, kept compressed.
pub struct ConfigDrive {
    gzip: Vec<u8>,
    bytes: u64,
}

impl ConfigDrive {
    /// `given` is gzip in base64, or the URL of that. Blocks.
    pub fn load(given: &str, client: &ImageClient, power: &Power) -> Result<Self> {
        let invalid = |what: &str| ErrorKind::BadParameters.because(format!("The config drive {what}."));
        let mut encoded = if given.contains("://") {
            let url = given.parse().map_err(|refused| invalid(&format!("has a URL that {refused}")))?;
            Handle::current().block_on(power.while_on(fetch(client, &url))).flatten()?
        } else {
            given.into()
        };
        let gzip = if encoded.starts_with(&[0x1f, 0x8b]) {
            encoded
        } else {
            encoded.retain(|byte| !byte.is_ascii_whitespace());
            BASE64_STANDARD.decode(encoded).map_err(|_| invalid("is neither base64 nor a URL"))?
        };
        match io::copy(&mut MultiGzDecoder::new(&gzip[..]).take(MAX_BYTES + 1), &mut io::sink()) {
            Ok(bytes @ 1..=MAX_BYTES) => Ok(Self { gzip, bytes }),
            Ok(_) => Err(invalid("must hold between 1 byte and 64 MiB")),
            Err(_) => Err(invalid("is not a whole gzip stream")),
        }
    }

    /// Replaces any drive that came with the image, as one does in a restored snapshot.
    pub fn write(&self, disk: &Disk) -> Result<()> {
        let mut table = Table::read(disk)?.ok_or_else(|| {
            ErrorKind::InvalidImage.because(format!(
                "The image has no sound partition table for {}-byte sectors, so no config drive can be added. \
                 Use a whole-disk image.",
                disk.sector_bytes
            ))
        })?;
        for old in find(disk, &table)? {
            disk.zero(old.bytes)?;
            table.remove(old.number);
        }
        let place = table.add_last(disk, self.bytes, MAX_BYTES, LABEL)?;
        disk.zero(place.clone())?;
        io::copy(&mut MultiGzDecoder::new(&self.gzip[..]), &mut Cursor { disk, position: place.start })
            .map_err(|error| Error::from_parser(error, "The config drive"))?;
        table.write(disk)
    }
}

/// Where on the disk a guest would find its config drive.
pub fn find_config_drive(disk: &Disk) -> Result<Option<Range<u64>>> {
    let Some(table) = Table::read(disk)? else { return Ok(None) };
    Ok(find(disk, &table)?.pop().map(|partition| partition.bytes))
}

pub fn find(disk: &Disk, table: &Table) -> Result<Vec<Partition>> {
    let mut found = Vec::new();
    for partition in table.partitions(disk) {
        if disk.has_label(partition.bytes.clone(), LABEL)? {
            found.push(partition);
        }
    }
    Ok(found)
}

async fn fetch(client: &ImageClient, url: &ImageUrl) -> Result<Vec<u8>> {
    let (mut download, mut content) = (Download::new(client, url, MAX_ENCODED_BYTES), Vec::new());
    while let Some(chunk) = download.next().await? {
        content.extend_from_slice(&chunk);
    }
    Ok(content)
}
