//! Sends an image in equal parts. A request that fails is repeated by itself, and the upload goes on.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use ironlease_types::Evidence;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{MultipartId, ObjectStoreExt, PutPayload, PutPayloadMut};
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout};

use super::{
    NOTE_EXTENSION, PART_BYTES, REQUEST_TIMEOUT, S3, SEGMENTS, error_code, explain, segment, status,
};
use crate::objects::digest::Tally;
use crate::objects::{Chunks, Uploaded};
use crate::pacer::Pacer;

const MAX_SEGMENTS: usize = 4096;
/// A request that carries data gets more time, at this rate.
const MIN_BYTES_PER_SEC: u64 = 256 << 10;
const JOIN_PARTS_TIMEOUT: Duration = Duration::from_secs(600);
/// How long one request is tried, from its first failure.
const RETRY_TIME: Duration = Duration::from_mins(5);

/// What is lost if a request is given up.
#[derive(Clone, Copy, PartialEq)]
enum Stake {
    /// So a store that does not answer at all is not waited for.
    Little,
    SentParts,
}

impl S3 {
    pub(super) async fn upload(&self, path: &Path, data: Chunks) -> Result<Uploaded, Evidence> {
        let mut source = Source { data: data.fuse().boxed(), unsent: Bytes::new(), tally: Tally::default() };
        let first = source.next_part().await?;
        if source.has_more().await? {
            // An earlier try under this name may have got further.
            self.clear_folder(path).await?;
            let mut whole = Multipart::begin(self, path, 0).await?;
            whole.fill(first, &mut source).await?;
            self.upload_later_segments(path, &mut source).await?;
            // Last, since it makes the image appear.
            whole.complete().await?;
        } else {
            self.insist(Stake::Little, time_to_send(&first), || self.client.put(path, first.clone())).await?;
        }
        Ok(source.tally.finish())
    }

    async fn upload_later_segments(&self, image: &Path, source: &mut Source) -> Result<(), Evidence> {
        let mut number = 1;
        while source.has_more().await? {
            if number == MAX_SEGMENTS {
                return Err(self.failure(&format!("the image needs more than {MAX_SEGMENTS} segments")));
            }
            let mut segment = Multipart::begin(self, image, number).await?;
            segment.fill(source.next_part().await?, source).await?;
            segment.complete().await?;
            number += 1;
        }
        Ok(())
    }

    pub(super) async fn abort_noted(&self, image: &Path, note: &Path) -> Result<(), Evidence> {
        let number = note.filename().and_then(|name| name.split('.').next()?.parse().ok());
        let (Some(number), Some(note)) = (number, self.open_object(note).await?) else { return Ok(()) };
        let id = String::from_utf8_lossy(&self.ask(REQUEST_TIMEOUT, note.bytes()).await?).into_owned();
        self.ask(REQUEST_TIMEOUT, self.abort(&segment(image, number), &id)).await
    }

    async fn abort(&self, path: &Path, id: &MultipartId) -> object_store::Result<()> {
        match self.client.abort_multipart(path, id).await {
            Err(error) if error_code(&error.to_string()) == Some("NoSuchUpload") => Ok(()),
            other => other,
        }
    }

    async fn insist<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        stake: Stake,
        limit: Duration,
        request: impl Fn() -> F,
    ) -> Result<T, Evidence> {
        let mut retries = None;
        loop {
            let (problem, may_pass) = match timeout(limit, request()).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => (explain(&error), is_passing(&error)),
                Err(_) => (format!("it did not answer within {limit:?}"), None),
            };
            let retries = retries.get_or_insert_with(|| Pacer::for_retries(Instant::now(), RETRY_TIME));
            if !may_pass.unwrap_or(stake == Stake::SentParts) || !retries.try_again().await {
                return Err(self.failure(&problem));
            }
        }
    }
}

/// `None` if the error has no status to go by.
fn is_passing(error: &object_store::Error) -> Option<bool> {
    Some(match status(error)? {
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => true,
        StatusCode::BAD_REQUEST => error_code(&error.to_string()) == Some("RequestTimeout"),
        StatusCode::NOT_IMPLEMENTED | StatusCode::INSUFFICIENT_STORAGE => false,
        status => status.is_server_error(),
    })
}

fn time_to_send(payload: &PutPayload) -> Duration {
    REQUEST_TIMEOUT + Duration::from_secs(payload.content_length() as u64 / MIN_BYTES_PER_SEC)
}

/// The multipart upload of one segment. Dropping it before it is complete aborts it.
struct Multipart<'a> {
    store: &'a S3,
    path: Path,
    id: MultipartId,
    note: Path,
    parts: Vec<PartId>,
    is_complete: bool,
}

