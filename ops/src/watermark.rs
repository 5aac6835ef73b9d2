//! Keeps a conductor's watermark outside its store, so that a rollback shows after a restart too.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use ironlease_cluster::{Cluster, Past, Watermark};
use ironlease_types::Id;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::data_dir::{DataDir, WATERMARK, of_user};
use crate::state_file;

/// A rollback of no more than this much of the last work before a crash does not show in the file.
const PERIOD: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct Seen {
    /// Stands for etcd's URLs and the prefix. `None` for the embedded store.
    etcd: Option<Id<()>>,
    watermark: Watermark,
}

pub struct WatermarkFile {
    path: PathBuf,
    etcd: Option<Id<()>>,
}

impl WatermarkFile {
    /// The file in the data directory or, with none, in the user's directory for state.
    pub fn of(config: &Config, data_dir: Option<&DataDir>) -> Result<Self> {
        let etcd = config.etcd.as_ref().map(|etcd| {
            let mut parts: Vec<_> = etcd.endpoints.iter().map(|url| url.as_bytes()).collect();
            parts.sort_unstable();
            parts.push(etcd.prefix.as_bytes());
            Id::derived(&parts)
        });
        if let Some(data_dir) = data_dir {
            return Ok(Self { path: data_dir.path.join(WATERMARK), etcd });
        }
        let directory = of_user("XDG_STATE_HOME", ".local/state").context("there is no home directory")?;
        std::fs::create_dir_all(&directory)
            .with_context(|| format!("cannot make {}", directory.display()))?;
        let name = Id::<()>::derived(&[config.name.as_bytes(), format!("{etcd:?}").as_bytes()]);
        Ok(Self { path: directory.join(format!("watermark-{name}")), etcd })
    }

    pub fn past(&self) -> Past {
        let Some((Seen { etcd, watermark }, is_copy)) = state_file::read(&self.path) else {
            return Past::default();
        };
        let was_elsewhere = etcd != self.etcd;
        Past { watermark: Some(watermark), was_elsewhere, is_copy: is_copy && self.etcd.is_none() }
    }

    /// Writes when the store has moved, and once more at `stop`.
    pub async fn follow(self, cluster: Cluster, stop: CancellationToken) {
        let (mut saved_at, mut has_failed) = (0, false);
        loop {
            let has_moved = cluster.watch_all(|fleet| (fleet.revision != saved_at).then_some(fleet.revision));
            let revision = stop.run_until_cancelled(has_moved).await;
            let (path, seen) =
                (self.path.clone(), cluster.watermark().map(|watermark| Seen { etcd: self.etcd, watermark }));
            let saving = spawn_blocking(move || seen.map_or(Ok(()), |seen| state_file::write(&path, seen)));
            if let Ok(Err(error)) = saving.await
                && !std::mem::replace(&mut has_failed, true)
            {
                tracing::warn!(%error, path = %self.path.display(), "cannot record how far the store has got");
            }
            let Some(revision) = revision else { return };
            saved_at = revision;
            stop.run_until_cancelled(sleep(PERIOD)).await;
        }
    }
}
