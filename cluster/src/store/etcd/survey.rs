//! What etcd says about itself, for `ironlease doctor` and the sweep.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{AlarmAction, AlarmType, GetOptions};
use tokio::time::Instant;

use super::EtcdStore;
use super::connection::Connection;
use super::failure::Failure;
use super::members::{Call, within};
use crate::store::{Revision, StoreError};

const TIMEOUT: Duration = Duration::from_secs(10);
const TIMED_READS: usize = 9;

/// What is `None`, this login may not ask.
#[derive(Debug)]
pub struct Survey {
    pub version: Option<String>,
    /// Of its file, which is what the quota limits.
    pub size_bytes: Option<u64>,
    pub has_alarm: Option<bool>,
    /// The median, for a read that needs a quorum.
    pub latency: Duration,
    /// How many revisions have not been compacted away.
    pub history: Revision,
    pub may_be_shared: bool,
}

impl EtcdStore {
    /// `member` counts the configured endpoints from 0. It writes nothing.
    pub async fn survey(&self, member: usize) -> Result<Survey, StoreError> {
        let surveying = async {
            let connection = self.members.connect(member).await?;
            let status = connection.client.maintenance_client().status().await.ok();
            let alarms =
                connection.client.maintenance_client().alarm(AlarmAction::Get, AlarmType::None, None).await;
            let mut times = Vec::new();
            for _ in 0..TIMED_READS {
                let began = Instant::now();
                connection.catch_up().await?;
                times.push(began.elapsed());
            }
            times.sort();
            Ok(Survey {
                version: status.as_ref().map(|status| status.version().to_owned()),
                size_bytes: status.map(|status| status.db_size().unsigned_abs()),
                has_alarm: alarms.ok().map(|reply| !reply.alarms().is_empty()),
                latency: times[TIMED_READS / 2],
                history: self.history_at(&connection).await?,
                may_be_shared: self.may_be_shared_at(&connection).await?,
            })
        };
        within(Instant::now() + TIMEOUT, surveying)
            .await
            .map_err(|failure| self.members.leave(member, failure))
    }

    pub(crate) async fn history(&self) -> Result<Revision, StoreError> {
        let ask = |connection: Arc<Connection>| async move { self.history_at(&connection).await };
        self.members.call(Call::Repeatable, ask).await
    }

    /// Whether it has keys outside the prefix, or the login may not look.
    pub(crate) async fn may_be_shared(&self) -> Result<bool, StoreError> {
        let ask = |connection: Arc<Connection>| async move { self.may_be_shared_at(&connection).await };
        self.members.call(Call::Repeatable, ask).await
    }

    async fn history_at(&self, connection: &Connection) -> Result<Revision, Failure> {
        let newest = connection.catch_up().await?.revision();
        let (mut gone, mut kept) = (0, newest);
        while kept - gone > 1 {
            let middle = gone.midpoint(kept);
            let options = GetOptions::new().with_revision(middle).with_serializable().with_count_only();
            match connection.kv().get(self.keyspace.absolute(""), Some(options)).await.map_err(Failure::from)
            {
                Ok(_) => kept = middle,
                Err(Failure::Final(StoreError::Compacted)) => gone = middle,
                Err(failure) => return Err(failure),
            }
        }
        Ok(newest - gone)
    }

    async fn may_be_shared_at(&self, connection: &Connection) -> Result<bool, Failure> {
        // To etcd, a zero byte is both the first key and the end of all keys.
        let outside =
            [(vec![0], self.keyspace.absolute("").into_bytes()), (self.keyspace.end_of(""), vec![0])];
        for (start, end) in outside {
            let options = GetOptions::new().with_range(end).with_limit(1).with_keys_only();
            match connection.kv().get(start, Some(options)).await.map_err(Failure::from) {
                Ok(found) if found.kvs().is_empty() => {}
                Ok(_) | Err(Failure::Final(StoreError::Rejected(_))) => return Ok(true),
                Err(failure) => return Err(failure),
            }
        }
        Ok(false)
    }
}
