//! One check of one image: probe its start, preview the disk in it, and read all of it only to verify a checksum.

use std::collections::BTreeSet;
use std::time::Duration;

use ironlease_disk_image::{Hasher, Preview, kernel_needs};
use ironlease_types::{
    Algorithm, Cause, CheckedImage, Checksum, Digest, Evidence, Fault, ImageFormat, ImageNeeds, ImageSource,
    ImageUrl,
};
use sha2::{Digest as _, Sha256};
use tokio::time::Instant;

use super::checksum_file::Candidates;
use super::{ImageChecker, PROBE_BYTES, Probe, format, kernel, preview};
use crate::cache;
use crate::pacer::Pacer;

const MAX_CHECKSUM_FILE_BYTES: usize = 4 << 20;
const MAX_VERIFIED_IMAGES: usize = 1024;
/// Without an ETag or a date, a probe misses a change that keeps the image's start and size.
const MAX_AGE_WITHOUT_VALIDATOR: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Inspected {
    pub image: CheckedImage,
    pub mbr_sector_bytes: Option<u64>,
}

/// What a check has found, which spares the next one the preview and the search in a checksum file.
pub struct Verified {
    digest: Digest,
    at: Instant,
    found: Inspected,
}

impl ImageChecker {
    pub(super) async fn inspect(&self, source: &ImageSource) -> Result<Inspected, Evidence> {
        let url = &source.url;
        let Some(id) = url.id_in_service() else { return self.inspect_content(source).await };
        let service = self.cache.fetcher().service_for(url)?;
        let entry = self.with_retries(|| service.describe(id, url.chooser())).await?;
        let checksum = source.checksum.clone().or(Some(entry.digest.to_string()));
        let mut found = self.inspect_content(&ImageSource { checksum, ..source.clone() }).await?;
        let (CheckedImage { format, needs, .. }, (formats, stated)) = (&mut found.image, entry.formats);
        if !formats.contains(format) {
            let detail =
                format!("{url} is {format}, and was uploaded as {stated}. Upload it with its true format.");
            return Err(Evidence::new(Cause::ImageInvalid, detail));
        }
        needs.architecture = entry.architecture.or(needs.architecture);
        Ok(found)
    }

    async fn inspect_content(&self, source: &ImageSource) -> Result<Inspected, Evidence> {
        let url = &source.url;
        let parse = |text| Checksum::parse(text, source.checksum_chooser);
        let checksum = source.checksum.as_deref().map(parse).transpose()?;
        let (probed, probe) = self.with_retries(|| self.probe(url, checksum.is_none())).await?;
        let Some(checksum) = checksum else { return Ok(probed) };

        let candidates = self.resolve(checksum, url).await?;
        let stated = source.checksum.as_deref().unwrap_or_default();
        let key = cache::key(url, &[stated.as_bytes(), probed.image.digest.as_bytes()]);
        let is_current = |known: &&Verified| {
            (probe.version.is_reliable || known.at.elapsed() < MAX_AGE_WITHOUT_VALIDATOR)
                && candidates.all.contains(&known.digest)
                && self.cache.has_verified(url, &known.digest)
        };
        if let Some(known) = self.verified.lock().get(&key).filter(is_current) {
            return Ok(known.found.clone());
        }
        let probe = &probe;
        let verify = |digest: Digest| async move {
            let verified = self.cache.verify(url, &digest, probe).await?;
            self.describe(url, &verified, true, digest.to_string()).await
        };
        let (digest, found) = self.verify_any(url, &candidates, verify).await?;
        let mut verified = self.verified.lock();
        if verified.shift_remove(&key).is_none() && verified.len() >= MAX_VERIFIED_IMAGES {
            verified.shift_remove_index(0);
        }
        verified.insert(key, Verified { digest, at: Instant::now(), found: found.clone() });
        Ok(found)
    }

