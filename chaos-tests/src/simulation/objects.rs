//! An image store in memory that takes time, can fail, and finishes uploads whose sender has crashed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_drivers::objects::{Chunks, ImageStore, Listed, Uploaded};
use ironlease_types::{Cause, Evidence};
use parking_lot::Mutex;

pub struct Objects {
    /// Without the delay and the failures, for a test to look into and to plant things in.
    pub contents: Arc<dyn ImageStore>,
    is_failing: AtomicBool,
    upload_time: Mutex<Duration>,
    first_disk: OnceLock<Vec<Bytes>>,
    other_disks: Mutex<Upload>,
}

/// What becomes of an upload.
#[derive(Clone, Copy)]
pub enum Upload {
    Lands,
    Fails,
    Hangs,
}

impl Default for Objects {
    fn default() -> Self {
        Self {
            contents: Arc::new(ironlease_test_backends::MemoryImages::default()),
            is_failing: AtomicBool::new(false),
            upload_time: Mutex::new(Duration::from_secs(1)),
            first_disk: OnceLock::new(),
            other_disks: Mutex::new(Upload::Lands),
        }
    }
}

impl Objects {
    pub fn set_failing(&self, is_failing: bool) {
        self.is_failing.store(is_failing, Ordering::Relaxed);
    }

    /// From when an upload has been sent until its object appears.
    pub fn set_upload_time(&self, time: Duration) {
        *self.upload_time.lock() = time;
    }

    /// Applies to each disk image but the first that is sent from now on, however often that is.
    pub fn set_other_disks(&self, upload: Upload) {
        *self.other_disks.lock() = upload;
    }

    pub async fn names(&self) -> Vec<String> {
        self.contents
            .list()
            .await
            .expect("memory can be listed")
            .into_iter()
            .map(|object| object.name)
            .collect()
    }

    fn working(&self) -> Result<&Arc<dyn ImageStore>, Evidence> {
        if self.is_failing.load(Ordering::Relaxed) {
            return Err(Evidence::new(Cause::ImageStoreFailed, "The image store is down."));
        }
        Ok(&self.contents)
    }
}

#[async_trait]
impl ImageStore for Objects {
    async fn put(&self, name: &str, data: Chunks) -> Result<Uploaded, Evidence> {
        let (contents, name, time) = (self.working()?.clone(), name.to_owned(), *self.upload_time.lock());
        let chunks: Vec<_> = data.try_collect().await?;
        let upload = *self.other_disks.lock();
        let is_spared =
            || !name.ends_with(".img") || *self.first_disk.get_or_init(|| chunks.clone()) == chunks;
        match upload {
            Upload::Fails if !is_spared() => {
                return Err(Evidence::new(Cause::ImageStoreFailed, "It is full."));
            }
            Upload::Hangs if !is_spared() => std::future::pending().await,
            _ => {}
        }
        let landing = tokio::spawn(async move {
            tokio::time::sleep(time).await;
            contents.put(&name, stream::iter(chunks).map(Ok).boxed()).await
        });
        landing.await.expect("the upload does not panic")
    }

    async fn get(&self, name: &str) -> Result<Chunks, Evidence> {
        self.working()?.get(name).await
    }

    async fn delete(&self, name: &str) -> Result<(), Evidence> {
        self.working()?.delete(name).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Evidence> {
        self.working()?.list().await
    }
}
