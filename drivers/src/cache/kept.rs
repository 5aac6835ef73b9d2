//! The names under which verified files outlast the process.

use std::fs::File;
use std::io;
use std::path::Path;

use tempfile::TempPath;

use super::WORK_PREFIX;
use super::index::Key;

/// The entry's key, its origin and some random letters follow, so that no two files share a name.
const PREFIX: &str = "ironlease-image-";

/// What an earlier process kept. The file goes when `path` is dropped.
pub struct Kept {
    pub key: Key,
    pub origin: Key,
    pub size_bytes: u64,
    pub path: TempPath,
}

/// A file that the next start removes, unless it is kept.
pub fn create(directory: &Path) -> io::Result<(File, TempPath)> {
    Ok(tempfile::Builder::new().prefix(WORK_PREFIX).tempfile_in(directory)?.into_parts())
}

/// Nothing is synced, since a later process verifies the file again before it uses it.
pub fn keep(path: &mut TempPath, key: Key, origin: Key) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let letters = name.rsplit('-').next().unwrap_or_default();
    let kept = path.with_file_name(format!("{PREFIX}{}-{}-{letters}", hex::encode(key), hex::encode(origin)));
    if kept != **path {
        std::fs::rename(&path, &kept)?;
        *path = TempPath::try_from_path(kept)?;
    }
    Ok(())
}

/// Removes the work that a crash left, and lists what was kept, oldest first.
pub fn take_stock(directory: &Path) -> io::Result<Vec<Kept>> {
    let mut found = Vec::new();
    for file in directory.read_dir()? {
        let file = file?;
        let (name, about) = (file.file_name().to_string_lossy().into_owned(), file.metadata()?);
        match keys_in(&name) {
            Some((key, origin)) if about.is_file() => {
                found.push((about.modified()?, key, origin, about.len(), file.path()))
            }
            _ if !name.starts_with(WORK_PREFIX) => {}
            _ if about.is_dir() => std::fs::remove_dir_all(file.path())?,
            _ => std::fs::remove_file(file.path())?,
        }
    }
    found.sort_by_key(|(modified, ..)| *modified);
    let kept = found.into_iter().map(|(_, key, origin, size_bytes, path)| {
        Ok(Kept { key, origin, size_bytes, path: TempPath::try_from_path(path)? })
    });
    kept.collect()
}

fn keys_in(name: &str) -> Option<(Key, Key)> {
    let mut keys = name.strip_prefix(PREFIX)?.split('-').map(Key::from_hex);
    keys.next()?.zip(keys.next()?)
}
