//! `ironlease backup` and `ironlease restore`.

use std::fs::File;
use std::io::{BufReader, BufWriter, stdin, stdout};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ironlease_cluster::backup::Backup;
use ironlease_model::Kind;
use ironlease_types::secret::NO_KEY;
use tempfile::NamedTempFile;

use super::contents;
use crate::config::Config;

fn summary(backup: &Backup) -> String {
    let [nodes, instances, stacks] =
        [Kind::Node, Kind::Instance, Kind::Stack].map(|kind| backup.of_kind(kind).count());
    format!("nodes: {nodes}, instances: {instances}, stacks: {stacks}, as of {:.0}", backup.taken_at)
}

/// Writes a new file that only its owner can read, and that appears whole or not at all.
fn write_new(backup: &Backup, path: &Path) -> Result<()> {
    ensure!(!path.exists(), "it exists already; choose another name, or move it away");
    let directory = std::path::absolute(path)?.parent().context("it names no file")?.to_owned();
    let file = NamedTempFile::new_in(&directory)?;
    backup.write(BufWriter::new(&file))?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    Ok(File::open(directory)?.sync_all()?)
}

pub async fn save(config: &Config, path: &Path) -> Result<()> {
    let backup = contents(config).await.context("cannot read the store")?;
    ensure!(
        backup.of_kind(Kind::Identity).next().is_some(),
        "no conductor has used this store; check --etcd-prefix, or pass the conductor's --config"
    );
    if path == Path::new("-") {
        // As text, because a broken pipe would otherwise pass for a reader that had all it wanted.
        backup
            .write(BufWriter::new(stdout().lock()))
            .map_err(|error| anyhow::anyhow!("the backup is cut short: {error}"))?;
    } else {
        write_new(&backup, path).with_context(|| format!("cannot write {}", path.display()))?;
    }
    eprintln!("Backed up {}.", summary(&backup));
    for (id, count) in backup.keys_in_use() {
        if id == NO_KEY {
            eprintln!("Secrets that are not encrypted: {count}. Guard the file as you would the passwords.");
        } else {
            eprintln!(
                "Secrets that need the key {id}: {count}. The key is not in the file; keep it elsewhere."
            );
        }
    }
    let images = backup.of_kind(Kind::Upload).count();
    eprintln!("Objects in the image store, which is not in the file: {images}.");
    Ok(())
}

pub async fn restore(config: &Config, path: &Path) -> Result<()> {
    config.require_key_for_remote_etcd()?;
    let read = || match path.to_str() {
        Some("-") => Backup::read(stdin().lock()),
        _ => Backup::read(BufReader::new(File::open(path)?)),
    };
    let backup = read().with_context(|| format!("cannot restore {}", path.display()))?;
    let (storage, summary) = (config.open_storage()?, summary(&backup));
    for key in backup.restore(&storage.store).await.context("cannot restore")? {
        eprintln!("{key} could not be read in the store that was backed up, and is restored as it was.");
    }
    eprintln!(
        "Restored {summary}.\nThe fleet is only observed. Start conductors with a copy of the image store, stop \
         the old ones, and then run `ironlease cutover --restored`."
    );
    Ok(())
}
