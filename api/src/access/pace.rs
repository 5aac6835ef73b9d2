//! Whether a connection is waiting for its client, and since when. The server closes slow ones by it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::shares::Permit;

/// Fewer bytes than this are no progress, so that a trickle counts as a stall.
const PROGRESS_BYTES: usize = 64 << 10;

/// A connection's progress with its client. The server puts it among each request's extensions.
pub struct Pace(Mutex<State>);

struct State {
    is_serving: bool,
    is_receiving: bool,
    is_blocked: bool,
    since: Instant,
    moved_bytes: usize,
    buffer: Weak<Buffer>,
}

/// The room for one large body or answer. An answer that cannot be made again may have found none.
pub(super) struct Buffer(pub Option<Permit>);

/// A wait for the client without progress.
pub struct Stall {
    pub time: Duration,
    /// It does not read what it is sent.
    pub is_blocked: bool,
    /// It holds memory that other requests wait for.
    pub is_in_the_way: bool,
}

impl State {
    fn waits(&self) -> bool {
        !self.is_serving || self.is_receiving || self.is_blocked
    }
}

impl Default for Pace {
    fn default() -> Self {
        Self(Mutex::new(State {
            is_serving: false,
            is_receiving: false,
            is_blocked: false,
            since: Instant::now(),
            moved_bytes: 0,
            buffer: Weak::new(),
        }))
    }
}

impl Pace {
    /// From a request's head to the end of its answer.
    pub fn set_serving(&self, is_serving: bool) {
        self.change(|state| state.is_serving = is_serving);
    }

    /// From a write that must wait until all has been written.
    pub fn set_blocked(&self, is_blocked: bool) {
        self.change(|state| state.is_blocked = is_blocked);
    }

    pub(super) fn set_receiving(&self, is_receiving: bool) {
        self.change(|state| state.is_receiving = is_receiving);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock();
        let waited = state.waits();
        change(&mut state);
        if state.waits() && !waited {
            (state.since, state.moved_bytes) = (Instant::now(), 0);
        }
    }

    pub fn count_moved(&self, bytes: usize) {
        let mut state = self.0.lock();
        state.moved_bytes += bytes;
        if state.moved_bytes >= PROGRESS_BYTES {
            (state.since, state.moved_bytes) = (Instant::now(), 0);
        }
    }

    pub(super) fn hold(&self, room: Option<Permit>) -> Arc<Buffer> {
        let buffer = Arc::new(Buffer(room));
        self.0.lock().buffer = Arc::downgrade(&buffer);
        buffer
    }

    pub fn stall(&self, now: Instant) -> Option<Stall> {
        let state = self.0.lock();
        state.waits().then(|| Stall {
            time: now.saturating_duration_since(state.since),
            is_blocked: state.is_blocked,
            is_in_the_way: state
                .buffer
                .upgrade()
                .is_some_and(|buffer| buffer.0.as_ref().is_none_or(Permit::is_wanted)),
        })
    }
}
