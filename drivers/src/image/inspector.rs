//! One check of one image: probe its start, and read all of it only to verify a checksum.

use std::time::Duration;

use indexmap::IndexMap;
use ironlease_model::image_check::{CheckedImage, ImageSource};
use ironlease_model::image_url::ImageUrl;
use ironlease_model::verdict::{Cause, Evidence, Fault};
use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};
use tokio::time::Instant;

use super::checksum::{Checksum, Digest};
use super::fetch::Fetcher;
use super::{checksum_file, format};
use crate::patience::Patience;

const PROBE_BYTES: usize = 64 << 10;
const MAX_CHECKSUM_FILE_BYTES: usize = 4 << 20;
const MAX_VERIFIED_IMAGES: usize = 1024;
/// Without an ETag or a date, a probe misses a change that keeps the image's start and size.
const MAX_AGE_WITHOUT_VALIDATOR: Duration = Duration::from_secs(600);

pub struct Inspector {
    fetcher: Fetcher,
    /// Oldest first.
    verified: Mutex<IndexMap<(url::Url, Digest), Verified>>,
}

struct Verified {
    probe_digest: String,
    at: Instant,
    image: CheckedImage,
}

struct Probe {
    image: CheckedImage,
    has_validator: bool,
}

impl Inspector {
    pub fn new(fetcher: Fetcher) -> Self {
        Self { fetcher, verified: Mutex::default() }
    }

    pub async fn inspect(&self, source: &ImageSource) -> Result<CheckedImage, Evidence> {
        let url = &source.url;
        let checksum = source.checksum.as_deref().map(Checksum::parse).transpose()?;
        let probe = self.with_retries(|| self.probe(url)).await?;
        let expected = match checksum {
            None => return Ok(probe.image),
            Some(Checksum::Digest(digest)) => digest,
            Some(Checksum::File(file)) => self.with_retries(|| self.look_up(&file, url)).await?,
        };

        let key = (url.expose().clone(), expected);
        if let Some(known) = self.verified.lock().get(&key)
            && known.probe_digest == probe.image.digest
            && (probe.has_validator || known.at.elapsed() < MAX_AGE_WITHOUT_VALIDATOR)
        {
            return Ok(known.image.clone());
        }
        let image = self.with_retries(|| self.verify(url, &key.1)).await?;
        let mut verified = self.verified.lock();
        if verified.shift_remove(&key).is_none() && verified.len() >= MAX_VERIFIED_IMAGES {
            verified.shift_remove_index(0);
        }
        verified.insert(
            key,
            Verified { probe_digest: probe.image.digest, at: Instant::now(), image: image.clone() },
        );
        Ok(image)
    }

    async fn with_retries<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Evidence>
    where
        F: Future<Output = Result<T, Evidence>>,
    {
        let mut patience = Patience::for_retries(Instant::now(), self.fetcher.limits.retry_for);
        loop {
            let evidence = match attempt().await {
                Ok(found) => return Ok(found),
                Err(evidence) => evidence,
            };
            let may_pass = matches!(evidence.cause, Cause::ImageServerUnreachable | Cause::ImageServerError);
            if !may_pass || !patience.try_again().await {
                return Err(evidence);
            }
        }
    }

    async fn probe(&self, url: &ImageUrl) -> Result<Probe, Evidence> {
        let mut download = self.fetcher.open(url, Some(0..PROBE_BYTES as u64)).await?;
        let start = download.read_up_to(PROBE_BYTES).await?;
        let size_bytes = download.size_bytes.or((start.len() < PROBE_BYTES).then_some(start.len() as u64));
        let format = format::identify(url, &start, size_bytes)?;

        let digest = Sha256::new()
            .chain_update(&start)
            .chain_update(size_bytes.unwrap_or_default().to_be_bytes())
            .chain_update(download.validator.as_deref().unwrap_or_default());
        let digest = format!("probe:{}", hex::encode(digest.finalize()));
        Ok(Probe {
            image: CheckedImage { format, size_bytes, digest },
            has_validator: download.validator.is_some(),
        })
    }

    async fn verify(&self, url: &ImageUrl, expected: &Digest) -> Result<CheckedImage, Evidence> {
        let mut download = self.fetcher.open(url, None).await?;
        let mut hasher = expected.algorithm.hasher();
        let mut start = Vec::new();
        let mut size_bytes = 0;
        while let Some(chunk) = download.next_chunk().await? {
            size_bytes += chunk.len() as u64;
            start.extend_from_slice(&chunk[..chunk.len().min(PROBE_BYTES - start.len())]);
            for piece in chunk.chunks(PROBE_BYTES) {
                hasher.update(piece);
                // A fast server always has more ready, and other work shares this thread.
                tokio::task::yield_now().await;
            }
        }
        let format = format::identify(url, &start, Some(size_bytes))?;
        let actual = Digest { algorithm: expected.algorithm, hex: hex::encode(hasher.finalize()) };
        if actual != *expected {
            return Err(Evidence::new(
                Cause::ChecksumMismatch,
                format!("{url} has {actual}, not {expected}."),
            ));
        }
        Ok(CheckedImage { format, size_bytes: Some(size_bytes), digest: actual.to_string() })
    }

    async fn look_up(&self, file: &ImageUrl, image: &ImageUrl) -> Result<Digest, Evidence> {
        let invalid = |detail: String| Evidence::new(Cause::ChecksumInvalid, detail);
        let read =
            async { self.fetcher.open(file, None).await?.read_up_to(MAX_CHECKSUM_FILE_BYTES + 1).await };
        let bytes = read.await.map_err(|evidence| match evidence.cause.verdict().fault {
            Fault::Client => invalid(format!("The checksum file cannot be read. {evidence}")),
            Fault::Host | Fault::Service => evidence,
        })?;
        if bytes.len() > MAX_CHECKSUM_FILE_BYTES {
            return Err(invalid(format!("{file} is longer than {MAX_CHECKSUM_FILE_BYTES} bytes.")));
        }
        let path = percent_encoding::percent_decode_str(image.expose().path()).decode_utf8_lossy();
        checksum_file::find(&String::from_utf8_lossy(&bytes), &path)
            .ok_or_else(|| invalid(format!("{file} lists no checksum for {image}.")))
    }
}
