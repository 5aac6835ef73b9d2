//! Sends concurrent transactions to the store together, which costs about the same as sending one.

mod pace;
mod queue;

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use self::pace::StepPace;
pub use self::queue::Lane;
use self::queue::{Answer, Queue, Queued, ROOM, size};
use crate::metrics::Metrics;
use crate::store::{MAX_TXN_OPS, Store, StoreError, Txn, Write};
use crate::{HEAD, Pulse};

pub(crate) fn fits(txn: &Txn) -> bool {
    txn.guards.len().max(txn.writes.len()) <= MAX_TXN_OPS && size(txn) <= ROOM
}

/// The queue needs no bound of its own: each caller has one transaction in it at a time.
pub(crate) struct Batcher {
    sender: mpsc::UnboundedSender<(Lane, Queued)>,
    /// Beats while it is idle, and whenever a commit returns.
    pub pulse: Pulse,
}

impl Batcher {
    pub fn new(store: Arc<dyn Store>, metrics: Metrics) -> (Self, impl Future<Output = ()>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let pulse = Pulse::default();
        (Self { sender, pulse: pulse.clone() }, run(store, metrics, pulse, receiver))
    }

    /// For a transaction that [`fits`].
    pub async fn commit(&self, lane: Lane, txn: Txn) -> Answer {
        let (reply, answer) = oneshot::channel();
        // If the task has ended, the dropped sender says so below.
        let _ = self.sender.send((lane, Queued { txn, reply }));
        answer.await.unwrap_or_else(|_| Err(StoreError::Unavailable("this conductor is stopping".into())))
    }
}

async fn run(
    store: Arc<dyn Store>,
    metrics: Metrics,
    pulse: Pulse,
    mut receiver: mpsc::UnboundedReceiver<(Lane, Queued)>,
) {
    let (mut queue, mut pace) = (Queue::default(), StepPace::default());
    loop {
        let resting = pace.rests_until();
        if queue.waiting(Lane::Requests) + queue.waiting(Lane::Takeovers) == 0
            && let Some(until) = if queue.is_empty() { Some(Instant::now() + Pulse::PERIOD) } else { resting }
        {
            match timeout_at(until, receiver.recv()).await {
                Ok(Some(first)) => queue.push(first),
                Ok(None) => return,
                Err(_) => pulse.beat(),
            }
        }
        std::iter::from_fn(|| receiver.try_recv().ok()).for_each(|next| queue.push(next));
        let (steps, takeovers) = (pace.allowance(), queue.waiting(Lane::Takeovers));
        let mut batches = vec![queue.take_batch(steps)];
        while let Some(batch) = batches.pop().filter(|batch| !batch.is_empty()) {
            let (mut txns, replies): (Vec<_>, Vec<_>) = batch.into_iter().map(|q| (q.txn, q.reply)).unzip();
            txns.push(Txn { guards: Vec::new(), writes: vec![Write::put(HEAD, Bytes::new())] });
            let began = Instant::now();
            let outcome = store.commit(&txns).await;
            metrics.batch_seconds.observe(began.elapsed().as_secs_f64());
            if steps > 0 && outcome.is_ok() {
                pace.rest_after(began.elapsed(), queue.waiting(Lane::Steps), takeovers);
            }
            pulse.beat();
            match outcome {
                Ok(outcome) => {
                    let applied = txns.iter().zip(&outcome.applied).filter(|(_, applied)| **applied);
                    queue.refuse_overtaken(applied.map(|(txn, _)| txn), outcome.revision);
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
