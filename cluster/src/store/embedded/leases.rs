//! Lease deadlines. They live only in memory, because every lease ends with the process.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::store::LeaseId;

/// An id is the number of times the file was opened, followed by this many bits of a counter.
const COUNTER_BITS: u32 = 36;
/// Keeps deadlines within what an `Instant` can hold.
const LONGEST_WAIT: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
/// The pause after a lapsed lease's keys could not be deleted.
const SWEEP_RETRY: Duration = Duration::from_secs(1);

struct Lease {
    ttl: Duration,
    deadline: Instant,
}

/// A lapsed lease cannot be renewed or used, but stays listed until its keys are gone.
pub struct Leases {
    listed: BTreeMap<LeaseId, Lease>,
    last_id: i64,
    no_sweep_before: Option<Instant>,
}

impl Leases {
    pub fn new(times_opened: i64) -> Self {
        Self { listed: BTreeMap::new(), last_id: times_opened << COUNTER_BITS, no_sweep_before: None }
    }

    pub fn grant(&mut self, ttl: Duration) -> LeaseId {
        self.last_id += 1;
        let id = LeaseId(self.last_id);
        self.listed.insert(id, Lease { ttl, deadline: Instant::now() + ttl.min(LONGEST_WAIT) });
        id
    }

    pub fn renew(&mut self, id: LeaseId) -> Option<Duration> {
        let now = Instant::now();
        let lease = self.listed.get_mut(&id).filter(|lease| lease.deadline > now)?;
        lease.deadline = now + lease.ttl.min(LONGEST_WAIT);
        Some(lease.ttl)
    }

    pub fn remaining(&self, id: LeaseId) -> Option<Duration> {
        let left = self.listed.get(&id)?.deadline.saturating_duration_since(Instant::now());
        (!left.is_zero()).then_some(left)
    }

    pub fn end_now(&mut self, id: LeaseId) {
        if let Some(lease) = self.listed.get_mut(&id) {
            lease.deadline = lease.deadline.min(Instant::now());
        }
    }

    pub fn first_lapsed(&self) -> Option<LeaseId> {
        let (deadline, id) = self.listed.iter().map(|(id, lease)| (lease.deadline, *id)).min()?;
        (deadline <= Instant::now()).then_some(id)
    }

    pub fn forget(&mut self, id: LeaseId) {
        self.listed.remove(&id);
        self.no_sweep_before = None;
    }

    pub fn postpone_sweep(&mut self) {
        self.no_sweep_before = Some(Instant::now() + SWEEP_RETRY);
    }

    pub fn next_sweep(&self) -> Option<Instant> {
        let earliest = self.listed.values().map(|lease| lease.deadline).min()?;
        Some(self.no_sweep_before.map_or(earliest, |pause| pause.max(earliest)))
    }
}
