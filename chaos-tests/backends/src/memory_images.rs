//! An image store in a map. It uses no thread and no clock, so it is deterministic.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_drivers::objects::{Chunks, ImageStore, Listed, Uploaded, check_name, missing};
use ironlease_types::Evidence;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

#[derive(Default)]
pub struct MemoryImages {
    objects: Mutex<BTreeMap<String, Bytes>>,
}

#[async_trait]
impl ImageStore for MemoryImages {
    async fn put(&self, name: &str, data: Chunks) -> Result<Uploaded, Evidence> {
        check_name(name)?;
        let content = Bytes::from(data.try_collect::<Vec<_>>().await?.concat());
        self.objects.lock().insert(name.to_owned(), content.clone());
        Ok(Uploaded { size_bytes: content.len() as u64, sha256: hex::encode(Sha256::digest(content)) })
    }

    async fn get(&self, name: &str) -> Result<Chunks, Evidence> {
        check_name(name)?;
        let content = self.objects.lock().get(name).cloned().ok_or_else(|| missing(name))?;
        Ok(stream::iter([Ok(content)]).boxed())
    }

    async fn delete(&self, name: &str) -> Result<(), Evidence> {
        check_name(name)?;
        self.objects.lock().remove(name);
        Ok(())
    }

    async fn list(&self) -> Result<Vec<Listed>, Evidence> {
        let listed = |(name, content): (&String, &Bytes)| Listed {
            name: name.clone(),
            size_bytes: content.len() as u64,
        };
        Ok(self.objects.lock().iter().map(listed).collect())
    }
}
