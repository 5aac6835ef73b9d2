//! One cached file, which one task fills while any number read it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use ironlease_types::{Cause, Evidence};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use super::index::{Key, Room};
use super::verify::{Blocks, Verifier};
use super::{Expected, Shared, Supply};
use crate::image::Version;

pub struct Entry {
    pub key: Key,
    pub room: Room,
    progress: Mutex<Progress>,
    changed: Notify,
}

#[derive(Default)]
pub struct Progress {
    /// Set once the supplier has answered.
    pub head: Option<Head>,
    pub file: Option<Arc<File>>,
    pub readable_bytes: u64,
    /// Set once it is known that the file will not be kept. Readers then go to its server.
    pub shortage: Option<Shortage>,
    /// Of a file that had its checksum and was not kept.
    pub blocks: Option<Blocks>,
    pub outcome: Option<Result<(), Evidence>>,
    /// The server has another version than the key stands for.
    differs_from_key: bool,
}

#[derive(Clone)]
pub struct Head {
    pub size_bytes: Option<u64>,
    /// `None` for a file that was made here.
    pub version: Option<Version>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shortage {
    /// Larger than the whole cache. The entry stays, empty, to say so.
    TooLarge,
    /// Other entries are in use, or the disk refused.
    NoRoom,
}

impl Entry {
    pub fn new(key: Key, room: Room) -> Self {
        Self { key, room, progress: Mutex::default(), changed: Notify::new() }
    }

    pub fn matches_key(&self) -> bool {
        !self.progress.lock().differs_from_key
    }

    pub async fn wait_for<T>(&self, ready: impl Fn(&Progress) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(value) = ready(&self.progress.lock()) {
                return value;
            }
            changed.await;
        }
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock());
        self.changed.notify_waiters();
    }

    pub fn mark_outdated(&self) {
        self.progress.lock().differs_from_key = true;
    }

    pub fn has_succeeded(&self) -> bool {
        self.progress.lock().outcome == Some(Ok(()))
    }

    pub fn is_on_disk(&self) -> bool {
        self.has_succeeded() && self.progress.lock().shortage.is_none()
    }

    /// Whether it has nothing for a later reader, who may find room.
    pub fn is_of_no_use(&self) -> bool {
        let progress = self.progress.lock();
        progress.shortage == Some(Shortage::NoRoom) && progress.blocks.is_none()
    }

    pub fn finish(&self, outcome: Result<(), Evidence>) {
        self.update(|progress| {
            if outcome.is_err() {
                self.drop_file(progress);
            }
            progress.outcome = Some(outcome);
        });
    }

    fn drop_file(&self, progress: &mut Progress) {
        (progress.file, progress.readable_bytes) = (None, 0);
        self.room.release();
    }

    /// A file with a checksum is read to its end even if it cannot be kept. Returns how much was read.
    pub(super) async fn fill(
        &self,
        shared: &Shared,
        supply: Supply,
        expected: Expected,
    ) -> Result<u64, Evidence> {
        let Supply { size_bytes, version, mut chunks } = supply;
        self.update(|progress| {
            progress.differs_from_key =
                matches!(&expected, Expected::Version(probed) if Some(probed) != version.as_ref());
            progress.head = Some(Head { size_bytes, version });
        });
        let mut verifier = if let Expected::Digest(url, digest) = expected {
            Some(Verifier::new(url, digest))
        } else {
            None
        };
        let mut file = self.or_go_without(self.make_file(shared, size_bytes.unwrap_or(0).max(1)));
        let mut read = 0;
        loop {
            if file.is_none() && verifier.is_none() {
                return Ok(read);
            }
            let Some(chunk) = chunks.try_next().await? else { break };
            if let Some(verifier) = &mut verifier {
                verifier.add(&chunk).await;
            }
            let offset = read;
            read += chunk.len() as u64;
            if let Some(open) = file {
                file = self.or_go_without(self.append(shared, open, offset, chunk).await);
            }
            if file.is_some() {
                // The last byte waits for the checks below, so that no reader takes a bad file for whole.
                let limit = size_bytes.map_or(u64::MAX, |size| size.saturating_sub(1));
                self.update(|progress| progress.readable_bytes = read.min(limit));
            }
        }

        if let Some(stated) = size_bytes.filter(|stated| *stated != read) {
            let detail = format!("The server sent {read} bytes of a file of {stated}.");
            return Err(Evidence::new(Cause::ImageServerError, detail));
        }
        let blocks = verifier.map(Verifier::finish).transpose()?;
        self.update(|progress| {
            if file.is_some() {
                progress.readable_bytes = read
            } else {
                progress.blocks = blocks
            }
            progress.head.iter_mut().for_each(|head| head.size_bytes = Some(read));
        });
        Ok(read)
    }

    fn make_file(&self, shared: &Shared, bytes: u64) -> Result<Arc<File>, Shortage> {
        self.grow(shared, bytes)?;
        let file = Arc::new(tempfile::tempfile_in(&shared.directory).map_err(disk_refused)?);
        self.update(|progress| progress.file = Some(file.clone()));
        Ok(file)
    }

    async fn append(
        &self,
        shared: &Shared,
        file: Arc<File>,
        offset: u64,
        chunk: Bytes,
    ) -> Result<Arc<File>, Shortage> {
        self.grow(shared, offset + chunk.len() as u64)?;
        let writing = spawn_blocking(move || file.write_all_at(&chunk, offset).map(|()| file));
        writing.await.unwrap_or_else(|error| Err(error.into())).map_err(disk_refused)
    }

    fn grow(&self, shared: &Shared, bytes: u64) -> Result<(), Shortage> {
        let mut index = shared.index.lock();
        let shortage = if bytes > index.capacity_bytes { Shortage::TooLarge } else { Shortage::NoRoom };
        if index.grow(&self.room, bytes) { Ok(()) } else { Err(shortage) }
    }

    fn or_go_without(&self, file: Result<Arc<File>, Shortage>) -> Option<Arc<File>> {
        if let Err(shortage) = file {
            self.update(|progress| {
                self.drop_file(progress);
                progress.shortage = Some(shortage);
            });
        }
        file.ok()
    }
}

fn disk_refused(error: io::Error) -> Shortage {
    tracing::warn!(%error, "cannot write to the image cache; free its disk, or lower images.cache_size");
    Shortage::NoRoom
}
