//! Which nodes are due for a power poll.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use ironlease_cluster::Session;
use ironlease_model::{Fleet, Node, Position, Subject, Tag};
use ironlease_types::Id;

const LONGEST_TICK: Duration = Duration::from_millis(250);

/// Walks the polled nodes once in each interval, a few at each tick.
pub(crate) struct PollSchedule {
    ticks_per_interval: usize,
    tick: Duration,
    last: Option<Position<Node>>,
    /// Nodes that are due, times `ticks_per_interval`.
    owed: usize,
}

impl PollSchedule {
    pub fn new(interval: Duration) -> Option<Self> {
        let ticks = u32::try_from(interval.as_millis().div_ceil(LONGEST_TICK.as_millis())).ok()?;
        Some(Self {
            ticks_per_interval: ticks as usize,
            tick: interval.checked_div(ticks)?,
            last: None,
            owed: 0,
        })
    }

    pub fn tick(&self) -> Duration {
        self.tick
    }

    pub fn due(&mut self, fleet: &Fleet, session: &Session) -> Vec<Id<Node>> {
        self.owed += fleet.count(&Tag::Polled);
        let count = self.owed / self.ticks_per_interval;
        self.owed %= self.ticks_per_interval;
        let from = |start| fleet.tagged_between(&Tag::Polled, start, Unbounded);
        let due = from(self.last.map_or(Unbounded, Excluded)).chain(from(Unbounded)).take(count);
        let due = due.inspect(|&position| self.last = Some(position)).map(|(_, id)| id);
        due.filter(|&id| session.owns(fleet, Subject::Node(id))).collect()
    }
}
