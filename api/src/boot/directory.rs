//! The files of `boot.directory`: iPXE itself, which UEFI firmware fetches over HTTP.

use std::io::SeekFrom;

use axum::body::Body;
use futures_util::{TryStreamExt, stream};
use ironlease_types::Refusal;
use tokio::fs::File;
use tokio::io::{self, AsyncReadExt, AsyncSeekExt};
use tokio_util::io::ReaderStream;

use super::ranges;
use crate::call::Call;
use crate::error::Answer;

const CHUNK_BYTES: usize = 128 << 10;

pub async fn file(call: Call) -> Answer {
    let name = call.ident();
    let missing = || Refusal::not_found("File of boot.directory", name);
    let is_plain = !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let path = call.api.boot_directory.as_ref().filter(|_| is_plain).ok_or_else(missing)?.join(name);
    // Asked before it is opened, because opening a pipe would wait for ever.
    let metadata =
        tokio::fs::metadata(&path).await.ok().filter(|found| found.is_file()).ok_or_else(missing)?;
    let mut file = File::open(path).await.map_err(|_| missing())?;
    let content_type = if name.ends_with(".efi") { "application/efi" } else { ranges::BINARY };
    Ok(ranges::answer(&call.headers, content_type, Some(metadata.len()), |range| {
        let open = async move {
            file.seek(SeekFrom::Start(range.start)).await?;
            io::Result::Ok(ReaderStream::with_capacity(file.take(range.end - range.start), CHUNK_BYTES))
        };
        Body::from_stream(stream::once(open).try_flatten())
    }))
}
