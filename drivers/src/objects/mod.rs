//! Where the images of snapshots are kept: a directory, or an S3 bucket.

mod digest;
mod directory;
mod s3;
mod s3_settings;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use ironlease_types::{Cause, Evidence};

pub use digest::verified;

const MAX_NAME_BYTES: usize = 512;
/// Leaves room in a file name for the suffix of a staging file.
const MAX_SEGMENT_BYTES: usize = 200;
const MAX_LISTED: usize = 1_000_000;

/// The bytes of an image. An error is the last item that a reader may ask for.
pub type Chunks = BoxStream<'static, Result<Bytes, Evidence>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uploaded {
    pub size_bytes: u64,
    /// In lower-case hex.
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: String,
    pub size_bytes: u64,
}

/// A name is segments of ASCII letters, digits, `.`, `_` and `-`, joined by `/`.
#[async_trait]
pub trait ImageStore: Send + Sync {
    /// The object appears whole or not at all, and replaces one of the same name. An error of `data` is
    /// returned as it is. That, or dropping the future, aborts the upload; but an upload that has read
    /// all of `data` may still land, so only a later `delete` makes sure that it is gone.
    async fn put(&self, name: &str, data: Chunks) -> Result<Uploaded, Evidence>;

    /// An absent object is `SnapshotImageMissing`.
    async fn get(&self, name: &str) -> Result<Chunks, Evidence>;

    /// Succeeds only if the store was there and the object now is not.
    async fn delete(&self, name: &str) -> Result<(), Evidence>;

    /// Everything under the location, whoever put it there, in the order of the names.
    async fn list(&self) -> Result<Vec<Listed>, Evidence>;
}

/// Opens a directory, which is created if it is missing, or `s3://bucket/prefix`. It makes no connection.
pub fn open_image_store(location: &str) -> Result<Arc<dyn ImageStore>, String> {
    open_image_store_with(location, |variable| std::env::var(variable).ok())
}

/// Takes the `AWS_*` variables from `environment`, and none from the process.
pub fn open_image_store_with(
    location: &str,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Arc<dyn ImageStore>, String> {
    match location.split_once("://") {
        Some(("s3", place)) => Ok(Arc::new(s3::S3::open(place, &environment)?)),
        None if !location.is_empty() => Ok(Arc::new(directory::Directory::open(location)?)),
        // Not quoted, because a URL may hold a password.
        _ => Err("the image store must be a directory's path or s3://bucket/prefix".into()),
    }
}

fn is_name(name: &str) -> bool {
    let is_segment = |segment: &str| {
        !matches!(segment, "" | "." | "..")
            && segment.len() <= MAX_SEGMENT_BYTES
            && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    name.len() <= MAX_NAME_BYTES && name.split('/').all(is_segment)
}

/// Refuses a name that [`ImageStore`] does not allow.
pub fn check_name(name: &str) -> Result<(), Evidence> {
    is_name(name).then_some(()).ok_or_else(|| failed(format!("No image can have the name {name:?}.")))
}

fn failed(detail: impl AsRef<str>) -> Evidence {
    Evidence::new(Cause::ImageStoreFailed, detail)
}

/// The error for an absent object.
pub fn missing(name: &str) -> Evidence {
    Evidence::new(Cause::SnapshotImageMissing, format!("The image store has no {name}."))
}

fn too_many_to_list() -> String {
    format!("it holds more than {MAX_LISTED} objects, and should have a location of its own")
}
