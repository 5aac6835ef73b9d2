//! Reads an entry as far as it is filled, or from the server if the cache could not keep it.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_model::image_url::ImageUrl;
use ironlease_model::verdict::{Cause, Evidence};

use super::entry::{Entry, Head, Outcome};
use super::index::Key;
use super::local_failure;
use crate::Fetcher;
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
    Over(Outcome),
}

impl Content {
    pub(super) async fn of(entry: Arc<Entry>, server: Option<(Fetcher, ImageUrl)>) -> Result<Self, Evidence> {
        let head = entry.wait_for(|progress| match (&progress.outcome, &progress.head) {
            (Some(Outcome::Failed(evidence)), _) => Some(Err(evidence.clone())),
            (Some(Outcome::TooLarge | Outcome::NoRoom), _) if server.is_none() => Some(Err(no_room())),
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

    pub(super) fn key(&self) -> Key {
        self.entry.key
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
                _ => progress.outcome.clone().map(Next::Over),
            });
            match next.await {
                Next::OnDisk { file, end: readable } => {
                    let until = readable.min(end).min(offset + CHUNK_BYTES);
                    let chunk = read_at(file, offset..until).await?;
                    Ok(Some((stream::iter([Ok(chunk)]).boxed(), (content, until))))
                }
                Next::Over(Outcome::Whole) => Ok(None),
                Next::Over(Outcome::Failed(evidence)) => Err(evidence),
                Next::Over(Outcome::TooLarge | Outcome::NoRoom) => {
                    Ok(Some((content.read_through(offset..end, offset > start).await?, (content, end))))
                }
            }
        };
        stream::try_unfold((self, start), piece).try_flatten().boxed()
    }

    async fn read_through(&self, range: Range<u64>, is_resuming: bool) -> Result<Chunks, Evidence> {
        let (fetcher, url) = self.server.as_ref().ok_or_else(no_room)?;
        let is_all = range.start == 0 && range.end == self.head.size_bytes.unwrap_or(u64::MAX);
        let download = fetcher.open(url, Some(range.clone()).filter(|_| !is_all)).await?;
        let is_resized = download.size_bytes.zip(self.head.size_bytes).is_some_and(|(now, then)| now != then);
        if is_resized
            || download.offset > range.start
            || (is_resuming && download.validator != self.head.validator)
        {
            return Err(Evidence::new(
                Cause::ImageServerError,
                format!("{url} changed while it was being read."),
            ));
        }
        let offset = download.offset;
        Ok(slice(download.into_chunks(), range.start - offset..range.end - offset))
    }
}

async fn read_at(file: Arc<File>, range: Range<u64>) -> Result<Bytes, Evidence> {
    let reading = tokio::task::spawn_blocking(move || {
        let mut chunk = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut chunk, range.start).map(|()| chunk.into())
    });
    let chunk = reading.await.unwrap_or_else(|error| Err(error.into()));
    chunk.map_err(|error| local_failure("read its image cache", error))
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
