//! The recent revisions, which every watch reads at its own pace.

use std::collections::VecDeque;

use crate::store::{Change, Changes, Revision, StoreError};

/// Room for two of the largest batches. The newest revision is kept even if it is larger than this.
const MAX_HISTORY_BYTES: usize = 3 << 20;

pub(super) struct History {
    /// `revisions` holds every revision after this one, without a gap.
    floor: Revision,
    revisions: VecDeque<Changes>,
    bytes: usize,
}

impl History {
    pub fn starting_after(floor: Revision) -> Self {
        Self { floor, revisions: VecDeque::new(), bytes: 0 }
    }

    pub fn newest(&self) -> Revision {
        self.revisions.back().map_or(self.floor, |changes| changes.revision)
    }

    pub fn push(&mut self, changes: Changes) {
        self.bytes += footprint(&changes);
        self.revisions.push_back(changes);
        while self.bytes > MAX_HISTORY_BYTES && self.revisions.len() > 1 {
            self.drop_oldest();
        }
    }

    pub fn next_after(&self, after: Revision) -> Result<Option<Changes>, StoreError> {
        // Revision 1 is the empty store, so nothing lies between it and 0.
        let after = after.max(1);
        if !(self.floor..=self.newest()).contains(&after) {
            return Err(StoreError::Compacted);
        }
        Ok(self.revisions.get((after - self.floor) as usize).cloned())
    }

    pub fn compact(&mut self, revision: Revision) -> Result<(), StoreError> {
        if revision > self.newest() {
            return Err(StoreError::Rejected(format!(
                "the store has not reached revision {revision}: compact to one that it has reported"
            )));
        }
        while self.floor < revision {
            self.drop_oldest();
        }
        Ok(())
    }

    fn drop_oldest(&mut self) {
        if let Some(oldest) = self.revisions.pop_front() {
            self.bytes -= footprint(&oldest);
            self.floor = oldest.revision;
        }
    }
}

fn footprint(changes: &Changes) -> usize {
    let contents = changes.changes.iter().map(|change| match change {
        Change::Put(entry) => entry.key.len() + entry.value.len(),
        Change::Delete { key } => key.len(),
    });
    size_of::<Changes>() + changes.changes.capacity() * size_of::<Change>() + contents.sum::<usize>()
}
