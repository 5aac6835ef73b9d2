//! Keeps the store bounded: old events, old records, and the store's own history.

use std::time::Duration;

use ironlease_model::upkeep::{drop_old_records, old_events};
use ironlease_model::{Event, Fleet, Sweep};

use crate::store::{EtcdStore, MAX_TXN_OPS, Revision, Store, StoreError, Txn, Write};
use crate::{Error, Lane, Session};

const LEAST_PERIOD: Duration = Duration::from_mins(1);
const LEAST_REVISIONS: Revision = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// Each topic has its own allowance, so that busy nodes do not push out the hints.
    pub events_per_topic: usize,
    /// Whether to compact an etcd that holds only this cluster.
    pub compact: bool,
}

impl Session {
    /// Runs for ever. Only a write makes a sweep due, never the clock alone, so that an idle fleet
    /// costs the store nothing.
    pub async fn keep_sweeping(&self, retention: Retention) {
        let (cluster, metrics) = (&self.cluster, &self.cluster.0.metrics);
        loop {
            let mut seen = cluster.peek(|fleet| fleet.revision);
            let mut due = |fleet: &Fleet| {
                if !self.is_on_duty(Sweep::ID.uuid(), fleet.live_members()) {
                    metrics.sweep_failing.set(0);
                    metrics.history.set(0);
                    return false;
                }
                std::mem::replace(&mut seen, fleet.revision) < fleet.revision && self.is_due(fleet)
            };
            cluster.watch_all(|fleet| due(fleet).then_some(())).await;
            // First, since a store at its quota takes no puts. The rest goes on whatever becomes of it.
            let compacted = match cluster.0.store.etcd() {
                Some(etcd) => self.compact(etcd, retention).await,
                None => Ok(()),
            };
            let swept = self.sweep(retention).await.and(compacted.map_err(Error::from));
            metrics.sweep_failing.set(swept.is_err().into());
            if let Err(error) = swept {
                tracing::warn!(%error, "could not sweep the store");
                tokio::time::sleep(LEAST_PERIOD).await;
            }
        }
    }

    fn is_due(&self, fleet: &Fleet) -> bool {
        let (at, revision) = fleet.get(Sweep::ID).map(|sweep| (sweep.at, sweep.revision)).unwrap_or_default();
        (fleet.revision - revision).abs() >= LEAST_REVISIONS
            && self.cluster.environment().now().duration_since(at).unsigned_abs() >= LEAST_PERIOD
    }

    /// Compaction covers all of etcd, so a shared one, or one that refuses, is its operator's to compact.
    async fn compact(&self, etcd: &EtcdStore, retention: Retention) -> Result<(), StoreError> {
        // Watchers have had a period to pass the last sweep.
        let last_sweep = self.cluster.peek(|fleet| fleet.get(Sweep::ID).map(|sweep| sweep.revision));
        if let Some(revision) = last_sweep.filter(|_| retention.compact)
            && !etcd.may_be_shared().await?
        {
            match etcd.compact(revision).await {
                Err(StoreError::Rejected(why)) => tracing::debug!(why, "etcd refuses to be compacted"),
                compacted => compacted?,
            }
        }
        self.cluster.0.metrics.history.set(etcd.history().await?);
        Ok(())
    }

    async fn sweep(&self, retention: Retention) -> Result<(), Error> {
        let cluster = &self.cluster;
        let (_, keys) = cluster.scan_log(Event::PREFIX).await?;
        let subjects = cluster.peek(Fleet::subjects_with_history);
        let log = keys.iter().rev().map(|((revision, _), key)| (*revision, key.as_str()));
        let old = old_events(log, retention.events_per_topic, &subjects);
        self.commit(Lane::Steps, |draft| Sweep::record(draft, &old)).await?;
        for chunk in old.chunks(MAX_TXN_OPS) {
            let writes = chunk.iter().map(|(_, key)| Write::Delete { key: (*key).to_owned() }).collect();
            cluster.0.batcher.commit(Lane::Steps, Txn { guards: Vec::new(), writes }).await?;
        }
        while self.commit(Lane::Steps, drop_old_records).await? {}
        Ok(())
    }
}
