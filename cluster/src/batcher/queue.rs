//! The transactions that wait, and which of them go into the next batch.

use std::collections::{BTreeSet, VecDeque};

use tokio::sync::oneshot;

use crate::store::{Guard, MAX_BATCH_BYTES, MAX_BATCH_TXNS, Revision, StoreError, Txn, Write};

/// How many conflicting transactions a batch looks past for ones that fit.
const LOOK_AHEAD: usize = 4 * MAX_BATCH_TXNS;
/// What the store adds to each key: its prefix and its framing.
const KEY_OVERHEAD: usize = 128;
/// A batch's bytes, less those of the head.
pub(super) const ROOM: usize = MAX_BATCH_BYTES - 2 * KEY_OVERHEAD;

/// The queue that a transaction waits in.
/// Thousands of steps can be waiting, and neither a client nor orphaned work should wait behind them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Requests,
    Takeovers,
    Steps,
}

/// How full lanes share a batch.
const TURNS: [Lane; 8] = {
    use Lane::*;
    [Requests, Takeovers, Requests, Takeovers, Requests, Takeovers, Takeovers, Steps]
};

/// The turns with which batches begin, one for each lane. Whatever is first in a batch conflicts with
/// nothing and fits, so no lane starves.
const OPENINGS: [usize; 3] = [0, 1, 7];

/// The revision, or `None` if a guard did not hold.
pub(super) type Answer = Result<Option<Revision>, StoreError>;

pub(super) struct Queued {
    pub txn: Txn,
    pub reply: oneshot::Sender<Answer>,
}

#[derive(Default)]
pub(super) struct Queue {
    lanes: [VecDeque<Queued>; 3],
    turn: usize,
    opening: usize,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.lanes.iter().all(VecDeque::is_empty)
    }

    pub fn push(&mut self, (lane, queued): (Lane, Queued)) {
        self.lanes[lane as usize].push_back(queued);
    }

    pub fn waiting(&self, lane: Lane) -> usize {
        self.lanes[lane as usize].len()
    }

    fn pop(&mut self, takes_steps: bool) -> Option<(Lane, Queued)> {
        (0..TURNS.len()).find_map(|_| {
            let lane = TURNS[self.turn];
            self.turn = (self.turn + 1) % TURNS.len();
            (takes_steps || lane != Lane::Steps)
                .then(|| Some((lane, self.lanes[lane as usize].pop_front()?)))?
        })
    }

    /// In the store a batch's guards all see the state before it, so none of its transactions may write
    /// a key that another guards or writes.
    pub fn take_batch(&mut self, mut steps_left: usize) -> Vec<Queued> {
        let (mut batch, mut deferred, mut room) = (Vec::new(), Vec::new(), ROOM);
        let (mut guarded, mut written) = (BTreeSet::<String>::new(), BTreeSet::<String>::new());
        (self.turn, self.opening) = (OPENINGS[self.opening], (self.opening + 1) % OPENINGS.len());
        while batch.len() < MAX_BATCH_TXNS - 1 && deferred.len() < LOOK_AHEAD {
            let Some((lane, next)) = self.pop(steps_left > 0) else { break };
            let guards = next.txn.guards.iter().map(|guard| guard.key.as_str());
            let writes = next.txn.writes.iter().map(Write::key);
            let conflicts = guards.clone().any(|key| written.contains(key))
                || writes.clone().any(|key| written.contains(key) || guarded.contains(key));
            if next.reply.is_closed() {
                continue;
            } else if conflicts || size(&next.txn) > room {
                deferred.push((lane, next));
            } else {
                room -= size(&next.txn);
                steps_left -= usize::from(lane == Lane::Steps);
                guarded.extend(guards.map(str::to_owned));
                written.extend(writes.map(str::to_owned));
                batch.push(next);
            }
        }
        deferred.into_iter().rev().for_each(|(lane, queued)| self.lanes[lane as usize].push_front(queued));
        batch
    }

    /// Answers at once the waiting transactions that these have made stale. Otherwise a crowd that
    /// wants one key would take one round trip each to hear it.
    pub fn refuse_overtaken<'a>(&mut self, applied: impl Iterator<Item = &'a Txn>, revision: Revision) {
        if self.is_empty() {
            return;
        }
        let puts = applied.flat_map(|txn| &txn.writes).filter(|write| matches!(write, Write::Put { .. }));
        let put: BTreeSet<_> = puts.map(Write::key).collect();
        let is_overtaken = |guard: &Guard| guard.at < revision && put.contains(&*guard.key);
        for lane in &mut self.lanes {
            let front: Vec<_> = lane.drain(..lane.len().min(LOOK_AHEAD)).collect();
            for queued in front.into_iter().rev() {
                if queued.txn.guards.iter().any(is_overtaken) {
                    let _ = queued.reply.send(Ok(None));
                } else {
                    lane.push_front(queued);
                }
            }
        }
    }
}

pub(super) fn size(txn: &Txn) -> usize {
    let guards = txn.guards.iter().map(|guard| guard.key.len());
    guards.chain(txn.writes.iter().map(Write::bytes)).map(|bytes| bytes + KEY_OVERHEAD).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_lane_neither_holds_up_another_nor_is_starved() {
        let (mut queue, mut answers) = (Queue::default(), Vec::new());
        for (lane, count) in [(Lane::Steps, 1000), (Lane::Takeovers, 1000), (Lane::Requests, 5)] {
            for number in 0..count {
                let (reply, answer) = oneshot::channel();
                let writes = vec![Write::Delete { key: format!("{lane:?}/{number}") }];
                queue.push((lane, Queued { txn: Txn { guards: Vec::new(), writes }, reply }));
                answers.push(answer);
            }
        }
        let mut take = |steps_allowed| {
            let batch = queue.take_batch(steps_allowed);
            let count = |lane| batch.iter().filter(|it| it.txn.writes[0].key().starts_with(lane)).count();
            ["Requests", "Takeovers", "Steps"].map(count)
        };
        assert_eq!(take(usize::MAX), [5, 47, 11]);
        assert_eq!([take(3), take(0)], [[0, 60, 3], [0, 63, 0]], "steps keep to their allowance");
    }

    #[test]
    fn a_step_is_sent_though_requests_that_conflict_with_it_keep_coming() {
        let (mut queue, mut answers) = (Queue::default(), Vec::new());
        let mut push = |queue: &mut Queue, lane, guards, key: &str| {
            let (reply, answer) = oneshot::channel();
            queue.push((
                lane,
                Queued { txn: Txn { guards, writes: vec![Write::Delete { key: key.into() }] }, reply },
            ));
            answers.push(answer);
        };
        push(&mut queue, Lane::Steps, Vec::new(), "shared");
        let is_sent = (0..OPENINGS.len()).any(|_| {
            push(&mut queue, Lane::Requests, vec![Guard { key: "shared".into(), at: 1 }], "other");
            queue.take_batch(usize::MAX).iter().any(|queued| queued.txn.writes[0].key() == "shared")
        });
        assert!(is_sent);
    }
}
