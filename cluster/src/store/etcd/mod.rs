//! The store of a cluster, on etcd 3.4 or later.

mod config;
mod connection;
mod failure;
mod keyspace;
mod members;
mod raft;
mod scan;
mod survey;
mod watch;
mod window;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::proto::PbTxnOpResponse;
use etcd_client::{ResponseHeader, TxnOp};
use futures_util::stream::{BoxStream, TryStreamExt};

pub use self::config::EtcdConfig;
use self::connection::Connection;
use self::failure::Failure;
use self::keyspace::Keyspace;
use self::members::{Call, Members};
pub use self::survey::Survey;
use super::limits::{check_batch, check_selections};
use super::{
    BatchOutcome, Changes, Entry, LeaseId, Pages, Revision, Select, Snapshot, Store, StoreError, Txn, Values,
};

/// How often a scan starts again because a compaction took its revision away.
const MAX_RESTARTS: usize = 5;

/// The store in etcd.
/// Clones share their connections. Each connection runs on the runtime of the call that opened it.
#[derive(Clone)]
pub struct EtcdStore {
    members: Arc<Members>,
    keyspace: Arc<Keyspace>,
}

impl EtcdStore {
    /// Checks the settings and reads the TLS files, but does not connect.
    pub fn new(config: EtcdConfig) -> Result<Self, StoreError> {
        let keyspace = Keyspace::new(&config.prefix)?;
        let members = Members::new(&config, keyspace.absolute(""))?;
        Ok(Self { members: Arc::new(members), keyspace: Arc::new(keyspace) })
    }

    async fn read_together(
        &self,
        connection: &Connection,
        selections: &[Select],
        values: Values,
    ) -> Result<Snapshot, Failure> {
        let gets = selections.iter().map(|select| {
            let (key, options) = self.keyspace.range(select, values);
            TxnOp::get(key, Some(options))
        });
        let reply = connection.kv().txn(etcd_client::Txn::new().and_then(gets.collect::<Vec<_>>())).await?;
        let revision = revision_in(reply.header())?;
        let ranges = reply.0.responses.into_iter().filter_map(|operation| match operation.response {
            Some(PbTxnOpResponse::ResponseRange(range)) => Some(self.keyspace.entries(range)),
            _ => None,
        });
        Ok(Snapshot { revision, entries: exactly(selections.len(), ranges)? })
    }

    async fn read_one_by_one(
        &self,
        connection: &Connection,
        selections: &[Select],
        values: Values,
    ) -> Result<Snapshot, Failure> {
        let revision = connection.catch_up().await?.revision();
        let mut entries = Vec::new();
        for select in selections {
            let (key, options) = self.keyspace.range(select, values);
            let options = options.with_revision(revision).with_serializable();
            entries.push(self.keyspace.entries(connection.kv().get(key, Some(options)).await?.0));
        }
        Ok(Snapshot { revision, entries })
    }
}

#[async_trait]
impl Store for EtcdStore {
    async fn commit(&self, batch: &[Txn]) -> Result<BatchOutcome, StoreError> {
        check_batch(batch)?;
        let commit = |connection: Arc<Connection>| async move {
            let operations: Vec<_> = batch.iter().map(|txn| self.keyspace.operation(txn)).collect();
            let reply = connection.kv().txn(etcd_client::Txn::new().and_then(operations)).await?;
            let applied = reply.0.responses.iter().map(|operation| match &operation.response {
                Some(PbTxnOpResponse::ResponseTxn(nested)) => nested.succeeded,
                _ => true,
            });
            Ok(BatchOutcome {
                revision: revision_in(reply.header())?,
                applied: exactly(batch.len(), applied)?,
            })
        };
        self.members.call(Call::AtMostOnce, commit).await
    }