    /// Sees that each file can be fetched, is not empty and, if a member chose it, is a kernel or a ramdisk.
    /// Together they count as one raw image, with the needs of the first: a kernel, or an ISO. A failure names the file's field.
    pub async fn check_boot_files(&self, files: &[(&str, ImageUrl)]) -> Result<CheckedImage, Evidence> {
        let (mut digest, mut needs) = (Sha256::new(), None);
        for (field, url) in files {
            let is_first = needs.is_none();
            let read = || async {
                let mut download = self.cache.fetcher().open(url, Some(0..PROBE_BYTES as u64)).await?;
                let start = download.peek(PROBE_BYTES).await?;
                if start.is_empty() {
                    return Err(Evidence::new(Cause::ImageInvalid, format!("{url} is empty.")));
                }
                kernel::check_start(url, &start)?;
                let (size_bytes, version) = (download.size_bytes, download.version.clone());
                drop(download);
                let found = match ImageFormat::of(&start) {
                    _ if !is_first => ImageNeeds::default(),
                    Some(ImageFormat::Iso) => {
                        preview::run(self.cache.fetcher(), url, &start, size_bytes, Some(&version))
                            .await?
                            .needs
                    }
                    _ => kernel_needs(&start),
                };
                Ok((start, found))
            };
            let (start, found) =
                self.with_retries(read).await.map_err(|evidence| evidence.in_field(*field))?;
            needs.get_or_insert(found).is_own_agent |= crate::agent::is_own_image(&start);
            digest.update(start);
        }
        let digest = format!("probe:{}", hex::encode(digest.finalize()));
        Ok(CheckedImage {
            format: ImageFormat::Raw,
            size_bytes: None,
            digest,
            needs: needs.unwrap_or_default(),
        })
    }

    /// Verifies a file of any format against its checksum, and returns its digest.
    pub async fn check_firmware(&self, source: &ImageSource) -> Result<String, Evidence> {
        let checksum =
            Checksum::parse(source.checksum.as_deref().unwrap_or_default(), source.checksum_chooser)?;
        let (url, candidates) = (&source.url, self.resolve(checksum, &source.url).await?);
        let verify = |digest: Digest| async move {
            self.cache.fetch_verified(url, &digest.to_string()).await.map(drop)
        };
        Ok(self.verify_any(url, &candidates, verify).await?.0.to_string())
    }

    async fn resolve(&self, checksum: Checksum, url: &ImageUrl) -> Result<Candidates, Evidence> {
        match checksum {
            Checksum::Digest(digest) => Ok(Candidates::only(digest)),
            Checksum::File(file) => self.with_retries(|| self.look_up(&file, url)).await,
        }
    }

    /// Only a file that does not have the digest which is named for it is read more than once.
    async fn verify_any<T, F>(
        &self,
        url: &ImageUrl,
        candidates: &Candidates,
        verify: impl Fn(Digest) -> F,
    ) -> Result<(Digest, T), Evidence>
    where
        F: Future<Output = Result<T, Evidence>>,
    {
        let verify = &verify;
        let attempt = |digest: Digest| async move {
            let found = self.with_retries(|| verify(digest.clone())).await?;
            Ok((digest, found))
        };
        let failure = match candidates.named.clone() {
            Some(named) => match attempt(named).await {
                Err::<_, Evidence>(evidence) if evidence.cause == Cause::ChecksumMismatch => evidence,
                outcome => return outcome,
            },
            None => Evidence::new(
                Cause::ChecksumInvalid,
                format!("The checksum file lists no checksum for {url}."),
            ),
        };
        let others: Vec<_> =
            candidates.all.iter().filter(|digest| Some(*digest) != candidates.named.as_ref()).collect();
        if others.is_empty() {
            return Err(failure);
        }
        let algorithms = others.iter().map(|digest| digest.algorithm).collect();
        let own = self.with_retries(|| self.hash(url, &algorithms)).await?;
        attempt(own.into_iter().rfind(|digest| others.contains(&digest)).ok_or(failure)?).await
    }

