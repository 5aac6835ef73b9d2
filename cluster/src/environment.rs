//! The wall clock and randomness. They are handed in, so that one seed gives one history.

use std::time::Duration;

use ironlease_types::{Backoff, Id, Timestamp};
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::Instant;

/// The wall clock and the randomness. Deadlines never depend on the wall clock: they use tokio's, which is monotonic and can be paused.
pub struct Environment {
    clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    random: Mutex<StdRng>,
}

impl Environment {
    pub fn system() -> Self {
        Self { clock: Box::new(Timestamp::now), random: Mutex::new(StdRng::from_rng(&mut rand::rng())) }
    }

    /// Its wall clock shows the start of 2030 at `origin`, and follows tokio's clock from there.
    pub fn seeded(seed: u64, origin: Instant) -> Self {
        const START: Timestamp = Timestamp::constant(1_893_456_000, 0);
        let clock = move || START.checked_add(origin.elapsed()).unwrap_or(Timestamp::MAX);
        Self { clock: Box::new(clock), random: Mutex::new(StdRng::seed_from_u64(seed)) }
    }

    /// The same, with a wall clock that is as many seconds ahead as `secs` says at the time.
    pub fn with_clock_error(self, secs: impl Fn() -> i64 + Send + Sync + 'static) -> Self {
        let Self { clock, random } = self;
        let wrong = move || {
            let now = clock();
            Timestamp::new(now.as_second().saturating_add(secs()), now.subsec_nanosecond()).unwrap_or(now)
        };
        Self { clock: Box::new(wrong), random }
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub fn new_id<T>(&self) -> Id<T> {
        Id::random(&mut *self.random.lock())
    }

    pub fn random(&self) -> StdRng {
        StdRng::from_rng(&mut *self.random.lock())
    }

    /// A random pause that doubles with each failure, from `first` up to `longest`.
    pub fn back_off(&self, failures: u32, first: Duration, longest: Duration) -> Duration {
        Backoff::new(first, longest).jittered(failures, &mut *self.random.lock())
    }
}
