//! The narrow store: transactions, ranges, one kind of watch, and leases. Nothing above this crate
//! knows which implementation it has.

mod embedded;
mod encrypted;
mod etcd;
mod limits;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};

pub use embedded::{EmbeddedStore, Leases};
pub use encrypted::{EncryptedStore, Keyring, key_id};
pub use etcd::{EtcdConfig, EtcdStore, Survey};
pub use limits::{check_batch, check_selections};

/// Counts the store's writes, from 1. A key that does not exist has revision 0.
pub type Revision = i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaseId(pub i64);

/// etcd allows 128 operations, counting the outer list plus the longest nested one.
pub const MAX_BATCH_TXNS: usize = 64;
/// For the guards of one transaction, and again for its writes.
pub const MAX_TXN_OPS: usize = 64;
/// For the keys and values of one batch. etcd allows 1.5 MiB with its own framing.
pub const MAX_BATCH_BYTES: usize = 1 << 20;

/// A key with its value. Keys are relative: an implementation adds and strips its own prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Bytes,
    pub created: Revision,
    pub modified: Revision,
    pub lease: Option<LeaseId>,
}

/// A condition of a transaction: the key was last written `at` that revision. With 0 it must be absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guard {
    pub key: String,
    pub at: Revision,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Put { key: String, value: Bytes, lease: Option<LeaseId> },
    Delete { key: String },
}

impl Write {
    /// On no lease.
    pub(crate) fn put(key: impl ToString, value: impl Into<Bytes>) -> Self {
        Self::Put { key: key.to_string(), value: value.into(), lease: None }
    }

    /// Of its key and its value.
    pub(crate) fn bytes(&self) -> usize {
        self.key().len() + if let Self::Put { value, .. } = self { value.len() } else { 0 }
    }

    pub fn key(&self) -> &str {
        let (Self::Put { key, .. } | Self::Delete { key }) = self;
        key
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Txn {
    pub guards: Vec<Guard>,
    pub writes: Vec<Write>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchOutcome {
    /// The one revision that all applied transactions share.
    pub revision: Revision,
    /// Whether each transaction's guards held.
    pub applied: Vec<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Select {
    Key(String),
    Prefix(String),
}

/// Several selections, all at one revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub revision: Revision,
    /// One list for each selection, in key order.
    pub entries: Vec<Vec<Entry>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    Include,
    /// Entries come with empty values.
    Omit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Put(Entry),
    Delete { key: String },
}

impl Change {
    pub fn key(&self) -> &str {
        let (Self::Put(Entry { key, .. }) | Self::Delete { key }) = self;
        key
    }
}

/// Everything that one revision did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changes {
    pub revision: Revision,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// A write that ends so may still land.
    #[error("no answer from the store: {0}")]
    Unavailable(String),
    #[error("the store is full: free some space, then clear etcd's NOSPACE alarm if it has one")]
    Full,
    #[error("the lease has ended")]
    LeaseGone,
    #[error("the store no longer has that part of its history")]
    Compacted,
    /// Refused for a reason that trying again will not change: a login, a certificate, a size.
    #[error("{0}")]
    Rejected(String),
}

/// The parts of one scan, each with the scan's revision.
pub type Pages<'a> = BoxStream<'a, Result<(Revision, Vec<Entry>), StoreError>>;

/// A key-value store with revisions and leases.
/// Every call has a deadline of its own, and none repeats a write that may have landed.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Applies, in one durable revision, each transaction whose guards hold. No transaction may write
    /// a key that another guards or writes. A put on an ended lease fails the whole batch.
    async fn commit(&self, batch: &[Txn]) -> Result<BatchOutcome, StoreError>;

    /// A linearizable read in one round trip, of at most [`MAX_TXN_OPS`] small selections.
    async fn read(&self, selections: &[Select], values: Values) -> Result<Snapshot, StoreError>;

    async fn get(&self, key: &str, values: Values) -> Result<Option<Entry>, StoreError> {
        Ok(self.read(&[Select::Key(key.into())], values).await?.entries.into_iter().flatten().next())
    }

    /// A linearizable read of one prefix of any size: its revision, and its entries in key order.
    async fn scan(&self, prefix: &str, values: Values) -> Result<(Revision, Vec<Entry>), StoreError>;

    /// The same in pages, of which there is one at least. It ends with `Compacted` if it is read too slowly.
    fn scan_pages<'a>(&'a self, prefix: &'a str, values: Values) -> Pages<'a> {
        self.scan(prefix, values).into_stream().boxed()
    }

    /// Every later revision that touches this store's keys, whole and in order. The stream outlasts
    /// a lost connection. It ends with `Compacted` if it cannot continue without a gap.
    fn watch(&self, after: Revision) -> BoxStream<'static, Result<Changes, StoreError>>;

    /// The store may round `ttl` up.
    async fn grant_lease(&self, ttl: Duration) -> Result<LeaseId, StoreError>;

    /// Restarts the lease's time and returns it, or fails with `LeaseGone`.
    async fn renew_lease(&self, lease: LeaseId) -> Result<Duration, StoreError>;

    /// To within a second. Fails with `LeaseGone` for an ended lease.
    async fn lease_remaining(&self, lease: LeaseId) -> Result<Duration, StoreError>;

    /// Deletes the lease's keys in one revision. Revoking an ended lease succeeds.
    async fn revoke_lease(&self, lease: LeaseId) -> Result<(), StoreError>;

    /// Drops the history before `revision`. Doing so again succeeds.
    async fn compact(&self, revision: Revision) -> Result<(), StoreError>;

    /// The etcd that it is kept in, for the upkeep that only etcd needs.
    fn etcd(&self) -> Option<&EtcdStore> {
        None
    }
}
