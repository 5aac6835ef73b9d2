//! An image store for tests and demonstrations, which lasts as long as its process.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_types::Evidence;
use parking_lot::Mutex;

use super::digest::Tally;
use super::{Chunks, ImageStore, Listed, Uploaded, check_name, missing};

#[derive(Default)]
pub struct Memory {
    objects: Mutex<BTreeMap<String, Vec<Bytes>>>,
}

#[async_trait]
impl ImageStore for Memory {
    async fn put(&self, name: &str, data: Chunks) -> Result<Uploaded, Evidence> {
        check_name(name)?;
        let mut tally = Tally::default();
        let chunks = data.inspect_ok(|chunk| tally.add(chunk)).try_collect().await?;
        self.objects.lock().insert(name.to_owned(), chunks);
        Ok(tally.finish())
    }

    async fn get(&self, name: &str) -> Result<Chunks, Evidence> {
        check_name(name)?;
        let chunks = self.objects.lock().get(name).cloned().ok_or_else(|| missing(name))?;
        Ok(stream::iter(chunks).map(Ok).boxed())
    }

    async fn delete(&self, name: &str) -> Result<(), Evidence> {
        check_name(name)?;
        self.objects.lock().remove(name);
        Ok(())
    }

    async fn list(&self) -> Result<Vec<Listed>, Evidence> {
        let size = |chunks: &[Bytes]| chunks.iter().map(|chunk| chunk.len() as u64).sum();
        let objects = self.objects.lock();
        Ok(objects
            .iter()
            .map(|(name, chunks)| Listed { name: name.clone(), size_bytes: size(chunks) })
            .collect())
    }
}
