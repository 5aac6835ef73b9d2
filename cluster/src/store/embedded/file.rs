//! Creates, locks and verifies the store's file.

use std::fs::{File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redb::{BackendError, Builder, Database, DatabaseError, Error, ReadableDatabase, StorageBackend};

use super::tables::{self, LAYOUT_VERSION};
use crate::store::StoreError;

/// The file holds BMC passwords.
const OWNER_ONLY: u32 = 0o600;

/// The lock is ours rather than redb's, so that it holds while the database is being reopened.
pub(super) struct StoreFile {
    pub path: PathBuf,
    file: Arc<File>,
}

impl StoreFile {
    pub fn open(path: &Path) -> Result<(Self, Database), StoreError> {
        let failed = |error: Error| explain(path, error);
        if !path.try_exists().map_err(|error| failed(error.into()))? {
            create(path).map_err(failed)?;
        }
        let store = Self::lock(path).map_err(failed)?;

        // Opening for writing changes the file, so look first. That is not possible after a crash.
        let verified = match verifying().open_read_only_with_backend(store.backend()) {
            Ok(database) => check_layout(path, &database).map(|()| true)?,
            Err(DatabaseError::RepairAborted) => false,
            Err(error) => return Err(failed(error.into())),
        };
        let builder = if verified { tables::builder() } else { verifying() };
        let database = builder.create_with_backend(store.backend()).map_err(|error| failed(error.into()))?;
        check_layout(path, &database)?;
        let owner_only = Permissions::from_mode(OWNER_ONLY);
        store.file.set_permissions(owner_only).map_err(|error| failed(error.into()))?;
        Ok((store, database))
    }

    pub fn open_database(&self) -> Result<Database, Error> {
        Ok(verifying().create_with_backend(self.backend())?)
    }

    fn lock(path: &Path) -> Result<Self, Error> {
        let file = File::options().read(true).write(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), file: Arc::new(file) }),
            Err(TryLockError::WouldBlock) => Err(Error::DatabaseAlreadyOpen),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    fn backend(&self) -> Backend {
        Backend(Arc::clone(&self.file))
    }
}

impl Drop for StoreFile {
    fn drop(&mut self) {
        // Closing is not enough while a child process that has yet to exec shares the descriptor.
        let _ = self.file.unlock();
    }
}

/// Without the check, redb trusts a damaged page and may panic on it later.
fn verifying() -> Builder {
    let mut builder = tables::builder();
    builder.set_check_integrity_on_open(true);
    builder
}

/// Builds the file under another name, so that a crash cannot leave half a store at `path`.
fn create(path: &Path) -> Result<(), Error> {
    let directory = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let draft = tempfile::NamedTempFile::new_in(directory)?;
    let database = tables::builder().create_with_backend(Backend(Arc::new(draft.reopen()?)))?;
    let transaction = database.begin_write()?;
    tables::stamp_layout(&transaction)?;
    transaction.commit()?;
    database.close()?;
    match draft.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error.into()),
        _ => Ok(File::open(directory)?.sync_all()?),
    }
}

fn check_layout(path: &Path, database: &impl ReadableDatabase) -> Result<(), StoreError> {
    match tables::layout_of(database).map_err(|error| explain(path, error))? {
        Some(LAYOUT_VERSION) => Ok(()),
        Some(newer) if newer > LAYOUT_VERSION => Err(StoreError::Rejected(format!(
            "{} has layout {newer}, and this version of Ironlease reads only layout {LAYOUT_VERSION}: \
             run the newer version that wrote it",
            path.display()
        ))),
        _ => Err(explain(path, Error::Io(ErrorKind::InvalidData.into()))),
    }
}

/// Explains why the file cannot be opened.
pub(super) fn explain(path: &Path, error: Error) -> StoreError {
    let path = path.display();
    StoreError::Rejected(match error {
        Error::Io(error) if is_out_of_space(&error) => return StoreError::Full,
        Error::DatabaseAlreadyOpen => {
            format!("{path} is in use by another conductor: stop that one, or use another data directory")
        }
        Error::Io(error) if error.kind() == ErrorKind::InvalidData => format!(
            "{path} is not an Ironlease store, or is damaged: restore it from a backup, or use another \
             data directory"
        ),
        Error::Io(error) if error.kind() != ErrorKind::UnexpectedEof => {
            format!("cannot open {path}: {error}. Check that its directory exists and is writable")
        }
        error => format!("{path} is damaged ({error}): restore it from a backup"),
    })
}

pub(super) fn explain_while_open(path: &Path, error: Error) -> StoreError {
    match error {
        Error::Io(error) if is_out_of_space(&error) => StoreError::Full,
        error => StoreError::Unavailable(format!("{}: {error}. Check the disk", path.display())),
    }
}

fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
}

#[derive(Debug)]
struct Backend(Arc<File>);

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_exact_at(out, offset)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        #[cfg(target_os = "linux")]
        reserve(&self.0, len)?;
        Ok(self.0.set_len(len)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_all_at(data, offset)?)
    }
}

/// Claims blocks before the file grows. In a sparse file on a full disk even the small write that
/// reopens the database could fail, and reads would stop along with writes.
#[cfg(target_os = "linux")]
fn reserve(file: &File, len: u64) -> io::Result<()> {
    use nix::fcntl::{FallocateFlags, fallocate};

    let old_len = file.metadata()?.len();
    if len <= old_len {
        return Ok(());
    }
    match fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, old_len as _, (len - old_len) as _) {
        Err(errno) if is_out_of_space(&errno.into()) => {
            // Gives back the blocks that were claimed before the space ran out.
            file.set_len(old_len)?;
            Err(errno.into())
        }
        // Not every file system can reserve.
        _ => Ok(()),
    }
}
