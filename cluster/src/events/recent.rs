//! The tail of the log, which every follower shares.

use std::collections::VecDeque;
use std::sync::Arc;

use ironlease_model::Logged;

use super::{Place, place};
use crate::store::{Entry, Revision};

const LEAST_BYTES: usize = 1 << 20;
/// A larger fleet makes more events, and a follower that falls off the tail has to scan the store.
const BYTES_PER_NODE: usize = 128;

/// Every event after revision `floor`, in order.
pub(crate) struct Recent {
    pub(super) floor: Revision,
    events: VecDeque<(Place, Arc<Logged>)>,
    bytes: usize,
}

impl Recent {
    pub fn after(floor: Revision) -> Self {
        Self { floor, events: VecDeque::new(), bytes: 0 }
    }

    /// `None` for an entry that is no event.
    pub fn read(entry: &Entry) -> Option<(Place, Arc<Logged>)> {
        Some((place(entry)?, Arc::new(Logged::read(&entry.value)?)))
    }

    /// Takes one revision's events.
    pub fn append(&mut self, mut events: Vec<(Place, Arc<Logged>)>, nodes: usize) {
        events.sort_by_key(|(place, _)| *place);
        self.bytes += events.iter().map(|(_, logged)| logged.json.len()).sum::<usize>();
        self.events.extend(events);
        while self.bytes > LEAST_BYTES.max(nodes * BYTES_PER_NODE) {
            let Some(((revision, _), logged)) = self.events.pop_front() else { break };
            self.floor = revision;
            self.bytes -= logged.json.len();
        }
    }

    pub(super) fn following(&self, seen: Place) -> impl ExactSizeIterator<Item = &(Place, Arc<Logged>)> {
        self.events.range(self.events.partition_point(|(place, _)| *place <= seen)..)
    }
}
