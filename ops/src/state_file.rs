//! Small files of state that a conductor keeps for its next start.
//!
//! Each names its own inode, so that a copy of it can be told from the file that was written.

use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

/// A file's number and, since file systems reuse those, its time of birth where they have one.
type Inode = (u64, Option<SystemTime>);

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    inode: Inode,
    value: T,
}

fn inode(file: &Metadata) -> Inode {
    (file.ino(), file.created().ok())
}

/// The value, and whether the file is a copy.
pub fn read<T: DeserializeOwned>(path: &Path) -> Option<(T, bool)> {
    let Stored { inode: written, value } = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    Some((value, written != inode(&fs::metadata(path).ok()?)))
}

/// Replaces the file whole. It is not synced, so a power cut may leave it empty or full of zeros.
pub fn write(path: &Path, value: impl Serialize) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(&serde_json::to_vec(&Stored { inode: inode(&draft.as_file().metadata()?), value })?)?;
    draft.persist(path)?;
    Ok(())
}
