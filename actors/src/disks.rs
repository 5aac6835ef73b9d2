//! The effects that involve the image store.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use ironlease_drivers::objects::{Chunks, ImageStore, verified};
use ironlease_drivers::{Bmc, DriverError};
use ironlease_model::DiskContent;
use ironlease_model::node::Outcome;
use ironlease_types::{Cause, Evidence};
use tokio::time::{Instant, sleep};

use crate::Conductor;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Conductor {
    pub(crate) fn image_store(&self) -> Result<&Arc<dyn ImageStore>, Evidence> {
        let missing = || {
            Evidence::new(Cause::ImageStoreFailed, "One of the conductors was started without --image-store.")
        };
        self.image_store.as_ref().ok_or_else(missing)
    }

    pub(crate) async fn capture_disk(
        &self,
        object: &str,
        compressed: bool,
        read: impl AsyncFn() -> Result<Chunks, DriverError>,
    ) -> Result<Outcome, DriverError> {
        self.with_retries(async || {
            let uploaded = self.image_store()?.put(object, read().await?).await?;
            Ok(Outcome::Captured(DiskContent {
                size_bytes: uploaded.size_bytes,
                sha256: uploaded.sha256,
                compressed,
            }))
        })
        .await
    }

    pub(crate) async fn restore_disk(
        &self,
        bmc: &Bmc,
        object: &str,
        sha256: &str,
    ) -> Result<Outcome, DriverError> {
        self.with_retries(async || {
            let data = verified(self.image_store()?.get(object).await?, sha256);
            Ok(Outcome::Restored(self.hardware.write_disk(bmc, data).await?))
        })
        .await
    }

    /// Reads a saved disk through.
    pub(crate) async fn verify_disk(&self, object: &str, sha256: &str) -> Result<(), DriverError> {
        self.with_retries(async || {
            Ok(verified(self.image_store()?.get(object).await?, sha256)
                .try_for_each(async |_| Ok(()))
                .await?)
        })
        .await
    }

    /// A failing image store is given as long as a failing image server.
    async fn with_retries<T>(
        &self,
        attempt: impl AsyncFn() -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        let give_up_at = Instant::now() + self.timeouts.image_retry;
        loop {
            let is_last = Instant::now() >= give_up_at;
            match attempt().await {
                Err(DriverError::Failed(evidence))
                    if evidence.cause == Cause::ImageStoreFailed && !is_last =>
                {
                    sleep(RETRY_PAUSE).await
                }
                ended => return ended,
            }
        }
    }
}
