//! Checks an image before any machine is touched.

mod checksum_file;
mod fetch;
mod format;
mod inspector;
mod kernel;
mod preview;
mod version;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use ironlease_types::{AllowedHosts, CheckedImage, Evidence, ImageSource, ImageUrl};
use parking_lot::Mutex;

use crate::Transport;
use crate::cache::ImageCache;
pub(crate) use fetch::Download;
pub use fetch::Fetcher;
use inspector::{Inspected, Inspector};
pub use kernel::read_kernel_file;
pub(crate) use version::Version;

/// How much of a file is read to tell what it is, and whether it has changed.
pub(crate) const PROBE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct ImageLimits {
    pub max_size_bytes: u64,
    /// For a server's answer, and then for each further 64 KiB of it.
    pub request_timeout: Duration,
    /// How long a failing server is tried. Zero gives it one try.
    pub retry_for: Duration,
}

type Check = BoxFuture<'static, Result<Inspected, Evidence>>;

#[derive(Clone)]
pub struct ImageChecker(Arc<Flights>);

/// The checks under way. Their callers own them, so a check ends when its last caller is dropped.
struct Flights {
    inspector: Inspector,
    by_source: Mutex<BTreeMap<ImageSource, (u64, WeakShared<Check>)>>,
    next_number: AtomicU64,
}

/// Takes a check off the list, however it ends.
struct Flight {
    flights: Arc<Flights>,
    source: ImageSource,
    number: u64,
}

impl ImageChecker {
    /// Fetches from any host, and keeps no file.
    pub fn new(transport: Arc<dyn Transport>, limits: ImageLimits) -> Self {
        Self::with_cache(ImageCache::disabled(Fetcher::new(transport, limits, AllowedHosts::default())))
    }

    /// What it verifies goes into `cache`, so that machines are served those very bytes.
    pub fn with_cache(cache: ImageCache) -> Self {
        let inspector = Inspector::new(cache);
        Self(Arc::new(Flights { inspector, by_source: Mutex::default(), next_number: AtomicU64::new(0) }))
    }

    /// Concurrent calls for one source share one check.
    pub async fn check(&self, source: &ImageSource) -> Result<CheckedImage, Evidence> {
        Ok(self.join_or_start(source).await?.image)
    }

    /// The size of the sectors that the image's MBR counts in, if that can be told of the content `checked`.
    pub(crate) async fn mbr_sector_bytes(&self, source: &ImageSource, checked: &CheckedImage) -> Option<u64> {
        let found = self.join_or_start(source).await.ok()?;
        found.mbr_sector_bytes.filter(|_| found.image.digest == checked.digest)
    }

    /// Sees that each file can be fetched, is not empty and, if a member chose it, is a kernel or a ramdisk.
    /// A failure names the file's field.
    pub async fn check_boot_files(&self, files: &[(&str, ImageUrl)]) -> Result<CheckedImage, Evidence> {
        self.0.inspector.inspect_boot_files(files).await
    }

    /// Verifies a file of any format against its checksum, and returns its digest.
    pub async fn check_firmware(&self, source: &ImageSource) -> Result<String, Evidence> {
        self.0.inspector.inspect_firmware(source).await
    }

    fn join_or_start(&self, source: &ImageSource) -> Shared<Check> {
        let mut by_source = self.0.by_source.lock();
        if let Some(check) = by_source.get(source).and_then(|(_, check)| check.upgrade()) {
            return check;
        }
        let number = self.0.next_number.fetch_add(1, Ordering::Relaxed);
        let check = Flight { flights: self.0.clone(), source: source.clone(), number }.run().boxed().shared();
        by_source.extend(check.downgrade().map(|weak| (source.clone(), (number, weak))));
        check
    }
}

impl Flight {
    async fn run(self) -> Result<Inspected, Evidence> {
        self.flights.inspector.inspect(&self.source).await
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let mut by_source = self.flights.by_source.lock();
        if by_source.get(&self.source).is_some_and(|(number, _)| *number == self.number) {
            by_source.remove(&self.source);
        }
    }
}