    async fn read(&self, selections: &[Select], values: Values) -> Result<Snapshot, StoreError> {
        check_selections(selections)?;
        let read = |connection: Arc<Connection>| async move {
            // etcd would answer an empty transaction without asking the leader for the revision.
            if !selections.is_empty() {
                match self.read_together(&connection, selections, values).await {
                    // Over its quota, etcd 3.4 refuses even a transaction that only reads.
                    Err(Failure::Final(StoreError::Full)) => {}
                    outcome => return outcome,
                }
            }
            self.read_one_by_one(&connection, selections, values).await.map_err(|failure| match failure {
                Failure::Final(StoreError::Compacted) => Failure::NotReady("it compacted mid-read".into()),
                other => other,
            })
        };
        self.members.call(Call::Repeatable, read).await
    }

    async fn scan(&self, prefix: &str, values: Values) -> Result<(Revision, Vec<Entry>), StoreError> {
        for _ in 0..=MAX_RESTARTS {
            let whole = self.scan_pages(prefix, values).try_fold(
                (0, Vec::new()),
                async |(_, mut all), (at, page)| {
                    all.extend(page);
                    Ok((at, all))
                },
            );
            match whole.await {
                Err(StoreError::Compacted) => {}
                outcome => return outcome,
            }
        }
        let why = "etcd compacts faster than it can be listed. Let it keep more history";
        Err(StoreError::Unavailable(why.into()))
    }

    fn scan_pages<'a>(&'a self, prefix: &'a str, values: Values) -> Pages<'a> {
        scan::pages(self, prefix, values)
    }

    fn watch(&self, after: Revision) -> BoxStream<'static, Result<Changes, StoreError>> {
        watch::watch(self.clone(), after)
    }

    async fn grant_lease(&self, ttl: Duration) -> Result<LeaseId, StoreError> {
        let ttl_secs = i64::try_from(ttl.as_nanos().div_ceil(1_000_000_000)).unwrap_or(i64::MAX);
        // A grant whose answer was lost leaves a lease without keys, which expires unnoticed.
        let grant = |connection: Arc<Connection>| async move {
            Ok(LeaseId(connection.client.lease_client().grant(ttl_secs, None).await?.id()))
        };
        self.members.call(Call::Repeatable, grant).await
    }

    async fn renew_lease(&self, lease: LeaseId) -> Result<Duration, StoreError> {
        self.members.call(Call::Renewal, |connection| async move { connection.renew(lease).await }).await
    }

    async fn lease_remaining(&self, lease: LeaseId) -> Result<Duration, StoreError> {
        let ask = |connection: Arc<Connection>| async move {
            Ok(connection.client.lease_client().time_to_live(lease.0, None).await?.ttl())
        };
        let ttl_secs = self.members.call(Call::Repeatable, ask).await?;
        u64::try_from(ttl_secs).map(Duration::from_secs).map_err(|_| StoreError::LeaseGone)
    }

    async fn revoke_lease(&self, lease: LeaseId) -> Result<(), StoreError> {
        let revoke = |connection: Arc<Connection>| async move {
            Ok(connection.client.lease_client().revoke(lease.0).await?)
        };
        match self.members.call(Call::Repeatable, revoke).await {
            Ok(_) | Err(StoreError::LeaseGone) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn compact(&self, revision: Revision) -> Result<(), StoreError> {
        let compact =
            |connection: Arc<Connection>| async move { Ok(connection.kv().compact(revision, None).await?) };
        match self.members.call(Call::Repeatable, compact).await {
            Ok(_) | Err(StoreError::Compacted) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn etcd(&self) -> Option<&Self> {
        Some(self)
    }
}

fn revision_in(header: Option<&ResponseHeader>) -> Result<Revision, Failure> {
    header.map(ResponseHeader::revision).ok_or_else(Failure::malformed_reply)
}

fn exactly<T>(count: usize, answers: impl Iterator<Item = T>) -> Result<Vec<T>, Failure> {
    let answers: Vec<_> = answers.collect();
    if answers.len() == count { Ok(answers) } else { Err(Failure::malformed_reply()) }
}
