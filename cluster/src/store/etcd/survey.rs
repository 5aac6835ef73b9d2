//! What one member says about itself, for `ironlease doctor`.

use std::time::Duration;

use etcd_client::{AlarmAction, AlarmType, GetOptions};
use tokio::time::Instant;

use super::EtcdStore;
use super::failure::Failure;
use super::members::within;
use crate::store::{Revision, StoreError};

const PATIENCE: Duration = Duration::from_secs(10);
const TIMED_READS: usize = 9;

#[derive(Debug)]
pub struct Survey {
    pub version: String,
    /// Of its file, which is what the quota limits.
    pub size_bytes: u64,
    /// `None` if this login may not read them.
    pub has_alarm: Option<bool>,
    /// The median, for a read that needs a quorum.
    pub latency: Duration,
    /// How many revisions have not been compacted away.
    pub history: Revision,
}

impl EtcdStore {
    /// `member` counts the configured endpoints from 0. It writes nothing.
    pub async fn survey(&self, member: usize) -> Result<Survey, StoreError> {
        let surveying = async {
            let connection = self.members.connect(member).await?;
            let status = connection.maintenance().status().await?;
            let alarms = connection.maintenance().alarm(AlarmAction::Get, AlarmType::None, None).await;
            let (mut times, mut newest) = (Vec::new(), 1);
            for _ in 0..TIMED_READS {
                let began = Instant::now();
                newest = connection.catch_up().await?.revision();
                times.push(began.elapsed());
            }
            times.sort();
            let (mut gone, mut kept) = (0, newest);
            while kept - gone > 1 {
                let middle = gone.midpoint(kept);
                let options = GetOptions::new().with_revision(middle).with_serializable().with_count_only();
                match connection
                    .kv()
                    .get(self.keyspace.absolute(""), Some(options))
                    .await
                    .map_err(Failure::from)
                {
                    Ok(_) => kept = middle,
                    Err(Failure::Final(StoreError::Compacted)) => gone = middle,
                    Err(failure) => return Err(failure),
                }
            }
            Ok(Survey {
                version: status.version().to_owned(),
                size_bytes: status.db_size().unsigned_abs(),
                has_alarm: alarms.ok().map(|reply| !reply.alarms().is_empty()),
                latency: times[TIMED_READS / 2],
                history: newest - gone,
            })
        };
        within(Instant::now() + PATIENCE, surveying)
            .await
            .map_err(|failure| self.members.leave(member, failure))
    }
}
