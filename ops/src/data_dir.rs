//! A conductor's own directory: the embedded store, its watermark, and the lease to revoke after a crash.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ironlease_cluster::store::LeaseId;
use serde::de::IgnoredAny;

use crate::state_file;

/// A process that has just been killed may take a moment to let go of the lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK: &str = "lock";
const LEASE: &str = "lease";
pub const WATERMARK: &str = "watermark";
pub const STORE: &str = "store.redb";
pub const IMAGES: &str = "images";
pub const IMAGE_CACHE: &str = "image-cache";

pub struct DataDir {
    pub path: PathBuf,
    _lock: File,
}

impl DataDir {
    /// Makes the directory if need be, and locks it. The lock ends with the process, however that ends.
    pub fn lock(path: PathBuf) -> Result<Self> {
        let unusable = || {
            format!(
                "cannot use the data directory {} (it and its files must be this user's; --data-dir chooses another)",
                path.display()
            )
        };
        DirBuilder::new().recursive(true).mode(0o700).create(&path).with_context(unusable)?;
        for name in [LOCK, LEASE, WATERMARK] {
            ensure!(
                is_ours_or_absent(&path, name).with_context(unusable)?,
                "{} was not made by Ironlease; move it away, or pass another --data-dir",
                path.join(name).display()
            );
        }
        let lock = File::options().create(true).append(true).open(path.join(LOCK)).with_context(unusable)?;
        let began = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path, _lock: lock }),
                Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_TIMEOUT => {
                    std::thread::sleep(LOCK_TIMEOUT / 50)
                }
                Err(TryLockError::WouldBlock) => bail!(
                    "the data directory {} is in use by another conductor; stop that one, or pass another --data-dir",
                    path.display()
                ),
            }
        }
    }

    /// The last lease, if its process has surely ended: it had locked this very directory, in this boot.
    pub fn last_lease(&self) -> Option<LeaseId> {
        let ((lease, boot), is_copy) = state_file::read::<(i64, _)>(&self.path.join(LEASE))?;
        (!is_copy && boot_id() == boot).then_some(LeaseId(lease))
    }

    /// Records the lease for the next start. Losing it costs only a wait of one lease after a crash.
    pub fn remember_lease(&self, lease: LeaseId) {
        if let Err(error) = state_file::write(&self.path.join(LEASE), (lease.0, boot_id())) {
            tracing::warn!(%error, "cannot record the lease in the data directory");
        }
    }
}

/// Whether a conductor may use the name in this directory without harm to somebody else's file.
fn is_ours_or_absent(directory: &Path, name: &str) -> std::io::Result<bool> {
    const MAX_BYTES: u64 = 4096;
    let path = directory.join(name);
    let Ok(found) = fs::symlink_metadata(&path) else { return Ok(true) };
    if !found.is_file() || found.len() > if name == LOCK { 0 } else { MAX_BYTES } {
        return Ok(false);
    }
    // A power cut can leave a file blank, and 0.1.0 wrote its lease as a bare number. Both come after a lock.
    let content = fs::read(&path)?;
    let is_bare = content.iter().all(|&byte| byte == 0)
        || (name == LEASE && serde_json::from_slice::<i64>(&content).is_ok());
    Ok(state_file::read::<IgnoredAny>(&path).is_some() || (is_bare && directory.join(LOCK).exists()))
}

/// This program's directory in the one that an XDG variable names, which is by default `in_home`.
pub fn of_user(variable: &str, in_home: &str) -> Option<PathBuf> {
    let given = std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    Some(given.or_else(|| Some(std::env::home_dir()?.join(in_home)))?.join("ironlease"))
}

/// Names this boot of the kernel. A machine that was cloned with its disk has the same inodes, and another boot.
fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}
