//! Keeps images and boot files on disk, so that many machines cost one download.
//!
//! A file that had its checksum gets a name, and outlasts the process. The others have none, and end with it.

mod entry;
mod index;
mod kept;
mod read;
mod verify;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ironlease_types::{Cause, Digest, Evidence, ImageUrl};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::oneshot;

use self::entry::Entry;
use self::index::Index;
pub use self::index::Key;
pub use self::read::{Content, slice};
use crate::Fetcher;
use crate::image::{Download, PROBE_BYTES, Probe, Version};
use crate::objects::Chunks;

/// Begins the name of each file that is still arriving, and of each directory in which one is made.
const WORK_PREFIX: &str = "ironlease-work-";

#[derive(Clone)]
pub struct ImageCache(Arc<Shared>);

struct Shared {
    fetcher: Fetcher,
    directory: PathBuf,
    /// The directory is this conductor's own.
    keeps_files: bool,
    index: Mutex<Index>,
}

/// What fills an entry.
pub(crate) struct Supply {
    pub size_bytes: Option<u64>,
    pub version: Option<Version>,
    pub chunks: Chunks,
}

impl From<Download> for Supply {
    fn from(download: Download) -> Self {
        Self {
            size_bytes: download.size_bytes,
            version: Some(download.version.clone()),
            chunks: download.into_chunks(),
        }
    }
}

/// What an entry's key says of its content.
enum Expected {
    Digest(ImageUrl, Digest),
    Version(Version),
    Anything,
}

impl ImageCache {
    /// Takes up what was kept in `directory`, which no other conductor may use. Without one, the system's
    /// temporary directory is used, and nothing is kept.
    pub fn open(fetcher: Fetcher, directory: Option<&Path>, capacity_bytes: u64) -> io::Result<Self> {
        let mut index = Index::new(capacity_bytes);
        let Some(directory) = directory else {
            return Ok(Self::new(fetcher, std::env::temp_dir(), false, index));
        };
        std::fs::create_dir_all(directory)?;
        for kept in kept::take_stock(directory)? {
            let entry = index.new_entry(kept.key);
            if index.grow(&entry.room, kept.size_bytes) {
                entry.inherit(kept);
                index.add(entry);
            }
        }
        Ok(Self::new(fetcher, directory.to_owned(), true, index))
    }

    /// Streams everything through. It uses no file and no thread, so it is deterministic.
    pub fn disabled(fetcher: Fetcher) -> Self {
        Self::new(fetcher, PathBuf::new(), false, Index::new(0))
    }

    fn new(fetcher: Fetcher, directory: PathBuf, keeps_files: bool, index: Index) -> Self {
        Self(Arc::new(Shared { fetcher, directory, keeps_files, index: Mutex::new(index) }))
    }

    pub(crate) fn fetcher(&self) -> &Fetcher {
        &self.0.fetcher
    }

    /// A file that can be read while it arrives. With a `digest` such as `sha256:<hex>`, only that content
    /// is ever kept, and the reader must verify what it is given. Without one, the server is asked once for
    /// each `occasion` whether the file has changed, so that all the ranges of one boot come from one version.
    pub async fn fetch(
        &self,
        url: &ImageUrl,
        digest: Option<&str>,
        occasion: &str,
    ) -> Result<Content, Evidence> {
        let pin = pin_key(url, occasion);
        let pinned = self.0.index.lock().pinned(pin);
        let entry = match (digest.and_then(Digest::parse), pinned) {
            (Some(digest), _) => self.download_with_digest(url, digest),
            (None, Some(entry)) => entry,
            (None, None) => {
                let entry = self.download_present_version(url, pin).await?;
                self.0.index.lock().pin(pin, &entry);
                entry
            }
        };
        self.content(entry, url).await
    }

    /// For a reader that verifies nothing. It waits until all of the file is known to have that digest.
    pub async fn fetch_verified(&self, url: &ImageUrl, digest: &str) -> Result<Content, Evidence> {
        let no_digest = || Evidence::new(Cause::InternalError, format!("No digest of {url} is on record."));
        let entry = self.download_with_digest(url, Digest::parse(digest).ok_or_else(no_digest)?);
        entry.wait_until_whole().await?;
        self.content(entry, url).await
    }

