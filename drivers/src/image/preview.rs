//! Fetches the parts of an image that show which machines can boot it: its tables, and its EFI system partition.

use futures_util::TryStreamExt;
use ironlease_disk_image::{Preview, Previewer};
use ironlease_types::{Cause, Evidence, Fault, ImageUrl};

use super::{Fetcher, Version};

/// A server that ignores ranges sends all that comes before each part.
const MAX_SKIPPED_BYTES: u64 = 1 << 30;

/// Goes by `start` alone without a `version`. What the server does not give of that version passes.
pub async fn run(
    fetcher: &Fetcher,
    url: &ImageUrl,
    start: &[u8],
    size_bytes: Option<u64>,
    version: Option<&Version>,
) -> Result<Preview, Evidence> {
    let invalid = |error| Evidence::new(Cause::ImageInvalid, format!("{url} cannot be used. {error}"));
    let (mut previewer, mut skipped) = (Previewer::new(start, size_bytes).map_err(invalid)?, 0);
    loop {
        let preview = previewer.judge().map_err(invalid)?;
        let Some((range, version)) = previewer.wanted().zip(version) else { return Ok(preview) };
        let download = match fetcher.reopen(url, version, Some(range.clone())).await {
            Err(evidence) if evidence.cause.verdict().fault == Fault::Client => return Ok(preview),
            opened => opened?,
        };
        skipped =
            range.start.checked_sub(download.offset).map_or(u64::MAX, |more| more.saturating_add(skipped));
        if skipped > MAX_SKIPPED_BYTES || !download.version.resembles(version) {
            return Ok(preview);
        }
        previewer.add(range.clone(), download.part(range).try_collect::<Vec<_>>().await?.concat());
        // Other work shares this thread.
        tokio::task::yield_now().await;
    }
}
