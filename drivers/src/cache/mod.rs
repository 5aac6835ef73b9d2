//! Keeps images and boot files on disk, so that many machines cost one download.
//!
//! An entry is a file without a name. It is gone when its last reader is, and however the process ends.

mod entry;
mod index;
mod read;
mod verify;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ironlease_types::{Cause, Digest, Evidence, ImageUrl};
use parking_lot::Mutex;
use tempfile::TempDir;

use self::entry::Entry;
use self::index::Index;
pub use self::index::Key;
pub use self::read::{Content, slice};
use crate::Fetcher;
use crate::image::{Download, PROBE_BYTES, Version};
use crate::objects::Chunks;

/// Begins the name of each directory in which a file is made. Nothing else of ours has a name.
const WORK_PREFIX: &str = "ironlease-work-";

#[derive(Clone)]
pub struct ImageCache(Arc<Shared>);

struct Shared {
    fetcher: Fetcher,
    directory: PathBuf,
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
    /// Removes the work that a crash left in `directory`, which no other conductor may use. Without one,
    /// the system's temporary directory is used.
    pub fn open(fetcher: Fetcher, directory: Option<&Path>, capacity_bytes: u64) -> io::Result<Self> {
        if let Some(directory) = directory {
            std::fs::create_dir_all(directory)?;
            for found in directory.read_dir()? {
                let found = found?;
                if found.file_name().to_string_lossy().starts_with(WORK_PREFIX) && found.file_type()?.is_dir()
                {
                    std::fs::remove_dir_all(found.path())?;
                }
            }
        }
        Ok(Self::new(fetcher, directory.map_or_else(std::env::temp_dir, Path::to_owned), capacity_bytes))
    }

    /// Streams everything through. It uses no file and no thread, so it is deterministic.
    pub fn disabled(fetcher: Fetcher) -> Self {
        Self::new(fetcher, PathBuf::new(), 0)
    }

    fn new(fetcher: Fetcher, directory: PathBuf, capacity_bytes: u64) -> Self {
        Self(Arc::new(Shared { fetcher, directory, index: Mutex::new(Index::new(capacity_bytes)) }))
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
        entry.wait_for(|progress| progress.outcome.clone()).await?;
        self.content(entry, url).await
    }

    pub(crate) fn has_verified(&self, url: &ImageUrl, digest: &Digest) -> bool {
        self.0.index.lock().find(digest_key(url, digest)).is_some_and(|entry| entry.has_succeeded())
    }

    /// Reads `download` through, keeps it if it has that digest, and returns its size. An earlier copy
    /// outlasts a failure, since machines may still be running from it.
    pub(crate) async fn verify(
        &self,
        url: &ImageUrl,
        digest: &Digest,
        download: Download,
    ) -> Result<u64, Evidence> {
        let entry = self.0.index.lock().new_entry(digest_key(url, digest));
        let size_bytes =
            entry.fill(&self.0, download.into(), Expected::Digest(url.clone(), digest.clone())).await?;
        entry.finish(Ok(()));
        let mut index = self.0.index.lock();
        if !index.find(entry.key).is_some_and(|earlier| earlier.is_on_disk()) {
            index.add(entry);
        }
        Ok(size_bytes)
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
        let entry = self.find_or_fill(key, Expected::Anything, make(parts, self.0.directory.clone()));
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
        Ok(self.find_or_fill(key, expected, async move {
            fetcher.reopen(&url, &version, None).await.map(Supply::from)
        }))
    }

    /// The filling outlives its readers, because a BMC asks for one range at a time.
    fn find_or_fill(
        &self,
        key: Key,
        expected: Expected,
        supply: impl Future<Output = Result<Supply, Evidence>> + Send + 'static,
    ) -> Arc<Entry> {
        let mut index = self.0.index.lock();
        if let Some(entry) = index.find(key) {
            return entry;
        }
        let entry = index.new_entry(key);
        index.add(entry.clone());
        drop(index);
        let (shared, filling) = (self.0.clone(), entry.clone());
        tokio::spawn(async move {
            let outcome = async { filling.fill(&shared, supply.await?, expected).await.map(drop) }.await;
            if outcome.is_err() || filling.is_of_no_use() {
                shared.index.lock().remove(&filling);
            }
            filling.finish(outcome);
        });
        entry
    }
}

/// A key has the URL's chooser in it, so that a member is given nothing that only an admin could fetch.
fn key(url: &ImageUrl, parts: &[&[u8]]) -> Key {
    Key::of(&[&[url.expose().as_str().as_bytes(), &[url.chooser() as u8]], parts].concat())
}

fn digest_key(url: &ImageUrl, digest: &Digest) -> Key {
    key(url, &[b"digest", digest.to_string().as_bytes()])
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
