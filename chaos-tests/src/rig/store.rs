//! A rigged conductor's store.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use ironlease_cluster::store::{
    BatchOutcome, Changes, Entry, Guard, LeaseId, MAX_TXN_OPS, Revision, Select, Snapshot, Store, StoreError,
    Txn, Values, Write,
};
use ironlease_model::{Key, Kind};
use serde::{Deserialize, Serialize};

use super::{Moment, Rig, Switch, Vital};

/// Written by each transaction beside its records, so that the store's own history says who sent it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Witness {
    pub conductor: String,
    /// The keys of members that it relied on, each with the revision that it took them to have.
    pub members: Vec<(String, Revision)>,
    /// The keys of the records that it wrote.
    pub keys: Vec<String>,
}

impl Witness {
    pub const PREFIX: &str = "witness/";
}

pub(super) struct RiggedStore {
    pub rig: Rig,
    pub inner: Arc<dyn Store>,
}

fn kind(key: &str) -> Option<Kind> {
    Key::parse(key).map(|key| key.kind)
}

impl RiggedStore {
    fn require_available(&self) -> Result<(), StoreError> {
        if self.rig.knobs().store_fails {
            Err(StoreError::Unavailable("its disk fails".into()))
        } else {
            Ok(())
        }
    }

    fn rigged(&self, index: usize, txn: &Txn) -> Txn {
        let mut txn = txn.clone();
        if self.rig.is_off(Switch::OwnershipRecords) {
            txn.writes.retain(|write| kind(write.key()) != Some(Kind::Upload));
        }
        let keys = txn.writes.iter().map(Write::key).filter(|key| key.starts_with(Key::PREFIX));
        let members = txn.guards.iter().filter(|guard| kind(&guard.key) == Some(Kind::Member));
        let members = members.map(|Guard { key, at }| (key.clone(), *at));
        let witness = Witness {
            conductor: self.rig.0.conductor.clone(),
            members: members.collect(),
            keys: keys.map(str::to_owned).collect(),
        };
        if self.rig.is_off(Switch::Fencing) {
            txn.guards.retain(|guard| !kind(&guard.key).is_some_and(Kind::is_leased));
        }
        if !witness.keys.is_empty() && txn.writes.len() < MAX_TXN_OPS {
            txn.writes.push(Write::Put {
                key: format!("{}{}/{index}", Witness::PREFIX, witness.conductor),
                value: serde_json::to_vec(&witness).unwrap_or_default().into(),
                lease: None,
            });
        }
        txn
    }
}

#[async_trait]
impl Store for RiggedStore {
    async fn commit(&self, batch: &[Txn]) -> Result<BatchOutcome, StoreError> {
        let batch: Vec<_> = batch.iter().enumerate().map(|(index, txn)| self.rigged(index, txn)).collect();
        self.rig.pass(Vital::Batcher).await;
        self.require_available()?;
        self.rig.reach(Moment::BeforeCommit).await;
        let outcome = self.inner.commit(&batch).await;
        self.rig.reach(Moment::AfterCommit).await;
        if self.rig.knobs().loses_replies && self.rig.strikes() {
            return Err(StoreError::Unavailable("the reply was lost".into()));
        }
        outcome
    }

    async fn read(&self, selections: &[Select], values: Values) -> Result<Snapshot, StoreError> {
        let is_barrier = selections.contains(&Select::Prefix(Kind::Member.prefix()));
        if is_barrier {
            self.rig.pass(Vital::Barrier).await;
            self.require_available()?;
        }
        // A store that has got as far as the replica, and no further: an emptier one would pass for a rollback.
        if self.rig.is_off(Switch::ReadBarrier) && is_barrier {
            tokio::task::yield_now().await;
            let modified = self.rig.0.seen.load(Ordering::SeqCst);
            let head =
                Entry { key: String::new(), value: [].as_slice().into(), created: 0, modified, lease: None };
            return Ok(Snapshot { revision: 0, entries: vec![vec![head], Vec::new()] });
        }
        self.inner.read(selections, values).await
    }

    async fn scan(&self, prefix: &str, values: Values) -> Result<(Revision, Vec<Entry>), StoreError> {
        let (revision, entries) = self.inner.scan(prefix, values).await?;
        self.rig.0.seen.fetch_max(revision, Ordering::SeqCst);
        Ok((revision, entries))
    }

    fn watch(&self, after: Revision) -> BoxStream<'static, Result<Changes, StoreError>> {
        let rig = self.rig.clone();
        let delayed = self.inner.watch(after).then(move |changes| {
            let rig = rig.clone();
            async move {
                rig.pass(Vital::Replica).await;
                changes.inspect(|changes| _ = rig.0.seen.fetch_max(changes.revision, Ordering::SeqCst))
            }
        });
        delayed.boxed()
    }

    async fn grant_lease(&self, ttl: Duration) -> Result<LeaseId, StoreError> {
        self.inner.grant_lease(ttl).await
    }

    async fn renew_lease(&self, lease: LeaseId) -> Result<Duration, StoreError> {
        self.inner.renew_lease(lease).await
    }

    async fn lease_remaining(&self, lease: LeaseId) -> Result<Duration, StoreError> {
        self.inner.lease_remaining(lease).await
    }

    async fn revoke_lease(&self, lease: LeaseId) -> Result<(), StoreError> {
        self.inner.revoke_lease(lease).await
    }

    async fn compact(&self, revision: Revision) -> Result<(), StoreError> {
        self.inner.compact(revision).await
    }

    fn etcd(&self) -> Option<&ironlease_cluster::store::EtcdStore> {
        self.inner.etcd()
    }
}
