//! Reads an entry as far as it is filled, or from the server if the cache could not keep it.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_types::{Cause, Evidence, ImageUrl};

use super::entry::{Entry, Head};
use super::index::Key;
use super::local_failure;
use super::verify::{BLOCK_BYTES, Blocks};
use crate::Fetcher;
use crate::image::{Download, Version};
use crate::objects::Chunks;

const CHUNK_BYTES: u64 = 128 << 10;

/// One version of a file. The cache keeps it for as long as this, or a stream of it, exists.
pub struct Content {
    entry: Arc<Entry>,
    head: Head,
    server: Option<(Fetcher, ImageUrl)>,
}

enum Next {
    OnDisk { file: Arc<File>, end: u64 },
    AtServer(Option<Blocks>),
    Over(Result<(), Evidence>),
}

impl Content {
    pub(super) async fn of(entry: Arc<Entry>, server: Option<(Fetcher, ImageUrl)>) -> Result<Self, Evidence> {
        let head = entry.wait_for(|progress| match (&progress.outcome, &progress.head) {
            (Some(Err(evidence)), _) => Some(Err(evidence.clone())),
            _ if server.is_none() && progress.shortage.is_some() => Some(Err(no_room())),
            // With no server to fall back on, it must be known to fit.
            (None, _) if server.is_none() && progress.file.is_none() => None,
            (_, head) => head.clone().map(Ok),
        });
        let head = head.await?;
        Ok(Self { entry, head, server })
    }

    /// `None` while a file whose server states no length is still arriving.
    pub fn size_bytes(&self) -> Option<u64> {
        self.head.size_bytes
    }

    /// Stands for these bytes. `None` if the file changed as it was fetched.
    pub fn key(&self) -> Option<Key> {
        self.entry.matches_key().then_some(self.entry.key)
    }

    /// The range may reach past the end.
    pub fn read(self, range: Range<u64>) -> Chunks {
        let (start, end) = (range.start, range.end.min(self.head.size_bytes.unwrap_or(u64::MAX)));
        let piece = move |(content, offset): (Self, u64)| async move {
            if offset >= end {
                return Ok(None);
            }
            let next = content.entry.wait_for(|progress| match &progress.file {
                Some(file) if progress.readable_bytes > offset => {
                    Some(Next::OnDisk { file: file.clone(), end: progress.readable_bytes })
                }
                _ if progress.shortage.is_some() && !matches!(progress.outcome, Some(Err(_))) => {
                    Some(Next::AtServer(progress.blocks.clone()))
                }
                _ => progress.outcome.clone().map(Next::Over),
            });
            match next.await {
                Next::OnDisk { file, end: readable } => {
                    let until = readable.min(end).min(offset + CHUNK_BYTES);
                    let chunk = read_at(file, offset..until).await?;
                    Ok(Some((stream::iter([Ok(chunk)]).boxed(), (content, until))))
                }
                Next::AtServer(None) => {
                    Ok(Some((content.read_through(offset..end, offset > start).await?, (content, end))))
                }
                Next::AtServer(Some(blocks)) => {
                    Ok(Some((content.read_through_checked(offset..end, blocks).await?, (content, end))))
                }
                Next::Over(outcome) => outcome.map(|()| None),
            }
        };
        stream::try_unfold((self, start), piece).try_flatten().boxed()
    }

    async fn read_through(&self, range: Range<u64>, is_resuming: bool) -> Result<Chunks, Evidence> {
        let (url, first, download) = self.reopen(&range).await?;
        let is_resized = download.size_bytes.zip(self.head.size_bytes).is_some_and(|(now, then)| now != then);
        // A reader that takes all of the file at once cannot mix two versions.
        let may_mix = is_resuming || (first.is_reliable && !self.is_all(&range));
        if is_resized || (may_mix && !download.version.resembles(first)) {
            self.entry.mark_outdated();
            return Err(server_error(url, "changed while it was being read"));
        }
        Ok(download.part(range))
    }

    async fn read_through_checked(&self, range: Range<u64>, blocks: Blocks) -> Result<Chunks, Evidence> {
        let block = BLOCK_BYTES as u64;
        let (first, end) = (range.start / block, range.end.div_ceil(block));
        let wide = first * block..end.saturating_mul(block).min(self.head.size_bytes.unwrap_or(u64::MAX));
        let (url, _, download) = self.reopen(&wide).await?;
        let entry = self.entry.clone();
        let checked = blocks.check(url.clone(), first as usize..end as usize, download.part(wide.clone()));
        let checked = checked.inspect_err(move |evidence| {
            if evidence.cause == Cause::ChecksumMismatch {
                entry.mark_outdated();
            }
        });
        Ok(slice(checked.boxed(), range.start - wide.start..range.end - wide.start))
    }

    fn is_all(&self, range: &Range<u64>) -> bool {
        *range == (0..self.head.size_bytes.unwrap_or(u64::MAX))
    }

    /// Also returns the file's URL, and the version that it had at first.
    async fn reopen(&self, range: &Range<u64>) -> Result<(&ImageUrl, &Version, Download), Evidence> {
        let ((fetcher, url), first) =
            self.server.as_ref().zip(self.head.version.as_ref()).ok_or_else(no_room)?;
        let download =
            fetcher.reopen(url, first, Some(range.clone()).filter(|range| !self.is_all(range))).await?;
        if download.offset > range.start {
            return Err(server_error(url, "was sent in a range that was not asked for"));
        }
        Ok((url, first, download))
    }
}

pub(super) async fn read_at(file: Arc<File>, range: Range<u64>) -> Result<Bytes, Evidence> {
    let reading = tokio::task::spawn_blocking(move || {
        let mut chunk = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut chunk, range.start).map(|()| chunk.into())
    });
    let chunk = reading.await.unwrap_or_else(|error| Err(error.into()));
    chunk.map_err(|error| local_failure("read its image cache", error))
}

fn server_error(url: &ImageUrl, problem: &str) -> Evidence {
    Evidence::new(Cause::ImageServerError, format!("{url} {problem}."))
}

fn no_room() -> Evidence {
    local_failure("keep the boot ISO that it made", "the image cache has no room. Raise images.cache_size")
}

/// Only that range of a stream, which is read no further than the range's end.
pub fn slice(chunks: Chunks, range: Range<u64>) -> Chunks {
    let Range { start, end } = range;
    let next = move |(mut chunks, mut offset): (Chunks, u64)| async move {
        while offset < end
            && let Some(chunk) = chunks.try_next().await?
        {
            let within = |position: u64| position.saturating_sub(offset).min(chunk.len() as u64) as usize;
            let part = chunk.slice(within(start.min(end))..within(end));
            offset += chunk.len() as u64;
            if !part.is_empty() {
                return Ok(Some((part, (chunks, offset))));
            }
        }
        Ok(None)
    };
    stream::try_unfold((chunks, 0), next).boxed()
}
