//! Verifies a file as it streams by, and any part of it that is read from its server again later.

use std::ops::Range;
use std::sync::Arc;

use bytes::BytesMut;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_disk_image::Hasher;
use ironlease_types::{Cause, Digest, Evidence, ImageUrl};
use sha2::{Digest as _, Sha256};

use crate::objects::Chunks;

/// The hashes of a file of 64 GiB then take 8 MiB.
pub const BLOCK_BYTES: usize = 256 << 10;

pub struct Verifier {
    url: ImageUrl,
    expected: Digest,
    whole: Hasher,
    block: Sha256,
    bytes_in_block: usize,
    hashes: Vec<[u8; 32]>,
}

/// The hash of each block of a file that had its checksum.
#[derive(Clone)]
pub struct Blocks(Arc<[[u8; 32]]>);

impl Verifier {
    pub fn new(url: ImageUrl, expected: Digest) -> Self {
        let whole = Hasher::new(expected.algorithm);
        Self { url, expected, whole, block: Sha256::new(), bytes_in_block: 0, hashes: Vec::new() }
    }

    pub async fn add(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - self.bytes_in_block));
            self.whole.update(piece);
            self.block.update(piece);
            (bytes, self.bytes_in_block) = (rest, (self.bytes_in_block + piece.len()) % BLOCK_BYTES);
            if self.bytes_in_block == 0 {
                self.end_block();
            }
            // A fast server always has more ready, and other work shares this thread.
            tokio::task::yield_now().await;
        }
    }

    fn end_block(&mut self) {
        self.hashes.push(std::mem::take(&mut self.block).finalize().into());
    }

    pub fn finish(mut self) -> Result<Blocks, Evidence> {
        if self.bytes_in_block > 0 {
            self.end_block();
        }
        let Self { url, expected, whole, hashes, .. } = self;
        let actual = whole.finish();
        if actual != expected {
            return Err(Evidence::new(
                Cause::ChecksumMismatch,
                format!("{url} has {actual}, not {expected}."),
            ));
        }
        Ok(Blocks(hashes.into()))
    }
}

impl Blocks {
    /// Passes on the blocks with these numbers, each once it is known to be unchanged.
    pub fn check(self, url: ImageUrl, numbers: Range<usize>, chunks: Chunks) -> Chunks {
        let changed = Evidence::new(Cause::ChecksumMismatch, format!("{url} has changed since its check."));
        let Range { start: first, end } = numbers;
        let next = move |(mut chunks, mut held, number): (stream::Fuse<Chunks>, BytesMut, usize)| {
            let (expected, changed) = (self.0.get(number).copied().filter(|_| number < end), changed.clone());
            async move {
                let Some(expected) = expected else { return Ok(None) };
                while held.len() < BLOCK_BYTES
                    && let Some(chunk) = chunks.try_next().await?
                {
                    held.extend_from_slice(&chunk);
                }
                let block = held.split_to(held.len().min(BLOCK_BYTES)).freeze();
                if Sha256::digest(&block)[..] != expected {
                    return Err(changed);
                }
                Ok(Some((block, (chunks, held, number + 1))))
            }
        };
        stream::try_unfold((chunks.fuse(), BytesMut::new(), first), next).boxed()
    }
}
