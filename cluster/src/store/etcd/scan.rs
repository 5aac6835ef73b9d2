//! Reads a prefix of any size, in pages at one revision.
//!
//! etcd spends time on every key after a page's start, whatever its limit. Pages are therefore as
//! large as a reply can comfortably be, judging by the entries seen so far.

use super::EtcdStore;
use super::failure::Failure;
use super::keyspace::get_options;
use super::members::Call;
use crate::store::{Entry, Revision, StoreError, Values};

const FIRST_PAGE_KEYS: usize = 500;
const MAX_PAGE_KEYS: usize = 20_000;
const TARGET_PAGE_BYTES: usize = 4 << 20;

impl EtcdStore {
    pub(super) async fn scan_once(
        &self,
        prefix: &str,
        values: Values,
    ) -> Result<(Revision, Vec<Entry>), StoreError> {
        let range = get_options(values).with_range(self.keyspace.end_of(prefix));
        let mut start = self.keyspace.absolute(prefix).into_bytes();
        let mut page_keys = FIRST_PAGE_KEYS;
        let mut pinned = None;
        let mut entries = Vec::new();
        loop {
            let options = range.clone().with_limit(page_keys as i64).with_revision(pinned.unwrap_or(0));
            let (from, options) = (start.as_slice(), &options);
            let page = self.members.call(Call::Repeatable, |connection| async move {
                match connection.kv().get(from, Some(options.clone())).await.map_err(Failure::from) {
                    Ok(reply) => Ok(Some((super::revision_in(reply.header())?, reply.0))),
                    Err(Failure::ReplyTooLarge) if page_keys > 1 => Ok(None),
                    Err(failure) => Err(failure),
                }
            });
            let Some((newest, page)) = page.await? else {
                page_keys = page_keys.div_ceil(16);
                continue;
            };
            let revision = *pinned.get_or_insert(newest);
            let next = page.kvs.last().filter(|_| page.more).map(|last| [last.key.as_slice(), &[0]].concat());
            let bytes: usize = page.kvs.iter().map(|pair| pair.key.len() + pair.value.len()).sum();
            page_keys = (page.kvs.len() * TARGET_PAGE_BYTES / bytes.max(1)).clamp(1, MAX_PAGE_KEYS);
            entries.extend(self.keyspace.entries(page));
            match next {
                Some(next) => start = next,
                None => return Ok((revision, entries)),
            }
        }
    }
}
