//! Reads a stream that must be small.

use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;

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
