//! The read barrier: after it, the replica holds every write that was acknowledged before it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use ironlease_model::{Fleet, Key, Kind, Member, Record};
use tokio::sync::{mpsc, oneshot};

use crate::store::{Revision, Select, Snapshot, Store, StoreError, Values};
use crate::{Cluster, Error, HEAD, Pulse};

/// How long a read waits for the store and the replica. It outlasts an etcd election.
const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

type Reply = oneshot::Sender<Result<Arc<Snapshot>, StoreError>>;

pub(crate) struct Barrier {
    sender: mpsc::UnboundedSender<Reply>,
    /// Beats whenever a read returns.
    pub pulse: Pulse,
}

impl Barrier {
    pub fn new(store: Arc<dyn Store>) -> (Self, impl Future<Output = ()>) {
        let (sender, mut receiver) = mpsc::unbounded_channel::<Reply>();
        let pulse = Pulse::default();
        let barrier = Self { sender, pulse: pulse.clone() };
        let checking = async move {
            // The end of a lease deletes keys without moving the head, so the members are read too.
            let selections = [Select::Key(HEAD.into()), Select::Prefix(Kind::Member.prefix())];
            let mut waiting = Vec::new();
            // Readers share a check, but only one that begins after they arrived.
            while receiver.recv_many(&mut waiting, usize::MAX).await > 0 {
                let seen = store.read(&selections, Values::Omit).await.map(Arc::new);
                pulse.beat();
                waiting.drain(..).for_each(|reply| _ = reply.send(seen.clone()));
            }
        };
        (barrier, checking)
    }

    async fn check(&self) -> Result<Arc<Snapshot>, StoreError> {
        let (reply, answer) = oneshot::channel();
        let _ = self.sender.send(reply);
        answer.await.unwrap_or_else(|_| Err(StoreError::Unavailable("this conductor is stopping".into())))
    }
}

fn head(seen: &Snapshot) -> Revision {
    seen.entries.first().and_then(|head| head.first()).map_or(0, |head| head.modified)
}

fn has_caught_up(fleet: &Fleet, seen: &Snapshot) -> bool {
    let [_, members] = &seen.entries[..] else { return false };
    let still_stands = |member: &Member| {
        let created = fleet.table().position(member.id()).map_or(0, |(created, _)| created);
        let key = Some(Key::of(member.id()));
        created > seen.revision
            || members.iter().any(|entry| entry.created == created && Key::parse(&entry.key) == key)
    };
    head(seen) <= fleet.revision && fleet.table::<Member>().iter().all(still_stands)
}

impl Cluster {
    /// Boxed, or every caller would have a copy of its code.
    pub fn catch_up(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.await_replica())
    }

    async fn await_replica(&self) -> Result<(), Error> {
        let mut last_error = StoreError::Unavailable("it gave no answer in time".into());
        let caught_up = async {
            let reading = self.0.metrics.read_seconds.start_timer();
            let seen = loop {
                let known = self.0.replica.state.read().past.watermark.as_ref().map_or(0, |mark| mark.head);
                match self.0.barrier.check().await {
                    Ok(seen) if head(&seen) >= known => break seen,
                    // The watch notices it too, and the replica is then listed again.
                    Ok(_) => {
                        last_error = StoreError::Unavailable("it has gone back to an earlier state".into())
                    }
                    Err(error) => last_error = error,
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            };
            reading.observe_duration();
            let _lagging = self.0.metrics.lag_seconds.start_timer();
            last_error = StoreError::Unavailable("this conductor's replica is behind".into());
            self.0.replica.until(|fleet| has_caught_up(fleet, &seen)).await;
        };
        let outcome = tokio::time::timeout(TIMEOUT, caught_up).await;
        outcome.map_err(|_| Error::Store(last_error))
    }

    /// Whether the replica makes progress: it moves, has nothing to catch up with, or cannot be told since the store fails.
    pub(crate) async fn replica_keeps_up(&self) -> bool {
        let before = self.peek(|fleet| fleet.revision);
        let Ok(seen) = self.0.barrier.check().await else { return true };
        let moves = self.0.replica.until(|fleet| fleet.revision != before || has_caught_up(fleet, &seen));
        tokio::time::timeout(TIMEOUT, moves).await.is_ok()
    }

    /// A read that is never older than an acknowledged write, whichever conductor took that write.
    pub async fn read<T>(&self, read: impl FnOnce(&Fleet) -> T) -> Result<T, Error> {
        self.catch_up().await?;
        Ok(self.peek(read))
    }
}
