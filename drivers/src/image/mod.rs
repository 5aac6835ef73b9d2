//! Checks an image before any machine is touched.

mod checksum_file;
mod fetch;
mod format;
mod inspector;
mod kernel;
mod preview;
mod service;
mod version;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use indexmap::IndexMap;
use ironlease_types::{AllowedHosts, CheckedImage, Evidence, ImageSource};
use parking_lot::Mutex;

use crate::Transport;
use crate::cache::ImageCache;
pub use fetch::Fetcher;
pub(crate) use fetch::{Download, Probe};
use inspector::{Inspected, Verified};
pub use kernel::read_kernel_file;
pub use service::{ImageEntry, ImageService};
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
pub struct ImageChecker {
    cache: ImageCache,
    /// Oldest first.
    verified: Arc<Mutex<IndexMap<crate::cache::Key, Verified>>>,
    flights: Arc<Mutex<Flights>>,
}

/// The checks under way. Their callers own them, so a check ends when its last caller is dropped.
#[derive(Default)]
struct Flights {
    by_source: BTreeMap<ImageSource, (u64, WeakShared<Check>)>,
    begun: u64,
}

/// Takes a check off the list, however it ends.
struct Flight {
    checker: ImageChecker,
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
        Self { cache, verified: Arc::default(), flights: Arc::default() }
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

    fn join_or_start(&self, source: &ImageSource) -> Shared<Check> {
        let Flights { by_source, begun } = &mut *self.flights.lock();
        if let Some(check) = by_source.get(source).and_then(|(_, check)| check.upgrade()) {
            return check;
        }
        *begun += 1;
        let flight = Flight { checker: self.clone(), source: source.clone(), number: *begun };
        let check = async move { flight.checker.inspect(&flight.source).await }.boxed().shared();
        by_source.extend(check.downgrade().map(|weak| (source.clone(), (*begun, weak))));
        check
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let by_source = &mut self.checker.flights.lock().by_source;
        if by_source.get(&self.source).is_some_and(|(number, _)| *number == self.number) {
            by_source.remove(&self.source);
        }
    }
}