    pub(crate) fn has_verified(&self, url: &ImageUrl, digest: &Digest) -> bool {
        self.0.index.lock().find(digest_key(url, digest)).is_some_and(|entry| entry.has_succeeded())
    }

    /// Sees that the file at the server has that digest, and returns how that file begins. A copy vouches
    /// for it if it is still arriving, or if its server showed the same then as it has `probed` now.
    pub(crate) async fn verify(
        &self,
        url: &ImageUrl,
        digest: &Digest,
        probed: &Probe,
    ) -> Result<Probe, Evidence> {
        let expected = || Expected::Digest(url.clone(), digest.clone());
        let (supply, mut begun) = self.download_and_tell(url);
        let copy = self.find_or_fill(digest_key(url, digest), expected(), supply);
        let is_fresh = copy.is_arriving();
        let size_bytes = match (copy.wait_until_whole().await, begun.try_recv()) {
            (whole, Ok(own)) => return Ok(Probe { size_bytes: Some(whole?), ..own }),
            // The file may have been replaced since that download began.
            (Err(evidence), _) if evidence.cause == Cause::ChecksumMismatch => None,
            (whole, _) => Some(whole?),
        };
        if (is_fresh || probed.version.is_reliable)
            && copy.origin() == Some(origin(&probed.start, &probed.version))
            && probed.size_bytes.or(size_bytes) == size_bytes
        {
            return Ok(Probe { size_bytes, ..probed.clone() });
        }

        // The copy outlasts a failure, since machines may still be running from it.
        let mut download = self.0.fetcher.open(url, None).await?;
        let own = download.probe().await?;
        let entry = self.0.index.lock().new_entry(copy.key);
        entry.claim();
        entry.fill(&self.0, download.into(), expected()).await?;
        entry.finish(Ok(()));
        let size_bytes = Some(entry.wait_until_whole().await?);
        if copy.is_on_disk() {
            copy.set_origin(origin(&own.start, &own.version));
        } else {
            self.0.index.lock().add(entry);
        }
        Ok(Probe { size_bytes, ..own })
    }

    /// The receiver hears how the download begins, if it is made.
    fn download_and_tell(
        &self,
        url: &ImageUrl,
    ) -> (impl Future<Output = Result<Supply, Evidence>> + use<>, oneshot::Receiver<Probe>) {
        let (fetcher, url, (tell, told)) = (self.0.fetcher.clone(), url.clone(), oneshot::channel());
        let supply = async move {
            let mut download = fetcher.open(&url, None).await?;
            _ = tell.send(download.probe().await?);
            Ok(download.into())
        };
        (supply, told)
    }

    /// A file that `make` makes out of others, once for as long as they stay the same. `make` is given a
    /// directory to work under.
    pub(crate) async fn derive<const N: usize, Making>(
        &self,
        sources: [&ImageUrl; N],
        occasion: &str,
        make: impl FnOnce(Vec<Content>, PathBuf) -> Making,
    ) -> Result<Content, Evidence>
    where
        Making: Future<Output = Result<Supply, Evidence>> + Send + 'static,
    {
        let pin = Key::of(&sources.map(|url| pin_key(url, occasion)));
        let pinned = self.0.index.lock().pinned(pin);
        if let Some(entry) = pinned {
            return Content::of(entry, None).await;
        }
        let mut parts = Vec::new();
        for url in sources {
            parts.push(self.fetch(url, None, occasion).await?);
        }
        let key =
            parts.iter().map(Content::key).collect::<Option<Vec<_>>>().map_or(pin, |keys| Key::of(&keys));
        let entry =
            self.find_or_fill(key, Expected::Anything, make(parts, self.0.directory.clone())).for_machine();
        self.0.index.lock().pin(pin, &entry);
        Content::of(entry, None).await
    }

