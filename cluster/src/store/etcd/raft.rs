//! Where etcd's Raft log stands. A restore from a snapshot keeps the keys and their revisions and starts a
//! new log, which shows even to a conductor that remembers nothing.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::EtcdStore;
use super::connection::Connection;
use super::failure::Failure;
use super::members::Call;
use crate::store::{Entry, Revision, StoreError};

#[derive(Serialize, Deserialize)]
struct Position {
    cluster_id: u64,
    term: u64,
    /// `None` if the login may not ask, as only root may from 3.5.30 on.
    index: Option<u64>,
}

impl EtcdStore {
    /// With a revision that the log had reached by then.
    async fn position(&self) -> Result<(Position, Revision), StoreError> {
        let ask = |connection: Arc<Connection>| async move {
            let header = connection.catch_up().await?;
            let index = match connection.client.maintenance_client().status().await.map_err(Failure::from) {
                Ok(status) => Some(status.raft_index()).filter(|index| *index > 0),
                Err(Failure::Final(StoreError::Rejected(_))) => None,
                Err(failure) => return Err(failure),
            };
            let position = Position { cluster_id: header.cluster_id(), term: header.raft_term(), index };
            Ok((position, header.revision()))
        };
        self.members.call(Call::Repeatable, ask).await
    }

    /// A value to be stored after this call, and given to [`has_new_log`](Self::has_new_log).
    pub(crate) async fn raft_position(&self) -> Result<Vec<u8>, StoreError> {
        Ok(serde_json::to_vec(&self.position().await?.0).unwrap_or_default())
    }

    /// In one log, terms never fall and each revision takes an entry.
    pub(crate) async fn has_new_log(&self, stored: &Entry) -> Result<bool, StoreError> {
        let Ok(then) = serde_json::from_slice::<Position>(&stored.value) else { return Ok(false) };
        let (now, revision) = self.position().await?;
        let revisions = u64::try_from(revision - stored.modified).unwrap_or(0);
        let is_short = then.index.zip(now.index).is_some_and(|(then, now)| now <= then + revisions);
        Ok(now.cluster_id != then.cluster_id || now.term < then.term || is_short)
    }
}
