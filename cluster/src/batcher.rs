//! Sends concurrent transactions to the store together, which costs about the same as sending one.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::HEAD;
use crate::metrics::Metrics;
use crate::store::{
    Guard, MAX_BATCH_BYTES, MAX_BATCH_TXNS, MAX_TXN_OPS, Revision, Store, StoreError, Txn, Write,
};

/// How many conflicting transactions a batch looks past for ones that fit.
const LOOK_AHEAD: usize = 4 * MAX_BATCH_TXNS;
/// What the store adds to each key: its prefix and its framing.
const KEY_OVERHEAD: usize = 128;

/// The revision, or `None` if a guard did not hold.
type Answer = Result<Option<Revision>, StoreError>;

struct Queued {
    txn: Txn,
    reply: oneshot::Sender<Answer>,
}

/// The queue needs no bound of its own: each caller has one transaction in it at a time.
pub(crate) struct Batcher(mpsc::UnboundedSender<Queued>);

impl Batcher {
    pub fn new(store: Arc<dyn Store>, metrics: Metrics) -> (Self, impl Future<Output = ()>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), run(store, metrics, receiver))
    }

    pub async fn commit(&self, txn: Txn) -> Answer {
        if txn.guards.len().max(txn.writes.len()) > MAX_TXN_OPS
            || size(&txn) > MAX_BATCH_BYTES - 2 * KEY_OVERHEAD
        {
            return Err(StoreError::Rejected("the change is too large for one transaction".into()));
        }
        let (reply, answer) = oneshot::channel();
        // If the task has ended, the dropped sender says so below.
        let _ = self.0.send(Queued { txn, reply });
        answer.await.unwrap_or_else(|_| Err(StoreError::Unavailable("this conductor is stopping".into())))
    }
}

async fn run(store: Arc<dyn Store>, metrics: Metrics, mut receiver: mpsc::UnboundedReceiver<Queued>) {
    let mut queue = VecDeque::new();
    loop {
        if queue.is_empty() {
            let Some(first) = receiver.recv().await else { return };
            queue.push_back(first);
        }
        queue.extend(std::iter::from_fn(|| receiver.try_recv().ok()));
        let mut batches = vec![take_batch(&mut queue)];
        while let Some(batch) = batches.pop().filter(|batch| !batch.is_empty()) {
            let (mut txns, replies): (Vec<_>, Vec<_>) = batch.into_iter().map(|q| (q.txn, q.reply)).unzip();
            let put_head = Write::Put { key: HEAD.into(), value: Bytes::new(), lease: None };
            txns.push(Txn { guards: Vec::new(), writes: vec![put_head] });
            let began = Instant::now();
            let outcome = store.commit(&txns).await;
            metrics.batch_seconds.observe(began.elapsed().as_secs_f64());
            match outcome {
                Ok(outcome) => {
                    let applied = txns.iter().zip(&outcome.applied).filter(|(_, applied)| **applied);
                    refuse_overtaken(&mut queue, applied.map(|(txn, _)| txn), outcome.revision);
                    for (reply, applied) in replies.into_iter().zip(outcome.applied) {
                        let _ = reply.send(Ok(applied.then_some(outcome.revision)));
                    }
                }
                // One transaction spoilt the batch. Sending each alone finds out which.
                Err(StoreError::LeaseGone | StoreError::Rejected(_)) if replies.len() > 1 => {
                    batches.extend(
                        txns.into_iter().zip(replies).map(|(txn, reply)| vec![Queued { txn, reply }]).rev(),
                    );
                }
                Err(error) => replies.into_iter().for_each(|reply| _ = reply.send(Err(error.clone()))),
            }
        }
    }
}

/// In the store a batch's guards all see the state before it, so none of its transactions may write
/// a key that another guards or writes.
fn take_batch(queue: &mut VecDeque<Queued>) -> Vec<Queued> {
    let (mut batch, mut deferred) = (Vec::new(), Vec::new());
    let (mut guarded, mut written) = (BTreeSet::<String>::new(), BTreeSet::<String>::new());
    let mut room = MAX_BATCH_BYTES - 2 * KEY_OVERHEAD;
    while batch.len() < MAX_BATCH_TXNS - 1 && deferred.len() < LOOK_AHEAD {
        let Some(next) = queue.pop_front() else { break };
        let (guards, writes) =
            (next.txn.guards.iter().map(Guard::key), next.txn.writes.iter().map(Write::key));
        let conflicts = guards.clone().any(|key| written.contains(key))
            || writes.clone().any(|key| written.contains(key) || guarded.contains(key));
        if next.reply.is_closed() {
            continue;
        } else if conflicts || size(&next.txn) > room {
            deferred.push(next);
        } else {
            room -= size(&next.txn);
            guarded.extend(guards.map(str::to_owned));
            written.extend(writes.map(str::to_owned));
            batch.push(next);
        }
    }
    deferred.into_iter().rev().for_each(|queued| queue.push_front(queued));
    batch
}

/// Answers at once the waiting transactions that these have made stale. Otherwise a crowd that
/// wants one key would take one round trip each to hear it.
fn refuse_overtaken<'a>(
    queue: &mut VecDeque<Queued>,
    applied: impl Iterator<Item = &'a Txn>,
    revision: Revision,
) {
    let puts = applied.flat_map(|txn| &txn.writes).filter(|write| matches!(write, Write::Put { .. }));
    let put: BTreeSet<_> = puts.map(Write::key).collect();
    let is_overtaken = |guard: &Guard| matches!(guard, Guard::Modified { key, at } if *at < revision && put.contains(&**key));
    let front: Vec<_> = queue.drain(..queue.len().min(LOOK_AHEAD)).collect();
    for queued in front.into_iter().rev() {
        if queued.txn.guards.iter().any(is_overtaken) {
            let _ = queued.reply.send(Ok(None));
        } else {
            queue.push_front(queued);
        }
    }
}

fn size(txn: &Txn) -> usize {
    let keys = txn.guards.iter().map(Guard::key).chain(txn.writes.iter().map(Write::key));
    let values =
        txn.writes.iter().map(|write| if let Write::Put { value, .. } = write { value.len() } else { 0 });
    keys.map(|key| key.len() + KEY_OVERHEAD).chain(values).sum()
}
