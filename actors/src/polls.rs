//! Power polls. They take no reservation, so they never make a request wait or fail.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use ironlease_cluster::Session;
use ironlease_drivers::{Bmc, DriverError, Terms};
use ironlease_model::node::{self, POLL_FAILURE_LIMIT};
use ironlease_model::{Fleet, Node, Position, Subject, Tag};
use ironlease_types::Id;
use ironlease_types::hardware::Action;

use crate::metrics::outcome_label;
use crate::worker::Job;

/// When a management network goes dark every poll hangs, and each holds a socket.
pub(crate) const MAX_POLLS_IN_FLIGHT: usize = 1024;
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

/// How many polls in a row have failed, for each node since its record last changed.
#[derive(Default)]
pub(crate) struct PollFailures(RefCell<BTreeMap<Id<Node>, u32>>);

impl PollFailures {
    pub fn forget(&self, id: Id<Node>) {
        self.0.borrow_mut().remove(&id);
    }

    fn add(&self, id: Id<Node>) -> u32 {
        *self.0.borrow_mut().entry(id).and_modify(|count| *count = count.saturating_add(1)).or_insert(1)
    }
}

impl Job {
    pub fn guards_power(&self) -> bool {
        let Subject::Node(id) = self.subject else { return false };
        self.crew.cluster().peek(|fleet| fleet.get(id).is_some_and(|node| node.guards_power(self.now())))
    }

    pub async fn poll(&self) {
        let (Subject::Node(id), crew) = (self.subject, &self.crew) else { return };
        let _slot = crew.poll_slots.acquire().await;
        let stored = crew.cluster().peek(|fleet| fleet.table().stored(id).cloned());
        let Some(stored) = stored.filter(|stored| stored.record.is_polled()) else { return };
        let (settings, read_at) = (&stored.record.settings, stored.modified);
        let bmc = Bmc {
            driver: settings.driver,
            driver_info: settings.driver_info.expose(),
            machine: stored.record.expected_machine(),
        };
        let terms = Terms::one_read(crew.conductor.timeouts.bmc_request);
        let polled = crew.conductor.hardware.perform(&bmc, &Action::ReadPower, &terms).await;
        crew.metrics.polls.with_label_values(&[outcome_label(polled.is_ok())]).inc();
        match polled {
            Ok(seen) => {
                crew.poll_failures.forget(id);
                self.commit_as_owner(|draft| node::record_poll(draft, id, read_at, seen.clone())).await;
            }
            Err(DriverError::Failed(evidence)) if crew.poll_failures.add(id) >= POLL_FAILURE_LIMIT => {
                self.commit_as_owner(|draft| node::record_poll_failure(draft, id, read_at, evidence.clone()))
                    .await;
            }
            Err(error) => tracing::debug!(%error, "a power poll failed"),
        }
    }
}
