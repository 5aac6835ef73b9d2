//! Reads an image from its start.

use std::io::{self, Read};

use ironlease_types::agent::{Error, ErrorKind, Result};

/// Enough to tell the format, and to hold the usual partition table.
pub const START_BYTES: usize = 64 << 10;

/// Formats that would otherwise be taken for raw, and written as garbage.
const UNSUPPORTED: [(&[u8], &str); 8] = [
    (b"KDMV", "VMDK"),
    (b"# Disk DescriptorFile", "VMDK"),
    (b"vhdxfile", "VHDX"),
    (b"conectix", "VHD"),
    (b"<<< ", "VDI"),
    (b"QED\0", "QED"),
    (b"PK\x03\x04", "zip"),
    (b"\x04\x22\x4d\x18", "lz4"),
];

/// Refuses an image that is empty, or in a format that cannot be written.
pub fn refuse_unsupported(start: &[u8]) -> Result<()> {
    if let Some((_, format)) = UNSUPPORTED.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(ErrorKind::InvalidImage.because(format!(
            "The image is in {format} format. Convert it to raw or qcow2, plain or gz, bz2, xz or zst."
        )));
    }
    if start.is_empty() { Err(ErrorKind::InvalidImage.because("The image is empty.")) } else { Ok(()) }
}

/// Fills `buffer` unless the stream ends first.
pub fn fill(stream: &mut dyn Read, buffer: &mut [u8]) -> Result<usize> {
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
pub fn peek<R: Read>(mut stream: R, bytes: usize) -> Result<(Vec<u8>, Peeked<R>)> {
    let mut start = vec![0; bytes];
    let count = fill(&mut stream, &mut start)?;
    start.truncate(count);
    Ok((start.clone(), io::Cursor::new(start).chain(stream)))
}
