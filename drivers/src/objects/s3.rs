//! An image store under a prefix of an S3 bucket.

use std::error::Error;
use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_model::verdict::Evidence;
use object_store::aws::AmazonS3;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{MultipartId, ObjectStore, ObjectStoreExt, PutPayload, PutPayloadMut};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::digest::Tally;
use super::s3_settings::{self, Environment};
use super::{
    Chunks, ImageStore, Listed, MAX_LISTED, Uploaded, check_name, failed, is_name, missing, too_many_to_list,
};

const BUCKET_NAME_BYTES: RangeInclusive<usize> = 3..=63;
/// S3 takes only so many parts and the size is not known beforehand, so the parts grow.
const MAX_PARTS: usize = 10_000;
const FIRST_PART_BYTES: usize = 8 << 20;
const MAX_PART_BYTES: usize = 512 << 20;
const PARTS_PER_DOUBLING: usize = 1000;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A request that carries data gets more time, at this rate.
const MIN_BYTES_PER_SEC: u64 = 256 << 10;
const JOIN_PARTS_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_ERROR_CODE_BYTES: usize = 64;

#[derive(Clone)]
pub struct S3 {
    client: AmazonS3,
    bucket: String,
    prefix: Path,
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
        Ok(Self { client, bucket: bucket.to_owned(), prefix: prefix.into() })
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

    async fn put_parts(
        &self,
        path: &Path,
        id: &MultipartId,
        mut part: PutPayload,
        source: &mut Parts,
    ) -> Result<(), Evidence> {
        let mut sent = Vec::new();
        while part.content_length() > 0 {
            if sent.len() == MAX_PARTS {
                return Err(self.failure(&format!("the image needs more than {MAX_PARTS} parts")));
            }
            sent.push(self.ask(time_to_send(&part), self.client.put_part(path, id, sent.len(), part)).await?);
            part = source.next(sent.len()).await?;
        }
        self.ask(JOIN_PARTS_TIMEOUT, self.client.complete_multipart(path, id, sent)).await.map(drop)
    }

    async fn abort(self, path: Path, id: MultipartId) {
        if let Err(error) = self.ask(REQUEST_TIMEOUT, self.client.abort_multipart(&path, &id)).await {
            tracing::warn!(%path, %error, "the parts of an upload are left to the bucket's lifecycle rule");
        }
    }
}

#[async_trait]
impl ImageStore for S3 {
    async fn put(&self, name: &str, data: Chunks) -> Result<Uploaded, Evidence> {
        let path = self.path(name)?;
        let mut source = Parts { data: data.fuse().boxed(), unsent: Bytes::new(), tally: Tally::default() };
        let first = source.next(0).await?;
        if !source.has_more().await? {
            self.ask(time_to_send(&first), self.client.put(&path, first)).await?;
            return Ok(source.tally.finish());
        }
        let id = self.ask(REQUEST_TIMEOUT, self.client.create_multipart(&path)).await?;
        let mut unfinished = AbortOnDrop(Some((self.clone(), path.clone(), id.clone())));
        let result = self.put_parts(&path, &id, first, &mut source).await;
        if result.is_err() {
            self.clone().abort(path, id).await;
        }
        unfinished.0.take();
        result.map(|()| source.tally.finish())
    }

    async fn get(&self, name: &str) -> Result<Chunks, Evidence> {
        let path = self.path(name)?;
        let object = self.ask(REQUEST_TIMEOUT, unless_absent(self.client.get(&path))).await?;
        let start = (self.clone(), object.ok_or_else(|| missing(name))?.into_stream());
        let chunks = stream::try_unfold(start, |(store, mut body)| async move {
            let chunk = store.ask(REQUEST_TIMEOUT, body.try_next()).await?;
            Ok(chunk.map(|chunk| (chunk, (store, body))))
        });
        Ok(chunks.boxed())
    }

    async fn delete(&self, name: &str) -> Result<(), Evidence> {
        let path = self.path(name)?;
        self.ask(REQUEST_TIMEOUT, unless_absent(self.client.delete(&path))).await.map(drop)
    }

    async fn list(&self) -> Result<Vec<Listed>, Evidence> {
        let mut objects = self.client.list(Some(&self.prefix));
        let mut listed = Vec::new();
        while let Some(object) = self.ask(REQUEST_TIMEOUT, objects.try_next()).await? {
            if listed.len() == MAX_LISTED {
                return Err(self.failure(&too_many_to_list()));
            }
            let name: Path = object.location.prefix_match(&self.prefix).into_iter().flatten().collect();
            // Consoles mark a folder with an empty object, which is the location and not in it.
            if !name.as_ref().is_empty() {
                listed.push(Listed { name: name.into(), size_bytes: object.size });
            }
        }
        listed.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(listed)
    }
}

/// Cuts a stream into parts.
struct Parts {
    data: Chunks,
    unsent: Bytes,
    tally: Tally,
}

impl Parts {
    async fn has_more(&mut self) -> Result<bool, Evidence> {
        while self.unsent.is_empty() {
            let Some(chunk) = self.data.try_next().await? else { return Ok(false) };
            self.tally.add(&chunk);
            self.unsent = chunk;
        }
        Ok(true)
    }

    /// Empty once the stream has ended.
    async fn next(&mut self, index: usize) -> Result<PutPayload, Evidence> {
        let size = (FIRST_PART_BYTES as u64) << (index / PARTS_PER_DOUBLING);
        let size = size.min(MAX_PART_BYTES as u64) as usize;
        let mut part = PutPayloadMut::new();
        while part.content_length() < size && self.has_more().await? {
            let taken = self.unsent.len().min(size - part.content_length());
            part.extend_from_slice(&self.unsent.split_to(taken));
        }
        Ok(part.freeze())
    }
}

struct AbortOnDrop(Option<(S3, Path, MultipartId)>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        if let (Some((store, path, id)), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(store.abort(path, id));
        }
    }
}

fn time_to_send(payload: &PutPayload) -> Duration {
    REQUEST_TIMEOUT + Duration::from_secs(payload.content_length() as u64 / MIN_BYTES_PER_SEC)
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
    let mut cause: &dyn Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    let message = cause.to_string();
    match message.strip_prefix("Server returned ") {
        Some(answer) => {
            let status = answer.strip_prefix("non-2xx status code: ").and_then(|rest| rest.split(':').next());
            format!("it answered {}", status.unwrap_or("with an error"))
        }
        None => message,
    }
}
