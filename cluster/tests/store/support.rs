//! Short ways to say what every test says.

use std::fmt::Debug;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use ironlease_cluster::store::{
    Change, Changes, Entry, EtcdConfig, EtcdStore, LeaseId, Revision, Select, Store, StoreError, Txn, Values,
    Write,
};
use ironlease_sim::local::LocalEtcd;

pub type Watch = BoxStream<'static, Result<Changes, StoreError>>;

/// Long enough that only a hang reaches it.
pub const TIMEOUT: Duration = Duration::from_secs(30);
pub const LONG_TTL: Duration = Duration::from_secs(600);

pub fn config(endpoints: Vec<String>) -> EtcdConfig {
    EtcdConfig {
        endpoints,
        prefix: "/ironlease".into(),
        ca_file: None,
        cert_file: None,
        key_file: None,
        username: None,
        password: None,
        call_timeout: Duration::from_secs(9),
    }
}

pub fn store_on(etcd: &LocalEtcd) -> EtcdStore {
    EtcdStore::new(config(etcd.endpoints())).unwrap()
}

pub fn put(key: &str, value: impl Into<Bytes>) -> Write {
    Write::Put { key: key.into(), value: value.into(), lease: None }
}

pub fn put_leased(key: &str, lease: LeaseId) -> Write {
    Write::Put { key: key.into(), value: "leased".into(), lease: Some(lease) }
}

pub fn delete(key: &str) -> Write {
    Write::Delete { key: key.into() }
}

pub fn txn(writes: impl IntoIterator<Item = Write>) -> Txn {
    Txn { guards: Vec::new(), writes: writes.into_iter().collect() }
}

pub async fn write(store: &dyn Store, writes: impl IntoIterator<Item = Write>) -> Revision {
    store.commit(&[txn(writes)]).await.unwrap().revision
}

pub async fn get(store: &dyn Store, key: &str) -> Option<Entry> {
    store.read(&[Select::Key(key.into())], Values::Include).await.unwrap().entries.remove(0).pop()
}

pub async fn all_keys(store: &dyn Store) -> Vec<String> {
    store.scan("", Values::Omit).await.unwrap().1.into_iter().map(|entry| entry.key).collect()
}

pub async fn next(watch: &mut Watch) -> Result<Changes, StoreError> {
    tokio::time::timeout(TIMEOUT, watch.next()).await.expect("the watch went silent").unwrap()
}

/// `+key` for each put and `-key` for each delete.
pub fn summary(changes: &Changes) -> Vec<String> {
    let describe = |change: &Change| match change {
        Change::Put(entry) => format!("+{}", entry.key),
        Change::Delete { key } => format!("-{key}"),
    };
    changes.changes.iter().map(describe).collect()
}

#[track_caller]
pub fn assert_rejected<T>(outcome: Result<T, StoreError>, words: &str) -> String {
    match outcome.err() {
        Some(StoreError::Rejected(message)) if message.contains(words) => message,
        other => panic!("expected a rejection that says {words:?}, got {other:?}"),
    }
}

#[track_caller]
pub fn assert_unavailable<T: Debug>(outcome: Result<T, StoreError>) {
    assert!(matches!(outcome, Err(StoreError::Unavailable(_))), "{outcome:?}");
}
