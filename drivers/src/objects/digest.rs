//! The size and SHA-256 of bytes that pass by.

use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_types::{Cause, Evidence};
use sha2::{Digest, Sha256};

use super::{Chunks, Uploaded};

#[derive(Default)]
pub struct Tally {
    size_bytes: u64,
    hasher: Sha256,
}

impl Tally {
    pub fn add(&mut self, chunk: &[u8]) {
        self.size_bytes += chunk.len() as u64;
        self.hasher.update(chunk);
    }

    pub fn finish(self) -> Uploaded {
        Uploaded { size_bytes: self.size_bytes, sha256: hex::encode(self.hasher.finalize()) }
    }
}

/// The same chunks, followed by `SnapshotImageCorrupt` if their SHA-256 is not `sha256` (hex).
pub fn verified(chunks: Chunks, sha256: impl Into<String>) -> Chunks {
    let start = (chunks, Tally::default(), sha256.into());
    stream::try_unfold(start, |(mut chunks, mut tally, expected)| async move {
        if let Some(chunk) = chunks.try_next().await? {
            tally.add(&chunk);
            return Ok(Some((chunk, (chunks, tally, expected))));
        }
        let Uploaded { size_bytes, sha256 } = tally.finish();
        if sha256.eq_ignore_ascii_case(&expected) {
            return Ok(None);
        }
        let detail = format!("The image's {size_bytes} bytes have the SHA-256 {sha256}, not {expected}.");
        Err(Evidence::new(Cause::SnapshotImageCorrupt, detail))
    })
    .boxed()
}