impl<'a> Multipart<'a> {
    async fn begin(store: &'a S3, image: &Path, number: usize) -> Result<Self, Evidence> {
        let (path, stake) =
            (segment(image, number), if number == 0 { Stake::Little } else { Stake::SentParts });
        let id = store.insist(stake, REQUEST_TIMEOUT, || store.client.create_multipart(&path)).await?;
        // An id may hold any character, and be longer than a name may.
        let digest = hex::encode(&Sha256::digest(&id)[..8]);
        let note = format!("{image}{SEGMENTS}/{number}.{digest}.{NOTE_EXTENSION}").into();
        let this = Self { store, path, id, note, parts: Vec::new(), is_complete: false };
        store.insist(stake, REQUEST_TIMEOUT, || store.client.put(&this.note, this.id.clone().into())).await?;
        Ok(this)
    }

    fn is_full(&self) -> bool {
        self.parts.len() == self.store.parts_per_segment
    }

    /// Sends `part`, and then more until the segment is full or the source has ended.
    async fn fill(&mut self, mut part: PutPayload, source: &mut Source) -> Result<(), Evidence> {
        loop {
            let (store, index) = (self.store, self.parts.len());
            let request = || store.client.put_part(&self.path, &self.id, index, part.clone());
            let sent = store.insist(Stake::SentParts, time_to_send(&part), request).await?;
            self.parts.push(sent);
            drop(part);
            if self.is_full() || !source.has_more().await? {
                return Ok(());
            }
            part = source.next_part().await?;
        }
    }

    async fn complete(mut self) -> Result<(), Evidence> {
        let request = || self.store.client.complete_multipart(&self.path, &self.id, self.parts.clone());
        self.store.insist(Stake::SentParts, JOIN_PARTS_TIMEOUT, request).await?;
        self.is_complete = true;
        // A note that stays goes with its image.
        _ = self.store.delete_object(&self.note).await;
        Ok(())
    }
}

impl Drop for Multipart<'_> {
    fn drop(&mut self) {
        let (false, Ok(runtime)) = (self.is_complete, Handle::try_current()) else { return };
        let (store, path, id, note) =
            (self.store.clone(), self.path.clone(), self.id.clone(), self.note.clone());
        // If this fails, the note stays, and the image's deletion tries again.
        runtime.spawn(async move {
            store.ask(REQUEST_TIMEOUT, store.abort(&path, &id)).await?;
            store.delete_object(&note).await
        });
    }
}

/// Cuts a stream into parts.
struct Source {
    data: Chunks,
    unsent: Bytes,
    tally: Tally,
}

impl Source {
    async fn has_more(&mut self) -> Result<bool, Evidence> {
        while self.unsent.is_empty() {
            let Some(chunk) = self.data.try_next().await? else { return Ok(false) };
            self.tally.add(&chunk);
            self.unsent = chunk;
        }
        Ok(true)
    }

    /// Only the last is short.
    async fn next_part(&mut self) -> Result<PutPayload, Evidence> {
        let mut part = PutPayloadMut::new();
        while part.content_length() < PART_BYTES && self.has_more().await? {
            let taken = self.unsent.len().min(PART_BYTES - part.content_length());
            part.extend_from_slice(&self.unsent.split_to(taken));
        }
        Ok(part.freeze())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use ironlease_test_backends::LocalS3;

    use super::*;
    use crate::objects::{ImageStore, Listed, verified};

    #[tokio::test]
    async fn an_image_that_outgrows_an_object_is_one_image_in_several() {
        let server = LocalS3::start().await.unwrap();
        let variables = server.environment();
        let variable = |name: &str| variables.iter().find(|(key, _)| key == name).map(|(_, to)| to.clone());
        let store = S3 { parts_per_segment: 2, ..S3::open("images/ironlease", &variable).unwrap() };
        for (parts, rest, objects) in [(4, 1, 3), (4, 0, 2), (2, 0, 1), (3, 0, 2)] {
            let chunks =
                (0..=parts).map(move |n| Ok(vec![n; if n < parts { PART_BYTES } else { rest }].into()));
            let Uploaded { size_bytes, sha256 } =
                store.put("a.img", stream::iter(chunks).boxed()).await.unwrap();
            verified(store.get("a.img").await.unwrap(), sha256).try_for_each(async |_| Ok(())).await.unwrap();
            assert_eq!(store.list().await.unwrap(), [Listed { name: "a.img".into(), size_bytes }]);
            assert_eq!(object_store::ObjectStore::list(&store.client, None).count().await, objects);
        }
        store.delete("a.img").await.unwrap();
        assert_eq!((store.list().await.unwrap(), server.unfinished_uploads().await.unwrap()), (vec![], 0));
    }
}
