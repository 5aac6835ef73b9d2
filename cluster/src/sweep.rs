//! Keeps the store bounded: old events, old records, and the store's own history.

use std::collections::BTreeMap;
use std::time::Duration;

use ironlease_model::Fleet;
use ironlease_model::event::Event;
use ironlease_model::upkeep::{Sweep, drop_old_records};

use crate::store::{MAX_TXN_OPS, Revision, Txn, Write};
use crate::{Error, Lane, Session};

const LEAST_PERIOD: Duration = Duration::from_mins(1);
const LEAST_REVISIONS: Revision = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// Each topic has its own allowance, so that busy nodes do not push out the hints.
    pub events_per_topic: usize,
    /// Compaction covers a whole etcd, other users' keys included.
    pub compact: bool,
}

impl Session {
    /// Runs for ever. Only a write makes a sweep due, never the clock alone, so that an idle fleet
    /// costs the store nothing.
    pub async fn keep_sweeping(self, retention: Retention) {
        let cluster = &self.cluster;
        loop {
            let mut seen = cluster.peek(|fleet| fleet.revision);
            let mut due = |fleet: &Fleet| {
                std::mem::replace(&mut seen, fleet.revision) < fleet.revision && self.is_due(fleet)
            };
            cluster.watch_all(|fleet| due(fleet).then_some(())).await;
            if let Err(error) = self.sweep(retention).await {
                tracing::warn!(%error, "could not sweep the store");
                tokio::time::sleep(LEAST_PERIOD).await;
            }
        }
    }

    fn is_due(&self, fleet: &Fleet) -> bool {
        let (at, revision) = fleet.get(Sweep::ID).map(|sweep| (sweep.at, sweep.revision)).unwrap_or_default();
        (fleet.revision - revision).abs() >= LEAST_REVISIONS
            && self.cluster.environment().now().duration_since(at).unsigned_abs() >= LEAST_PERIOD
            && self.is_on_duty(Sweep::ID.uuid(), fleet.live_members())
    }

    async fn sweep(&self, retention: Retention) -> Result<(), Error> {
        let cluster = &self.cluster;
        // First, since a store at its quota takes no puts. Watchers have had a period to pass it.
        let last_sweep = cluster.peek(|fleet| fleet.get(Sweep::ID).map(|sweep| sweep.revision));
        if let Some(revision) = last_sweep.filter(|_| retention.compact) {
            cluster.0.store.compact(revision).await?;
        }

        let (_, keys) = cluster.scan_log(Event::PREFIX).await?;
        let (mut kept, mut horizons, mut old) = (BTreeMap::<&str, usize>::new(), BTreeMap::new(), Vec::new());
        for ((revision, _), key) in keys.iter().rev() {
            let Some((topic, _)) = Event::parse_key(key) else { continue };
            let kept = kept.entry(topic).or_default();
            if *kept < retention.events_per_topic {
                *kept += 1;
            } else {
                horizons.entry(topic.to_owned()).or_insert(*revision);
                old.push(Write::Delete { key: key.clone() });
            }
        }
        self.commit(Lane::Steps, |draft| {
            let mut sweep = draft.get(Sweep::ID).unwrap_or_default();
            (sweep.at, sweep.revision) = (draft.now, draft.fleet.revision);
            sweep.horizons.extend(horizons.clone());
            draft.put(sweep);
        })
        .await?;
        for writes in old.chunks(MAX_TXN_OPS) {
            cluster
                .0
                .batcher
                .commit(Lane::Steps, Txn { guards: Vec::new(), writes: writes.to_vec() })
                .await?;
        }
        while self.commit(Lane::Steps, drop_old_records).await? {}
        Ok(())
    }
}
