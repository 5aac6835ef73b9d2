//! A copy of a store at one revision, and the file that holds it.
//!
//! The file is lines of JSON: a header, the entries, and the SHA-256 of all that came before. Values
//! stay as they are at rest, so what is encrypted in the store is encrypted here.

mod restore;

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ironlease_model::{FORMAT, Kind};
use ironlease_types::Timestamp;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

pub use self::restore::RestoreError;
use crate::store::{Entry, MAX_BATCH_BYTES, Revision, Store, StoreError, Values, key_id};

/// The version of the file's own layout.
const LAYOUT: u32 = 1;
const MAX_LINE_BYTES: u64 = 2 * MAX_BATCH_BYTES as u64;

pub struct Backup {
    pub taken_at: Timestamp,
    pub revision: Revision,
    pub entries: Vec<Entry>,
}

/// The start of a backup.
/// Later layouts must keep these members, so that every release can say that a file is too new.
#[derive(Serialize, Deserialize)]
struct Header {
    ironlease_backup: u32,
    format: u32,
    taken_at: Timestamp,
    revision: Revision,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Line {
    Entry { key: String, created: Revision, modified: Revision, value: String },
    End { sha256: String },
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it is not a file that `ironlease backup` wrote")]
    NoBackup,
    #[error("a later release wrote it; restore it with that release, or a later one")]
    Newer,
    #[error("it is cut short or damaged at line {0}; use another copy")]
    Damaged(usize),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Backup {
    pub async fn take(store: &dyn Store) -> Result<Self, StoreError> {
        let (revision, entries) = store.scan("", Values::Include).await?;
        Ok(Self { taken_at: Timestamp::now(), revision, entries })
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Entry> {
        let prefix = kind.prefix();
        self.entries.iter().filter(move |entry| entry.key.starts_with(&prefix))
    }

    /// How many values need each key. Under `none` are the secrets that are not encrypted.
    pub fn keys_in_use(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for id in self.entries.iter().filter_map(|entry| key_id(&entry.key, &entry.value)) {
            *counts.entry(id).or_default() += 1;
        }
        counts
    }

    pub fn write(&self, mut file: impl Write) -> io::Result<()> {
        let Self { taken_at, revision, .. } = *self;
        let header =
            serde_json::to_vec(&Header { ironlease_backup: LAYOUT, format: FORMAT, taken_at, revision });
        let entries = self.entries.iter().map(|Entry { key, value, created, modified, .. }| {
            let (key, value) = (key.clone(), STANDARD.encode(value));
            serde_json::to_vec(&Line::Entry { key, created: *created, modified: *modified, value })
        });
        let mut sum = Context::new(&SHA256);
        for line in [header].into_iter().chain(entries) {
            let mut line = line?;
            line.push(b'\n');
            sum.update(&line);
            file.write_all(&line)?;
        }
        writeln!(file, "{}", serde_json::to_string(&Line::End { sha256: hex::encode(sum.finish()) })?)?;
        file.flush()
    }

    pub fn read(mut file: impl BufRead) -> Result<Self, FileError> {
        let mut next_line = || {
            let mut line = Vec::new();
            file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map(|_| line)
        };
        let mut line = next_line()?;
        let header: Header = serde_json::from_slice(&line).map_err(|_| FileError::NoBackup)?;
        if header.ironlease_backup > LAYOUT || header.format > FORMAT {
            return Err(FileError::Newer);
        }
        let (mut sum, mut entries) = (Context::new(&SHA256), Vec::new());
        loop {
            sum.update(&line);
            line = next_line()?;
            let damaged = FileError::Damaged(entries.len() + 2);
            match serde_json::from_slice(&line) {
                Ok(Line::Entry { key, created, modified, value }) => {
                    let value = STANDARD.decode(value).map_err(|_| damaged)?.into();
                    entries.push(Entry { key, value, created, modified, lease: None });
                }
                Ok(Line::End { sha256 }) if sha256 == hex::encode(sum.clone().finish()) => {
                    return Ok(Self { taken_at: header.taken_at, revision: header.revision, entries });
                }
                _ => return Err(damaged),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_file_that_is_cut_short_or_altered_is_read() {
        let entry =
            |key: &str| Entry { key: key.into(), value: "\0{}".into(), created: 2, modified: 3, lease: None };
        let backup =
            Backup { taken_at: Timestamp::UNIX_EPOCH, revision: 4, entries: vec![entry("a"), entry("b")] };
        let mut file = Vec::new();
        backup.write(&mut file).unwrap();
        assert_eq!(Backup::read(&file[..]).unwrap().entries, backup.entries);
        for place in 0..file.len() - 1 {
            let mut altered = file.clone();
            altered[place] ^= 1;
            assert!(Backup::read(&file[..place]).is_err() && Backup::read(&altered[..]).is_err(), "{place}");
        }
    }
}
