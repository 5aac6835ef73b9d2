//! One cached file, which one task fills while any number read it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use ironlease_types::{Cause, Evidence};
use parking_lot::Mutex;
use tempfile::TempPath;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use super::index::{Key, Room};
use super::kept::{self, Kept};
use super::read::read_at;
use super::verify::{BLOCK_BYTES, Blocks, Verifier};
use super::{Expected, Shared, Supply, origin};
use crate::image::{PROBE_BYTES, Version};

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
    /// Stands for what its server showed of a file that had its checksum.
    origin: Option<Key>,
    /// Set for a file that a later process can use.
    path: Option<TempPath>,
    /// The size of a file that an earlier process kept, until it is checked.
    unchecked_bytes: Option<u64>,
    /// A task fills it, or has done so.
    is_claimed: bool,
    /// A machine may read it, and so it is filled even while nobody waits.
    outlives_callers: bool,
}

#[derive(Clone)]
pub struct Head {
    pub size_bytes: Option<u64>,
    /// `None` for a file that was made here, or kept by an earlier process.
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

    pub fn inherit(&self, kept: Kept) {
        let progress = &mut *self.progress.lock();
        (progress.origin, progress.path, progress.unchecked_bytes) =
            (Some(kept.origin), Some(kept.path), Some(kept.size_bytes));
    }

    /// Whether the caller is the first, and must fill it.
    pub fn claim(&self) -> bool {
        !std::mem::replace(&mut self.progress.lock().is_claimed, true)
    }

    pub fn for_machine(self: Arc<Self>) -> Arc<Self> {
        self.progress.lock().outlives_callers = true;
        self
    }

    pub fn outlives_callers(&self) -> bool {
        self.progress.lock().outlives_callers
    }

    pub fn is_arriving(&self) -> bool {
        let progress = self.progress.lock();
        progress.outcome.is_none() && progress.origin.is_none()
    }

    pub fn origin(&self) -> Option<Key> {
        self.progress.lock().origin
    }

    /// Also names the file for a later process.
    pub fn set_origin(&self, origin: Key) {
        let progress = &mut *self.progress.lock();
        progress.origin = Some(origin);
        if let Some(Err(error)) = progress.path.as_mut().map(|path| kept::keep(path, self.key, origin)) {
            disk_refused(error);
        }
    }

    pub fn leave_on_disk(&self) {
        let progress = &mut *self.progress.lock();
        let is_whole = progress.origin.is_some();
        progress.path.iter_mut().for_each(|path| path.disable_cleanup(is_whole));
    }

    /// The file's size, once all of it has arrived.
    pub async fn wait_until_whole(&self) -> Result<u64, Evidence> {
        let size = |progress: &Progress| progress.head.as_ref().and_then(|head| head.size_bytes).unwrap_or(0);
        self.wait_for(|progress| Some(progress.outcome.clone()?.map(|()| size(progress)))).await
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
        (progress.file, progress.path, progress.origin, progress.readable_bytes) = (None, None, None, 0);
        self.room.release();
    }

    /// Whether an earlier process kept the file, and it still has its checksum. Otherwise it is dropped.
    pub(super) async fn take_up_kept(&self, expected: &Expected) -> bool {
        let Some(size_bytes) = self.progress.lock().unchecked_bytes.take() else { return false };
        let check = async {
            let Expected::Digest(url, digest) = expected else { return None };
            let file = Arc::new(File::open(self.progress.lock().path.as_ref()?).ok()?);
            let mut verifier = Verifier::new(url.clone(), digest.clone());
            for start in (0..size_bytes).step_by(BLOCK_BYTES) {
                let block = read_at(file.clone(), start..size_bytes.min(start + BLOCK_BYTES as u64));
                verifier.add(&block.await.ok()?).await;
            }
            verifier.finish().ok().map(|_| file)
        };
        let Some(file) = check.await else {
            tracing::warn!("a file in the image cache has lost its checksum, and is downloaded again");
            self.update(|progress| self.drop_file(progress));
            return false;
        };
        self.update(|progress| {
            (progress.file, progress.readable_bytes) = (Some(file), size_bytes);
            progress.head = Some(Head { size_bytes: Some(size_bytes), version: None });
        });
        true
    }

    /// A file with a checksum is read to its end even if it cannot be kept.
    pub(super) async fn fill(
        self: &Arc<Self>,
        shared: &Shared,
        supply: Supply,
        expected: Expected,
    ) -> Result<(), Evidence> {
        let Supply { size_bytes, version, mut chunks } = supply;
        self.update(|progress| {
            progress.differs_from_key =
                matches!(&expected, Expected::Version(probed) if Some(probed) != version.as_ref());
            progress.head = Some(Head { size_bytes, version: version.clone() });
        });
        let mut verifier = if let Expected::Digest(url, digest) = expected {
            Some(Verifier::new(url, digest))
        } else {
            None
        };
        let is_named = shared.keeps_files && verifier.is_some();
        let mut file = self.or_go_without(self.make_file(shared, size_bytes.unwrap_or(0).max(1), is_named));
        let (mut read, mut start) = (0, Vec::new());
        loop {
            if file.is_none() && verifier.is_none() {
                return Ok(());
            }
            if shared.index.lock().remove_if_abandoned(self) {
                return Err(Evidence::new(Cause::InternalError, "Nobody waits for the download."));
            }
            let Some(chunk) = chunks.try_next().await? else { break };
            if let Some(verifier) = &mut verifier {
                verifier.add(&chunk).await;
                start.extend_from_slice(&chunk[..chunk.len().min(PROBE_BYTES - start.len())]);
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
        if let Some(version) = version.filter(|_| blocks.is_some()) {
            self.set_origin(origin(&start, &version));
        }
        self.update(|progress| {
            if file.is_some() {
                progress.readable_bytes = read
            } else {
                progress.blocks = blocks
            }
            progress.head.iter_mut().for_each(|head| head.size_bytes = Some(read));
        });
        Ok(())
    }

    fn make_file(&self, shared: &Shared, bytes: u64, is_named: bool) -> Result<Arc<File>, Shortage> {
        self.grow(shared, bytes)?;
        let made = if is_named {
            kept::create(&shared.directory).map(|(file, path)| (file, Some(path)))
        } else {
            tempfile::tempfile_in(&shared.directory).map(|file| (file, None))
        };
        let (file, path) = made.map_err(disk_refused)?;
        let file = Arc::new(file);
        self.update(|progress| (progress.file, progress.path) = (Some(file.clone()), path));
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
