//! An image store in a directory. An upload fills a staging file, syncs it, and renames it.
//!
//! `object_store`'s own would not do: it hides staging files from its list, so that a crash leaks them,
//! and it takes a directory that has vanished for an empty one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_types::Evidence;
use tempfile::NamedTempFile;

use super::digest::Tally;
use super::{
    Chunks, ImageStore, Listed, MAX_LISTED, Uploaded, check_name, failed, missing, too_many_to_list,
};

/// Follows the object's name in that of a staging file. No object's name can hold it.
const STAGING_MARK: &str = "~ironlease-upload-";
const READ_CHUNK_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Directory {
    root: Arc<Path>,
}

impl Directory {
    pub fn open(location: &str) -> Result<Self, String> {
        let create = || {
            let root = std::path::absolute(location)?;
            let new_levels = root.ancestors().take_while(|path| !path.exists()).count();
            fs::create_dir_all(&root)?;
            root.ancestors().skip(1).take(new_levels).try_for_each(sync_directory)?;
            io::Result::Ok(Self { root: root.into() })
        };
        create().map_err(|error| {
            format!("the image store {location} cannot be a directory: {error}; name one that can be written")
        })
    }

    /// Does file work off the runtime's threads.
    async fn run<T: Send + 'static>(
        &self,
        verb: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Evidence> {
        let root = self.root.clone();
        let result = tokio::task::spawn_blocking(move || work(&root)).await;
        result.map_err(io::Error::other).flatten().map_err(|error| {
            failed(format!("The image store {} cannot be {verb}: {error}.", self.root.display()))
        })
    }
}

#[async_trait]
impl ImageStore for Directory {
    async fn put(&self, name: &str, mut data: Chunks) -> Result<Uploaded, Evidence> {
        check_name(name)?;
        let (staged_name, name) = (name.to_owned(), name.to_owned());
        // Whoever holds the staging file when the upload ends early removes it, by dropping it.
        let mut staging = self.run("written", move |root| stage(root, &staged_name)).await?;
        let mut tally = Tally::default();
        while let Some(chunk) = data.try_next().await? {
            let append = move |_: &Path| {
                tally.add(&chunk);
                staging.write_all(&chunk).map(|()| (staging, tally))
            };
            (staging, tally) = self.run("written", append).await?;
        }
        // A step of its own, so that an upload dropped during the long sync is not published.
        let staging = self.run("written", |_| staging.as_file().sync_all().map(|()| staging)).await?;
        self.run("written", move |root| publish(root, &name, staging)).await?;
        Ok(tally.finish())
    }

    async fn get(&self, name: &str) -> Result<Chunks, Evidence> {
        check_name(name)?;
        let path = self.root.join(name);
        let file = self.run("read", |root| unless_absent(root, File::open(path))).await?;
        let start = (self.clone(), file.ok_or_else(|| missing(name))?);
        let chunks = stream::try_unfold(start, |(store, file)| async move {
            let read = |_: &Path| {
                let mut chunk = Vec::new();
                (&file).take(READ_CHUNK_BYTES).read_to_end(&mut chunk).map(|_| (chunk, file))
            };
            let (chunk, file) = store.run("read", read).await?;
            Ok((!chunk.is_empty()).then(|| (chunk.into(), (store, file))))
        });
        Ok(chunks.boxed())
    }

    async fn delete(&self, name: &str) -> Result<(), Evidence> {
        check_name(name)?;
        let name = name.to_owned();
        self.run("changed", move |root| remove(root, &name)).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Evidence> {
        let sizes = self.run("listed", sizes_by_name).await?;
        Ok(sizes.into_iter().map(|(name, size_bytes)| Listed { name, size_bytes }).collect())
    }
}

/// The directory that holds an object, and how the names of the object's staging files begin.
fn staging_place(root: &Path, name: &str) -> (PathBuf, String) {
    let (folders, file) = name.rsplit_once('/').unwrap_or(("", name));
    (root.join(folders), format!("{file}{STAGING_MARK}"))
}

fn stage(root: &Path, name: &str) -> io::Result<NamedTempFile> {
    // One level at a time, so that a root that has vanished is not made again.
    for (end, _) in name.match_indices('/') {
        match fs::create_dir(root.join(&name[..end])) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    let (folder, prefix) = staging_place(root, name);
    tempfile::Builder::new().prefix(&prefix).tempfile_in(folder)
}

fn publish(root: &Path, name: &str, staging: NamedTempFile) -> io::Result<()> {
    let path = root.join(name);
    staging.persist(&path)?;
    path.ancestors().skip(1).take(name.split('/').count()).try_for_each(sync_directory)
}

fn remove(root: &Path, name: &str) -> io::Result<()> {
    let (folder, prefix) = staging_place(root, name);
    let Some(entries) = unless_absent(root, fs::read_dir(&folder))? else { return Ok(()) };
    // Staging files go first: an upload that renames one meanwhile is then caught below.
    for entry in entries {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            unless_absent(root, fs::remove_file(entry.path()))?;
        }
    }
    unless_absent(root, fs::remove_file(root.join(name)))?;
    sync_directory(&folder)
}

/// A staging file counts towards its object. Symbolic links are listed, and not followed.
fn sizes_by_name(root: &Path) -> io::Result<BTreeMap<String, u64>> {
    let mut sizes = BTreeMap::<String, u64>::new();
    let mut folders = vec![(root.to_owned(), String::new())];
    while let Some((folder, prefix)) = folders.pop() {
        for entry in unless_absent(root, fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            let file = entry.file_name().to_string_lossy().into_owned();
            let Some(metadata) = unless_absent(root, entry.metadata())? else { continue };
            if !metadata.is_dir() {
                let object = file.split_once(STAGING_MARK).map_or(&*file, |(object, _)| object);
                let size = sizes.entry(format!("{prefix}{object}")).or_default();
                *size = size.saturating_add(metadata.len());
            } else if file != "lost+found" {
                // That one is at the top of a mounted volume, and only root may read it.
                folders.push((entry.path(), format!("{prefix}{file}/")));
            }
            if sizes.len() + folders.len() > MAX_LISTED {
                return Err(io::Error::other(too_many_to_list()));
            }
        }
    }
    Ok(sizes)
}

/// "Not found" says that something is absent from the store only while the store itself is there.
fn unless_absent<T>(root: &Path, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => fs::read_dir(root).map(|_| None),
        other => other.map(Some),
    }
}

fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
