//! Keeps a member from reading an internal server's answer by naming that as a kernel or a ramdisk.

use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_types::{Cause, Chooser, Evidence, ImageUrl};

use crate::cache::Content;
use crate::objects::Chunks;

/// Past the last of the signatures.
const START_BYTES: usize = 1024;

/// Offset and bytes: Linux's boot protocols, and what it unpacks an initramfs from.
const SIGNATURES: &[(usize, &[u8])] = &[
    (0x202, b"HdrS"),   // bzImage
    (0, b"MZ"),         // PE, for UEFI
    (0x38, b"ARM\x64"), // arm64 Image
    (0, b"\x7fELF"),
    (0, b"070701"),   // cpio
    (0, b"070702"),   // cpio with checksums
    (0, b"\x1f\x8b"), // gzip
    (0, b"\xfd7zXZ\0"),
    (0, b"\x28\xb5\x2f\xfd"), // zstd
    (0, b"\x02\x21\x4c\x18"), // lz4, legacy
    (0, b"\x04\x22\x4d\x18"), // lz4
    (0, b"\x5d\0"),           // lzma
    (0, b"BZh"),
    (0, b"\x89LZO"),
];

/// The refusal quotes nothing of `start`.
pub(super) fn check_start(url: &ImageUrl, start: &[u8]) -> Result<(), Evidence> {
    let has = |&(at, bytes): &(usize, &[u8])| start.get(at..).is_some_and(|rest| rest.starts_with(bytes));
    if url.chooser() == Chooser::Admin || SIGNATURES.iter().any(has) {
        return Ok(());
    }
    Err(Evidence::new(Cause::ImageInvalid, format!("{url} is neither a kernel nor an initramfs.")))
}

/// All of the kernel or ramdisk at `url`. A server can answer each request differently, so the bytes that
/// are checked are the very ones that are passed on.
pub async fn read_kernel_file(url: &ImageUrl, content: Content) -> Result<Chunks, Evidence> {
    let (mut rest, mut start) = (content.read(0..u64::MAX).fuse(), Vec::new());
    while start.len() < START_BYTES
        && let Some(chunk) = rest.try_next().await?
    {
        start.extend_from_slice(&chunk);
    }
    check_start(url, &start)?;
    Ok(stream::iter([Ok(start.into())]).chain(rest).boxed())
}
