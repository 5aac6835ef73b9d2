//! Keeps images and boot files on disk, so that many machines cost one download.
//!
//! An entry is a file without a name. It is gone when its last reader is, and however the process ends.

mod entry;
mod index;
mod read;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ironlease_model::image_url::ImageUrl;
use ironlease_model::verdict::{Cause, Evidence};
use parking_lot::Mutex;

use self::entry::{Entry, Outcome};
use self::index::{Index, Key};
pub use self::read::{Content, slice};
use crate::Fetcher;
use crate::image::checksum::Digest;
use crate::objects::Chunks;

#[derive(Clone)]
pub struct ImageCache(Arc<Shelf>);

struct Shelf {
    fetcher: Fetcher,
    directory: PathBuf,
    index: Mutex<Index>,
}

/// What fills an entry.
pub(crate) struct Supply {
    pub size_bytes: Option<u64>,
    pub validator: Option<String>,
    pub chunks: Chunks,
}

/// What an entry's key says of its content.
enum Expected {
    Digest(Digest),
    Validator(String),
    Anything,
}

impl ImageCache {
    /// Empties `directory`, which must be this process's alone. Without one, the system's temporary
    /// directory is used.
    pub fn open(fetcher: Fetcher, directory: Option<&Path>, capacity_bytes: u64) -> io::Result<Self> {
        if let Some(directory) = directory {
            if directory.exists() {
                std::fs::remove_dir_all(directory)?;
            }
            std::fs::create_dir_all(directory)?;
        }
        Ok(Self::new(fetcher, directory.map_or_else(std::env::temp_dir, Path::to_owned), capacity_bytes))
    }

    /// Streams everything through. It uses no file and no thread, so it is deterministic.
    pub fn disabled(fetcher: Fetcher) -> Self {
        Self::new(fetcher, PathBuf::new(), 0)
    }

    fn new(fetcher: Fetcher, directory: PathBuf, capacity_bytes: u64) -> Self {
        Self(Arc::new(Shelf { fetcher, directory, index: Mutex::new(Index::new(capacity_bytes)) }))
    }

    /// With a `digest` such as `sha256:<hex>`, only that content is ever kept. Without one, the server is
    /// asked once for each `occasion` whether the file has changed, so that all the ranges of one boot
    /// come from one version.
    pub async fn fetch(
        &self,
        url: &ImageUrl,
        digest: Option<&str>,
        occasion: &str,
    ) -> Result<Content, Evidence> {
        let address = url.expose().as_str();
        let pin = Key::of(&["occasion", address, occasion]);
        let pinned = self.0.index.lock().pinned(pin);
        let entry = match (digest.and_then(Digest::parse), pinned) {
            (Some(digest), _) => self.download(
                Key::of(&["digest", address, &digest.to_string()]),
                url,
                Expected::Digest(digest),
            ),
            (None, Some(entry)) => entry,
            (None, None) => {
                let probe = self.0.fetcher.open(url, Some(0..1)).await?;
                let size = format!("{:?}", probe.size_bytes);
                let entry = match probe.validator {
                    Some(validator) => {
                        let key = Key::of(&["validator", address, &validator, &size]);
                        self.download(key, url, Expected::Validator(validator))
                    }
                    None => self.download(pin, url, Expected::Anything),
                };
                self.0.index.lock().pin(pin, &entry);
                entry
            }
        };
        Content::of(entry, Some((self.0.fetcher.clone(), url.clone()))).await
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
        let addresses = sources.map(|url| url.expose().as_str());
        let pin = Key::of(&[&["derived", occasion], addresses.as_slice()].concat());
        let pinned = self.0.index.lock().pinned(pin);
        if let Some(entry) = pinned {
            return Content::of(entry, None).await;
        }
        let mut parts = Vec::new();
        for url in sources {
            parts.push(self.fetch(url, None, occasion).await?);
        }
        let key = Key::of(&parts.iter().map(Content::key).collect::<Vec<_>>());
        let entry = self.find_or_fill(key, Expected::Anything, make(parts, self.0.directory.clone()));
        self.0.index.lock().pin(pin, &entry);
        Content::of(entry, None).await
    }

    fn download(&self, key: Key, url: &ImageUrl, expected: Expected) -> Arc<Entry> {
        let (fetcher, url) = (self.0.fetcher.clone(), url.clone());
        self.find_or_fill(key, expected, async move {
            let download = fetcher.open(&url, None).await?;
            let (size_bytes, validator) = (download.size_bytes, download.validator.clone());
            Ok(Supply { size_bytes, validator, chunks: download.into_chunks() })
        })
    }

    /// The filling outlives its readers, because a BMC asks for one range at a time.
    fn find_or_fill(
        &self,
        key: Key,
        expected: Expected,
        supply: impl Future<Output = Result<Supply, Evidence>> + Send + 'static,
    ) -> Arc<Entry> {
        let (entry, is_new) = self.0.index.lock().find_or_add(key);
        if is_new {
            let (shelf, entry) = (self.0.clone(), entry.clone());
            tokio::spawn(async move {
                let filling = async { entry.fill(&shelf, supply.await?, expected).await };
                let outcome = filling.await.unwrap_or_else(Outcome::Failed);
                if !matches!(outcome, Outcome::Whole | Outcome::TooLarge) {
                    shelf.index.lock().remove(&entry);
                }
                entry.finish(outcome);
            });
        }
        entry
    }
}

pub(crate) fn local_failure(doing: &str, error: impl std::fmt::Display) -> Evidence {
    Evidence::new(Cause::ImageStoreFailed, format!("The conductor cannot {doing}: {error}."))
}