    /// The weakest first.
    async fn hash(&self, url: &ImageUrl, algorithms: &BTreeSet<Algorithm>) -> Result<Vec<Digest>, Evidence> {
        let mut hashers: Vec<_> = algorithms.iter().copied().map(Hasher::new).collect();
        let mut download = self.cache.fetcher().open(url, None).await?;
        while let Some(chunk) = download.next_chunk().await? {
            hashers.iter_mut().for_each(|hasher| hasher.update(&chunk));
            // Other work shares this thread.
            tokio::task::yield_now().await;
        }
        Ok(hashers.into_iter().map(Hasher::finish).collect())
    }

    async fn with_retries<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Evidence>
    where
        F: Future<Output = Result<T, Evidence>>,
    {
        let mut pacer = Pacer::for_retries(Instant::now(), self.cache.fetcher().limits.retry_for);
        loop {
            let evidence = match attempt().await {
                Ok(found) => return Ok(found),
                Err(evidence) => evidence,
            };
            let may_pass = matches!(
                evidence.cause,
                Cause::ImageServerUnreachable | Cause::ImageServerError | Cause::ConductorFailed
            );
            if !may_pass || !pacer.try_again().await {
                return Err(evidence);
            }
        }
    }

    /// Reads beyond the start only if it `is_final`, and no verification follows.
    async fn probe(&self, url: &ImageUrl, is_final: bool) -> Result<(Inspected, Probe), Evidence> {
        let probe = self.cache.fetcher().open(url, Some(0..PROBE_BYTES as u64)).await?.probe().await?;
        // Two images that were made from one can have the same start and size, so the path tells them apart.
        let digest = Sha256::new()
            .chain_update(&probe.start)
            .chain_update(probe.size_bytes.unwrap_or_default().to_be_bytes())
            .chain_update(probe.version.validator.as_deref().unwrap_or_default())
            .chain_update(probe.version.target.expose().path());
        let digest = format!("probe:{}", hex::encode(digest.finalize()));
        Ok((self.describe(url, &probe, is_final, digest).await?, probe))
    }

    async fn describe(
        &self,
        url: &ImageUrl,
        Probe { start, size_bytes, version }: &Probe,
        reads_further: bool,
        digest: String,
    ) -> Result<Inspected, Evidence> {
        let (size_bytes, version) = (*size_bytes, reads_further.then_some(version));
        let format = format::identify(url, start, size_bytes)?;
        let Preview { needs, mbr_sector_bytes } =
            preview::run(self.cache.fetcher(), url, start, size_bytes, version).await?;
        Ok(Inspected { image: CheckedImage { format, size_bytes, digest, needs }, mbr_sector_bytes })
    }

    async fn look_up(&self, file: &ImageUrl, image: &ImageUrl) -> Result<Candidates, Evidence> {
        let invalid = |detail: String| Evidence::new(Cause::ChecksumInvalid, detail);
        let read =
            async { self.cache.fetcher().open(file, None).await?.peek(MAX_CHECKSUM_FILE_BYTES + 1).await };
        let bytes = read.await.map_err(|evidence| match evidence.cause.verdict().fault {
            Fault::Client => invalid(format!("The checksum file cannot be read. {evidence}")),
            Fault::Host | Fault::Service => evidence,
        })?;
        if bytes.len() > MAX_CHECKSUM_FILE_BYTES {
            return Err(invalid(format!("{file} is longer than {MAX_CHECKSUM_FILE_BYTES} bytes.")));
        }
        let path = percent_encoding::percent_decode_str(image.expose().path()).decode_utf8_lossy();
        Some(Candidates::in_file(&bytes, &path))
            .filter(|candidates| !candidates.all.is_empty())
            .ok_or_else(|| invalid(format!("{file} lists no checksum for {image}.")))
    }
}
