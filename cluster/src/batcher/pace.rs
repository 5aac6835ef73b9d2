//! Has steps give way to requests and to takeovers.
//!
//! Steps are the one load that can wait. Left alone, thousands of them keep the store, and any cores that it shares, so
//! busy that each request queues behind them.

use std::time::Duration;

use tokio::time::Instant;

/// How much longer than the quickest a batch may take, before the store counts as busy.
const SLACK: Duration = Duration::from_millis(3);
/// Steps that are left over rest for so many times the excess.
const REST_FACTOR: u32 = 4;
/// A request may have to wait for a batch of steps, and for those of other conductors.
const LEAST_STEPS_IN_BATCH: usize = 16;
const REST_FOR_TAKEOVER: Duration = Duration::from_millis(3);
/// So that steps are slowed, and never stopped.
const LONGEST_REST: Duration = Duration::from_millis(250);

pub(super) struct StepPace {
    rests_until: Instant,
    /// It creeps upwards, in case the store has become slower for good.
    quickest: Duration,
}

impl Default for StepPace {
    fn default() -> Self {
        Self { rests_until: Instant::now(), quickest: Duration::MAX }
    }
}

impl StepPace {
    /// `None` if steps may be sent now.
    pub fn rests_until(&self) -> Option<Instant> {
        Some(self.rests_until).filter(|until| *until > Instant::now())
    }

    /// How many may go into a batch now. Where the round trip is long, more steps add little to it.
    pub fn allowance(&self) -> usize {
        let for_distance = usize::try_from(self.quickest.as_millis()).unwrap_or(usize::MAX);
        if self.rests_until().is_some() {
            0
        } else {
            LEAST_STEPS_IN_BATCH.max(for_distance.saturating_mul(2))
        }
    }

    /// For a batch that steps could be part of. It has left `steps_waiting` behind.
    pub fn rest_after(&mut self, took: Duration, steps_waiting: usize, takeovers_waiting: usize) {
        self.quickest = took.min(self.quickest.saturating_add(self.quickest / 100));
        let for_store = if steps_waiting > 0 {
            took.saturating_sub(self.quickest + SLACK) * REST_FACTOR
        } else {
            Duration::ZERO
        };
        let for_takeovers = REST_FOR_TAKEOVER * takeovers_waiting as u32;
        self.rests_until = Instant::now() + for_store.max(for_takeovers).min(LONGEST_REST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn steps_rest_only_for_a_store_that_has_slowed_down_or_for_takeovers() {
        let (mut pace, millis) = (StepPace::default(), Duration::from_millis);
        let mut rest = |took, steps, takeovers| {
            pace.rest_after(millis(took), steps, takeovers);
            pace.rests_until().map_or(0, |until| (until - Instant::now()).as_millis())
        };
        assert_eq!(rest(50, 1000, 0), 0, "a distant store is not a busy one");
        assert_eq!(rest(90, 0, 0), 0, "a few steps are no load");
        assert!((100..200).contains(&rest(90, 1000, 0)));
        assert_eq!([rest(5000, 1000, 0), rest(50, 1000, 1000)], [250; 2]);
        assert_eq!((0..100).map(|_| rest(90, 1000, 0)).last(), Some(0), "it is slower for good");
        assert!(pace.allowance() >= crate::store::MAX_BATCH_TXNS);
    }
}
