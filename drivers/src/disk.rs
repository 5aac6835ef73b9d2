//! Between streams and what is small enough to hold whole, such as a fake or simulated disk.

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::objects::Chunks;

/// The largest disk that the Redfish driver reads or writes. It holds the whole disk in memory.
pub const MAX_DISK_BYTES: usize = 16 << 20;
const CHUNK_BYTES: usize = 16 << 10;

pub fn in_chunks(disk: Bytes) -> Chunks {
    let size = disk.len();
    let chunk = move |start: usize| Ok(disk.slice(start..disk.len().min(start + CHUNK_BYTES)));
    stream::iter((0..size).step_by(CHUNK_BYTES).map(chunk)).boxed()
}

/// The whole stream, or `None` if it has more than `max_bytes`.
pub async fn gather<E>(
    mut data: BoxStream<'static, Result<Bytes, E>>,
    max_bytes: usize,
) -> Result<Option<Bytes>, E> {
    let mut whole = Vec::new();
    while let Some(chunk) = data.try_next().await? {
        if whole.len() + chunk.len() > max_bytes {
            return Ok(None);
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(Some(whole.into()))
}
