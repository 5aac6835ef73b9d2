//! A watch that outlasts its connections.
//!
//! Invariant: every revision up to `complete` has been queued whole, exactly once. Whatever came
//! after it is forgotten with the connection, and asked for again.

use std::collections::VecDeque;
use std::time::Duration;

use etcd_client::proto::PbWatchResponse;
use etcd_client::{EventType, GetOptions, WatchOptions, WatchStream};
use futures_util::stream::{self, BoxStream, StreamExt};
use ironlease_types::Backoff;
use tokio::time::{Instant, sleep};

use super::EtcdStore;
use super::connection::Connection;
use super::failure::Failure;
use super::members::within;
use crate::store::{Change, Changes, Entry, Revision, StoreError};

/// After this long without a message, the member is asked whether it is still there.
const SILENCE: Duration = Duration::from_millis(1500);
const PROBE_TIMEOUT: Duration = Duration::from_millis(1500);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));

pub(super) fn watch(store: EtcdStore, after: Revision) -> BoxStream<'static, Result<Changes, StoreError>> {
    // Revision 1 is the empty store, and to etcd 0 would mean "from now on".
    let progress = Progress { complete: after.max(1), witness: None, partial: None, ready: VecDeque::new() };
    let watch = Watch { store, progress, subscription: None, cluster_id: None, needs_fragments: false };
    stream::try_unfold(watch, |mut watch| async move { Ok(Some((watch.next().await?, watch))) }).boxed()
}

struct Watch {
    store: EtcdStore,
    progress: Progress,
    subscription: Option<Subscription>,
    cluster_id: Option<u64>,
    /// Only after a backlog that was too large for one message. etcd measures a fragment anew for each
    /// change that it adds, which takes it seconds for a few MiB of small ones.
    needs_fragments: bool,
}

/// Has a connection to itself, so that a slow consumer cannot use up other calls' flow control.
struct Subscription {
    member: usize,
    connection: Connection,
    stream: WatchStream,
}

struct Progress {
    complete: Revision,
    /// A key as it was at `complete`. Another history that has reached that revision does not have it so.
    witness: Option<Entry>,
    partial: Option<Changes>,
    ready: VecDeque<Changes>,
}

impl Watch {
    async fn next(&mut self) -> Result<Changes, StoreError> {
        let (mut failures, mut refusals) = (0_u32, 0);
        loop {
            if let Some(changes) = self.progress.ready.pop_front() {
                return Ok(changes);
            }
            let member = self.subscription.as_ref().map_or(self.store.members.current(), |open| open.member);
            let failure = match self.advance(member).await {
                Ok(()) => {
                    refusals = 0;
                    continue;
                }
                Err(Failure::Final(error)) => return Err(error),
                Err(failure) => failure,
            };
            self.progress.partial = None;
            let is_too_large = matches!(failure, Failure::ReplyTooLarge);
            let had_fragments = std::mem::replace(&mut self.needs_fragments, is_too_large);
            let is_curable = matches!(failure, Failure::TokenExpired) || (is_too_large && !had_fragments);
            if !is_curable {
                let error = self.store.members.leave(member, failure);
                refusals = if matches!(error, StoreError::Rejected(_)) { refusals + 1 } else { 0 };
                if refusals >= self.store.members.len() {
                    return Err(error);
                }
            }
            sleep(BACKOFF.pause(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Takes in one message. A failure leaves no subscription behind.
    async fn advance(&mut self, member: usize) -> Result<(), Failure> {
        let mut subscription = match self.subscription.take() {
            Some(subscription) => subscription,
            None => {
                within(Instant::now() + self.store.members.attempt_timeout(), self.subscribe(member)).await?
            }
        };
        let message = tokio::select! {
            biased;
            message = subscription.stream.message() => message?,
            () = self.store.members.until_left(member) => {
                return Err(Failure::NotReady("other calls to it have failed".into()));
            }
            failure = until_dead(&subscription.connection) => return Err(failure),
        };
        self.absorb(message.ok_or_else(|| Failure::NotReady("it closed the watch".into()))?.0)?;
        self.subscription = Some(subscription);
        Ok(())
    }

    async fn subscribe(&mut self, member: usize) -> Result<Subscription, Failure> {
        let connection = self.store.members.connect(member).await?;
        let cluster = connection.catch_up().await?;
        let replaced = *self.cluster_id.get_or_insert(cluster.cluster_id()) != cluster.cluster_id();
        if replaced || cluster.revision() < self.progress.complete || !self.has_witness(&connection).await? {
            // etcd was restored from a backup, so its history is no longer the one we have followed.
            return Err(Failure::Final(StoreError::Compacted));
        }
        // Some versions lose a delete made at exactly the compaction revision. Starting from a
        // revision that we already have makes that one harmless, and any later one an error.
        let options = WatchOptions::new().with_prefix().with_start_revision(self.progress.complete);
        let options = if self.needs_fragments { options.with_fragment() } else { options };
        let stream = connection.watches().watch(self.store.keyspace.absolute(""), Some(options)).await?;
        Ok(Subscription { member, connection, stream })
    }

    async fn has_witness(&self, connection: &Connection) -> Result<bool, Failure> {
        let Some(witness) = &self.progress.witness else { return Ok(true) };
        let options = GetOptions::new().with_revision(self.progress.complete).with_serializable();
        let found = connection.kv().get(self.store.keyspace.absolute(&witness.key), Some(options)).await?;
        Ok(self.store.keyspace.entries(found.0).first() == Some(witness))
    }

    fn absorb(&mut self, message: PbWatchResponse) -> Result<(), Failure> {
        if message.compact_revision != 0 {
            return Err(Failure::Final(StoreError::Compacted));
        }
        if message.canceled {
            return Err(Failure::of_cancelled_watch(&message.cancel_reason));
        }
        for event in message.events {
            let is_delete = event.r#type == EventType::Delete as i32;
            let pair = event.kv.ok_or_else(Failure::malformed_reply)?;
            if let Some(entry) = self.store.keyspace.entry(pair) {
                let revision = entry.modified;
                let change = if is_delete { Change::Delete { key: entry.key } } else { Change::Put(entry) };
                self.progress.add(revision, change);
            }
        }
        // Only a fragment can end in the middle of a revision.
        if !message.fragment {
            self.progress.finish_revision();
        }
        Ok(())
    }
}

impl Progress {
    fn add(&mut self, revision: Revision, change: Change) {
        if self.partial.as_ref().is_some_and(|partial| partial.revision != revision) {
            self.finish_revision();
        }
        if revision > self.complete {
            self.partial.get_or_insert(Changes { revision, changes: Vec::new() }).changes.push(change);
        }
    }

    fn finish_revision(&mut self) {
        if let Some(changes) = self.partial.take() {
            self.complete = changes.revision;
            let telling = changes.changes.iter().find_map(|change| match change {
                Change::Put(entry) => Some(entry).filter(|entry| !entry.value.is_empty()),
                Change::Delete { .. } => None,
            });
            let is_unchanged =
                |witness: &Entry| changes.changes.iter().all(|change| change.key() != witness.key);
            self.witness = telling.cloned().or_else(|| self.witness.take().filter(is_unchanged));
            self.ready.push_back(changes);
        }
    }
}

async fn until_dead(connection: &Connection) -> Failure {
    loop {
        sleep(SILENCE).await;
        match within(Instant::now() + PROBE_TIMEOUT, connection.check_alive()).await {
            // A refusal is an answer too, and a running watch needs no token.
            Ok(()) | Err(Failure::TokenExpired | Failure::Final(_)) => {}
            Err(failure) => return failure,
        }
    }
}
