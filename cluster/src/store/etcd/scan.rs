//! Reads a prefix of any size, in pages at one revision.

use etcd_client::proto::PbRangeResponse;
use futures_util::{StreamExt, stream};

use super::EtcdStore;
use super::failure::Failure;
use super::keyspace::get_options;
use super::members::Call;
use super::window::Window;
use crate::store::{Pages, Revision, StoreError, Values};

const FIRST_PAGE_KEYS: usize = 500;
/// A page takes etcd some milliseconds, so that it holds up no other request for long.
const MAX_PAGE_KEYS: usize = 2000;
const TARGET_PAGE_BYTES: usize = 2 << 20;

struct Scan<'a> {
    store: &'a EtcdStore,
    values: Values,
    window: Window,
    page_keys: usize,
    /// That of the first page.
    revision: Option<Revision>,
}

pub(super) fn pages<'a>(store: &'a EtcdStore, prefix: &str, values: Values) -> Pages<'a> {
    let window = Window::over(store.keyspace.absolute(prefix).into_bytes(), store.keyspace.end_of(prefix));
    let scan = Scan { store, values, window, page_keys: FIRST_PAGE_KEYS, revision: None };
    let next = move |scan: Option<Scan<'a>>| async move {
        let Some(mut scan) = scan else { return Ok(None) };
        let (newest, page) = scan.fetch().await?;
        let revision = *scan.revision.get_or_insert(newest);
        let cut_short = page.kvs.first().zip(page.kvs.last()).filter(|_| page.more);
        let goes_on = scan.window.advance(cut_short.map(|(first, last)| (&*first.key, &*last.key)));
        let bytes: usize = page.kvs.iter().map(|pair| pair.key.len() + pair.value.len()).sum();
        if let Some(keys) = (page.kvs.len() * TARGET_PAGE_BYTES).checked_div(bytes) {
            scan.page_keys = keys.clamp(1, MAX_PAGE_KEYS);
        }
        Ok(Some(((revision, store.keyspace.entries(page)), Some(scan).filter(|_| goes_on))))
    };
    stream::try_unfold(Some(scan), next).boxed()
}

impl Scan<'_> {
    async fn fetch(&mut self) -> Result<(Revision, PbRangeResponse), StoreError> {
        loop {
            let (from, limit) = (self.window.start(), self.page_keys);
            let options = &get_options(self.values)
                .with_range(self.window.end())
                .with_limit(limit as i64)
                .with_revision(self.revision.unwrap_or(0));
            let page = self.store.members.call(Call::Repeatable, |connection| async move {
                match connection.kv().get(from, Some(options.clone())).await.map_err(Failure::from) {
                    Ok(reply) => Ok(Some((super::revision_in(reply.header())?, reply.0))),
                    Err(Failure::ReplyTooLarge) if limit > 1 => Ok(None),
                    Err(failure) => Err(failure),
                }
            });
            match page.await? {
                Some(page) => return Ok(page),
                None => self.page_keys = limit.div_ceil(16),
            }
        }
    }
}