    async fn content(&self, entry: Arc<Entry>, url: &ImageUrl) -> Result<Content, Evidence> {
        Content::of(entry, Some((self.0.fetcher.clone(), url.clone()))).await
    }

    fn download_with_digest(&self, url: &ImageUrl, digest: Digest) -> Arc<Entry> {
        let (fetcher, source) = (self.0.fetcher.clone(), url.clone());
        let supply = async move { fetcher.open(&source, None).await.map(Supply::from) };
        self.find_or_fill(digest_key(url, &digest), Expected::Digest(url.clone(), digest), supply)
            .for_machine()
    }

    /// A copy is used again only if the URL leads to the same place, and the file there has the same
    /// validator, size and first bytes.
    async fn download_present_version(&self, url: &ImageUrl, pin: Key) -> Result<Arc<Entry>, Evidence> {
        let mut probe = self.0.fetcher.open(url, Some(0..PROBE_BYTES as u64)).await?;
        let version = probe.version.clone();
        let (key, expected) = match version.validator.as_ref().filter(|_| version.is_reliable) {
            Some(validator) => {
                let (start, size) = (probe.peek(PROBE_BYTES).await?, format!("{:?}", probe.size_bytes));
                let target = version.target.expose().as_str();
                let parts: [&[u8]; 5] =
                    [b"version", target.as_bytes(), validator.as_bytes(), size.as_bytes(), &start];
                (key(url, &parts), Expected::Version(version.clone()))
            }
            None => (pin, Expected::Anything),
        };
        let (fetcher, url) = (self.0.fetcher.clone(), url.clone());
        let supply = async move { fetcher.reopen(&url, &version, None).await.map(Supply::from) };
        Ok(self.find_or_fill(key, expected, supply).for_machine())
    }

    /// The filling ends with its last caller, unless it is for a machine: a BMC asks for one range at a time.
    fn find_or_fill(
        &self,
        key: Key,
        expected: Expected,
        supply: impl Future<Output = Result<Supply, Evidence>> + Send + 'static,
    ) -> Arc<Entry> {
        let mut index = self.0.index.lock();
        let entry = index.find(key).unwrap_or_else(|| index.new_entry(key));
        if !entry.claim() {
            return entry;
        }
        index.add(entry.clone());
        drop(index);
        let (shared, filling) = (self.0.clone(), entry.clone());
        tokio::spawn(async move {
            let outcome = if filling.take_up_kept(&expected).await {
                Ok(())
            } else {
                async { filling.fill(&shared, supply.await?, expected).await }.await
            };
            if outcome.is_err() || filling.is_of_no_use() {
                shared.index.lock().remove(&filling);
            }
            filling.finish(outcome);
        });
        entry
    }
}

/// A key has the URL's chooser in it, so that a member is given nothing that only an admin could fetch.
pub(crate) fn key(url: &ImageUrl, parts: &[&[u8]]) -> Key {
    Key::of(&[&[url.expose().as_str().as_bytes(), &[url.chooser() as u8]], parts].concat())
}

fn digest_key(url: &ImageUrl, digest: &Digest) -> Key {
    key(url, &[b"digest", digest.to_string().as_bytes()])
}

/// Stands for what a server shows of a file without sending all of it.
fn origin(start: &[u8], version: &Version) -> Key {
    let validator = version.validator.as_deref().unwrap_or_default();
    Key::of(&[
        start,
        validator.as_bytes(),
        &[version.is_reliable.into()],
        version.target.expose().path().as_bytes(),
    ])
}

fn pin_key(url: &ImageUrl, occasion: &str) -> Key {
    key(url, &[b"occasion", occasion.as_bytes()])
}

/// A directory under the cache's, which is removed when it is dropped, or else by the next start.
pub(crate) fn work_directory(under: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix(WORK_PREFIX).tempdir_in(under)
}

pub(crate) fn local_failure(doing: &str, error: impl std::fmt::Display) -> Evidence {
    Evidence::new(Cause::ImageStoreFailed, format!("The conductor cannot {doing}: {error}."))
}
