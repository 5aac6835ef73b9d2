//! A store that encrypts every value with a secret in it. Nothing above it ever holds a key.

mod keyring;
mod rotation;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::RwLock;

pub use self::keyring::{Keyring, key_id};
use super::{
    BatchOutcome, Change, Changes, Entry, EtcdStore, LeaseId, Revision, Select, Snapshot, Store, StoreError,
    Txn, Values, Write,
};

/// A store that encrypts the values that hold secrets. Clones share their keys.
#[derive(Clone)]
pub struct EncryptedStore {
    inner: Arc<dyn Store>,
    keyring: Arc<RwLock<Arc<Keyring>>>,
}

impl EncryptedStore {
    pub fn new(inner: Arc<dyn Store>, keyring: Keyring) -> Self {
        Self { inner, keyring: Arc::new(RwLock::new(Arc::new(keyring))) }
    }

    /// The values as they are at rest.
    pub fn inner(&self) -> &Arc<dyn Store> {
        &self.inner
    }

    pub fn keyring(&self) -> Arc<Keyring> {
        self.keyring.read().clone()
    }

    pub fn set_keyring(&self, keyring: Keyring) {
        *self.keyring.write() = Arc::new(keyring);
    }

    pub(crate) fn decrypt<'a>(
        &self,
        entries: impl IntoIterator<Item = &'a mut Entry>,
    ) -> Result<(), StoreError> {
        let keyring = self.keyring();
        for entry in entries {
            entry.value = keyring.decrypt(&entry.key, std::mem::take(&mut entry.value))?;
        }
        Ok(())
    }
}

#[async_trait]
impl Store for EncryptedStore {
    async fn commit(&self, batch: &[Txn]) -> Result<BatchOutcome, StoreError> {
        let (keyring, mut batch) = (self.keyring(), batch.to_vec());
        for write in batch.iter_mut().flat_map(|txn| &mut txn.writes) {
            if let Write::Put { key, value, .. } = write {
                *value = keyring.encrypt(key, std::mem::take(value))?;
            }
        }
        self.inner.commit(&batch).await
    }

    async fn read(&self, selections: &[Select], values: Values) -> Result<Snapshot, StoreError> {
        let mut snapshot = self.inner.read(selections, values).await?;
        self.decrypt(snapshot.entries.iter_mut().flatten())?;
        Ok(snapshot)
    }

    async fn scan(&self, prefix: &str, values: Values) -> Result<(Revision, Vec<Entry>), StoreError> {
        let (revision, mut entries) = self.inner.scan(prefix, values).await?;
        self.decrypt(&mut entries)?;
        Ok((revision, entries))
    }

    fn scan_pages<'a>(&'a self, prefix: &'a str, values: Values) -> super::Pages<'a> {
        let decrypted = self.inner.scan_pages(prefix, values).map(|page| {
            let (revision, mut entries) = page?;
            self.decrypt(&mut entries).map(|()| (revision, entries))
        });
        decrypted.boxed()
    }

    fn watch(&self, after: Revision) -> BoxStream<'static, Result<Changes, StoreError>> {
        let this = self.clone();
        let decrypted = self.inner.watch(after).map(move |changes| {
            let mut changes = changes?;
            this.decrypt(changes.changes.iter_mut().filter_map(|change| match change {
                Change::Put(entry) => Some(entry),
                Change::Delete { .. } => None,
            }))?;
            Ok(changes)
        });
        decrypted.boxed()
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

    fn etcd(&self) -> Option<&EtcdStore> {
        self.inner.etcd()
    }
}
