//! An image store under a prefix of an S3 bucket.
//!
//! An object has at most 10,000 parts, some stores want them all of one size, and an image's size is not known
//! beforehand. So an image that outgrows one object goes on in further ones, its *segments*.
//!
//! No list of objects shows a multipart upload, so each leaves a *note* with its id until it has ended.

mod upload;

use std::collections::BTreeMap;
use std::error::Error;
use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_types::Evidence;
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{GetResult, ObjectStore, ObjectStoreExt};
use tokio::time::timeout;

use super::s3_settings::{self, Environment};
use super::{
    Chunks, ImageStore, Listed, MAX_LISTED, Uploaded, check_name, failed, is_name, missing, too_many_to_list,
};

const BUCKET_NAME_BYTES: RangeInclusive<usize> = 3..=63;
const PART_BYTES: usize = 8 << 20;
/// Stored images are read by it, so it must never change.
const PARTS_PER_SEGMENT: usize = 10_000;
/// Follows an image's name in that of the folder with its later segments and its notes.
const SEGMENTS: &str = ".segments";
const NOTE_EXTENSION: &str = "upload";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ERROR_CODE_BYTES: usize = 64;

#[derive(Clone)]
pub struct S3 {
    client: AmazonS3,
    bucket: String,
    prefix: Path,
    parts_per_segment: usize,
}

impl S3 {
    /// `place` is what follows `s3://`.
    pub fn open(place: &str, environment: Environment) -> Result<Self, String> {
        let place = place.trim_end_matches('/');
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        if !is_name(place) || !BUCKET_NAME_BYTES.contains(&bucket.len()) {
            return Err(
                "an S3 image store is s3://bucket/prefix, in letters, digits, '.', '_' and '-'".into()
            );
        }
        let client = s3_settings::client(bucket, environment)?;
        Ok(Self {
            client,
            bucket: bucket.to_owned(),
            prefix: prefix.into(),
            parts_per_segment: PARTS_PER_SEGMENT,
        })
    }

    fn path(&self, name: &str) -> Result<Path, Evidence> {
        check_name(name)?;
        Ok(format!("{}/{name}", self.prefix).into())
    }

    async fn ask<T>(
        &self,
        limit: Duration,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Evidence> {
        match timeout(limit, request).await {
            Ok(answer) => answer.map_err(|error| self.failure(&explain(&error))),
            Err(_) => Err(self.failure(&format!("it did not answer within {limit:?}"))),
        }
    }

    fn failure(&self, problem: &str) -> Evidence {
        failed(format!("The image store s3://{}/{} failed: {problem}.", self.bucket, self.prefix))
    }

    /// `None` if it is absent.
    async fn open_object(&self, path: &Path) -> Result<Option<GetResult>, Evidence> {
        self.ask(REQUEST_TIMEOUT, unless_absent(self.client.get(path))).await
    }

    async fn delete_object(&self, path: &Path) -> Result<(), Evidence> {
        self.ask(REQUEST_TIMEOUT, unless_absent(self.client.delete(path))).await.map(drop)
    }

    /// Deletes the later segments, and aborts the uploads that have notes.
    async fn clear_folder(&self, image: &Path) -> Result<(), Evidence> {
        let mut objects = self.client.list(Some(&format!("{image}{SEGMENTS}").into()));
        while let Some(object) = self.ask(REQUEST_TIMEOUT, objects.try_next()).await? {
            if object.location.extension() == Some(NOTE_EXTENSION) {
                self.abort_noted(image, &object.location).await?;
            }
            self.delete_object(&object.location).await?;
        }
        Ok(())
    }
}

/// Segment 0 has the image's own name.
fn segment(image: &Path, number: usize) -> Path {
    if number == 0 { image.clone() } else { format!("{image}{SEGMENTS}/{number}").into() }
}

#[async_trait]
impl ImageStore for S3 {
    async fn put(&self, name: &str, data: Chunks) -> Result<Uploaded, Evidence> {
        self.upload(&self.path(name)?, data).await
    }

    async fn get(&self, name: &str) -> Result<Chunks, Evidence> {
        let path = self.path(name)?;
        let first = self.open_object(&path).await?.ok_or_else(|| missing(name))?;
        let start = (self.clone(), path, 0, first.meta.size, first.into_stream());
        let chunks = stream::try_unfold(start, |(store, path, mut number, mut size, mut body)| async move {
            loop {
                if let Some(chunk) = store.ask(REQUEST_TIMEOUT, body.try_next()).await? {
                    return Ok(Some((chunk, (store, path, number, size, body))));
                }
                if size != store.parts_per_segment as u64 * PART_BYTES as u64 {
                    return Ok(None);
                }
                number += 1;
                let Some(next) = store.open_object(&segment(&path, number)).await? else {
                    return Ok(None);
                };
                (size, body) = (next.meta.size, next.into_stream());
            }
        });
        Ok(chunks.boxed())
    }

    async fn delete(&self, name: &str) -> Result<(), Evidence> {
        let path = self.path(name)?;
        self.delete_object(&path).await?;
        self.clear_folder(&path).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Evidence> {
        let mut objects = self.client.list(Some(&self.prefix));
        let (mut sizes, segments) = (BTreeMap::<String, u64>::new(), format!("{SEGMENTS}/"));
        while let Some(object) = self.ask(REQUEST_TIMEOUT, objects.try_next()).await? {
            if sizes.len() == MAX_LISTED {
                return Err(self.failure(&too_many_to_list()));
            }
            let name: Path = object.location.prefix_match(&self.prefix).into_iter().flatten().collect();
            let image = name.as_ref().split_once(&segments).map(|(image, _)| image);
            let is_note = image.is_some() && name.extension() == Some(NOTE_EXTENSION);
            let name = image.unwrap_or(name.as_ref());
            // Consoles mark a folder with an empty object, which is the location and not in it.
            if !name.is_empty() {
                let size = sizes.entry(name.to_owned()).or_default();
                *size = size.saturating_add(if is_note { 0 } else { object.size });
            }
        }
        Ok(sizes.into_iter().map(|(name, size_bytes)| Listed { name, size_bytes }).collect())
    }
}

/// A 404 alone proves nothing: a missing bucket gives one too, and so may whatever is not S3.
async fn unless_absent<T>(
    request: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<Option<T>> {
    match request.await {
        Err(error) if error_code(&error.to_string()) == Some("NoSuchKey") => Ok(None),
        other => other.map(Some),
    }
}

fn error_code(message: &str) -> Option<&str> {
    let code = message.split_once("<Code>")?.1.split_once("</Code>")?.0;
    Some(code).filter(|code| code.len() <= MAX_ERROR_CODE_BYTES)
}

/// S3 echoes the request and its session token in some errors, so an answer's body is never quoted.
fn explain(error: &object_store::Error) -> String {
    if let Some(code) = error_code(&error.to_string()) {
        return format!("it answered {code}");
    }
    match (status(error), root_cause(error)) {
        (Some(status), _) => format!("it answered {status}"),
        (None, message) if message.starts_with("Server returned ") => "it answered with an error".into(),
        (None, message) => message,
    }
}

/// Of the answer, if there was one. `object_store` gives it only as text.
fn status(error: &object_store::Error) -> Option<http::StatusCode> {
    root_cause(error).strip_prefix("Server returned non-2xx status code: ")?.get(..3)?.parse().ok()
}

fn root_cause(error: &object_store::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn Error), |&cause| cause.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
