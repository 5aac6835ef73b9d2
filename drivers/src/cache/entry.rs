//! One cached file, which one task fills while any number read it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use futures_util::TryStreamExt;
use ironlease_model::verdict::{Cause, Evidence};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use super::index::{Key, Room};
use super::{Expected, Shelf, Supply};
use crate::image::checksum::Digest;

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
    pub outcome: Option<Outcome>,
    /// The file changed between the probe and the download, or mirrors differ in their validators.
    differs_from_key: bool,
}

#[derive(Clone)]
pub struct Head {
    pub size_bytes: Option<u64>,
    pub validator: Option<String>,
}

#[derive(Clone)]
pub enum Outcome {
    Whole,
    /// Larger than the whole cache. The entry stays, empty, to say so.
    TooLarge,
    /// Other entries are in use, or the disk refused.
    NoRoom,
    Failed(Evidence),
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

    pub fn finish(&self, outcome: Outcome) {
        self.update(|progress| {
            if !matches!(outcome, Outcome::Whole) {
                (progress.file, progress.readable_bytes) = (None, 0);
                self.room.release();
            }
            progress.outcome = Some(outcome);
        });
    }

    pub(super) async fn fill(
        &self,
        shelf: &Shelf,
        supply: Supply,
        expected: Expected,
    ) -> Result<Outcome, Evidence> {
        let Supply { size_bytes, validator, mut chunks } = supply;
        self.update(|progress| {
            progress.differs_from_key =
                matches!(&expected, Expected::Validator(probed) if Some(probed) != validator.as_ref());
            progress.head = Some(Head { size_bytes, validator });
        });
        let lack_of_room = |bytes| {
            let mut index = shelf.index.lock();
            let lack = if bytes > index.capacity_bytes { Outcome::TooLarge } else { Outcome::NoRoom };
            (!index.grow(&self.room, bytes)).then_some(lack)
        };
        if let Some(lack) = lack_of_room(size_bytes.unwrap_or(0).max(1)) {
            return Ok(lack);
        }
        let file = match tempfile::tempfile_in(&shelf.directory) {
            Ok(file) => Arc::new(file),
            Err(error) => return Ok(disk_refused(&error)),
        };
        self.update(|progress| progress.file = Some(file.clone()));

        let digest = if let Expected::Digest(digest) = expected { Some(digest) } else { None };
        let mut hasher = digest.as_ref().map(|digest| digest.algorithm.hasher());
        let mut written = 0;
        while let Some(chunk) = chunks.try_next().await? {
            let (file, offset) = (file.clone(), written);
            written += chunk.len() as u64;
            if let Some(lack) = lack_of_room(written) {
                return Ok(lack);
            }
            let writing = spawn_blocking(move || {
                hasher.iter_mut().for_each(|hasher| hasher.update(&chunk));
                file.write_all_at(&chunk, offset).map(|()| hasher)
            });
            hasher = match writing.await.unwrap_or_else(|error| Err(error.into())) {
                Ok(hasher) => hasher,
                Err(error) => return Ok(disk_refused(&error)),
            };
            // The last byte waits for the checks below, so that no reader takes a bad file for whole.
            let limit = size_bytes.map_or(u64::MAX, |size| size.saturating_sub(1));
            self.update(|progress| progress.readable_bytes = written.min(limit));
        }

        if let Some(stated) = size_bytes.filter(|stated| *stated != written) {
            let detail = format!("The server sent {written} bytes of a file of {stated}.");
            return Err(Evidence::new(Cause::ImageServerError, detail));
        }
        if let Some((expected, hasher)) = digest.zip(hasher) {
            let actual = Digest { algorithm: expected.algorithm, hex: hex::encode(hasher.finalize()) };
            if actual != expected {
                let detail =
                    format!("The image has changed since its check: it has {actual}, not {expected}.");
                return Err(Evidence::new(Cause::ChecksumMismatch, detail));
            }
        }
        self.update(|progress| {
            progress.readable_bytes = written;
            progress.head.iter_mut().for_each(|head| head.size_bytes = Some(written));
        });
        Ok(Outcome::Whole)
    }
}

fn disk_refused(error: &io::Error) -> Outcome {
    tracing::warn!(%error, "cannot write to the image cache; free its disk, or lower images.cache_size");
    Outcome::NoRoom
}
