//! Paces the tries at something, and says when to give up.

use std::time::Duration;

use ironlease_types::Backoff;
use tokio::time::{Instant, sleep};

use crate::throttle::Throttle;

/// However long a wait has lasted, its end is noticed within this.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// The timer of a loop of retries or polls.
pub struct Pacer {
    since: Instant,
    limit: Duration,
    backoff: Backoff,
    pauses: u32,
    last_try_begun: bool,
}

impl Pacer {
    /// For a peer that fails, and should not be pressed.
    pub fn for_retries(since: Instant, limit: Duration) -> Self {
        let backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5)).growing_by(1.5);
        Self { since, limit, backoff, pauses: 0, last_try_begun: limit.is_zero() }
    }

    /// For a machine that is on its way to a state.
    pub fn for_polls(since: Instant, limit: Duration) -> Self {
        let backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1)).growing_by(1.5);
        Self { since, limit, backoff, pauses: 0, last_try_begun: false }
    }

    /// Waits until the next try is due, or returns false if there is none.
    ///
    /// One try always begins after the limit is seen to have passed. This process may have been
    /// paused, and what it saw before the pause is no evidence against the peer.
    pub async fn try_again(&mut self) -> bool {
        self.try_again_throttled(None).await
    }

    /// The same, but later when many wait: looking at them all would leave no time for other work.
    pub async fn try_again_throttled(&mut self, throttle: Option<&Throttle>) -> bool {
        let (least_pause, _counted) = throttle.map(Throttle::join_waiters).unzip();
        if self.last_try_begun {
            return false;
        }
        let waited = self.since.elapsed();
        let left = self.limit.saturating_sub(waited);
        if left.is_zero() {
            self.last_try_begun = true;
        } else {
            // A server's self-test takes minutes, and a look every second would gain little.
            let pause = self.backoff.pause(self.pauses).max(waited / 8).max(least_pause.unwrap_or_default());
            sleep(pause.min(LONGEST_PAUSE).min(left)).await;
            self.pauses += 1;
        }
        true
    }
}
