//! The effects that involve the image store.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use ironlease_drivers::objects::{Chunks, ImageStore, verified};
use ironlease_drivers::{Bmc, DriverError, Terms};
use ironlease_model::DiskContent;
use ironlease_model::subject::Outcome;
use ironlease_types::{Cause, CheckedImage, Evidence, ImageFormat, ImageSource};
use tokio::time::{Instant, sleep};

use crate::Conductor;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Conductor {
    fn image_store(&self) -> Result<&Arc<dyn ImageStore>, Evidence> {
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
        self.patiently(async || {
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
        terms: &Terms,
    ) -> Result<Outcome, DriverError> {
        self.patiently(async || {
            let data = verified(self.image_store()?.get(object).await?, sha256);
            Ok(Outcome::Restored(self.hardware.write_disk(bmc, data, terms).await?))
        })
        .await
    }

    pub(crate) async fn check_saved_disk(
        &self,
        object: &str,
        sha256: &str,
        image: Option<&ImageSource>,
    ) -> Result<Outcome, DriverError> {
        self.patiently(async || {
            verified(self.image_store()?.get(object).await?, sha256).try_for_each(async |_| Ok(())).await?;
            Ok(Outcome::Checked(match image {
                Some(image) => self.images.check(image).await?,
                None => CheckedImage {
                    format: ImageFormat::Zstd,
                    size_bytes: None,
                    only_boots_by: None,
                    digest: format!("sha256:{sha256}"),
                },
            }))
        })
        .await
    }

    /// One try: the record keeps the failure in sight, and says when to try again.
    pub(crate) async fn delete_object(&self, object: &str) -> Result<Outcome, DriverError> {
        self.image_store()?.delete(object).await?;
        Ok(Outcome::Deleted)
    }

    /// A failing image store is given as long as a failing image server.
    async fn patiently(
        &self,
        attempt: impl AsyncFn() -> Result<Outcome, DriverError>,
    ) -> Result<Outcome, DriverError> {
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
