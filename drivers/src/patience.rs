//! Paces the tries at something, and says when to give up.

use std::time::Duration;

use tokio::time::{Instant, sleep};

pub struct Patience {
    since: Instant,
    limit: Duration,
    pause: Duration,
    longest_pause: Duration,
    last_try_begun: bool,
}

impl Patience {
    /// For a peer that fails, and should not be pressed.
    pub fn for_retries(since: Instant, limit: Duration) -> Self {
        let (pause, longest_pause) = (Duration::from_millis(200), Duration::from_secs(5));
        Self { since, limit, pause, longest_pause, last_try_begun: limit.is_zero() }
    }

    /// For a machine that is on its way to a state.
    pub fn for_polls(since: Instant, limit: Duration) -> Self {
        let (pause, longest_pause) = (Duration::from_millis(20), Duration::from_secs(1));
        Self { since, limit, pause, longest_pause, last_try_begun: false }
    }

    /// Waits until the next try is due, or returns false if there is none.
    ///
    /// One try always begins after the limit is seen to have passed. This process may have been
    /// paused, and what it saw before the pause is no evidence against the peer.
    pub async fn try_again(&mut self) -> bool {
        if self.last_try_begun {
            return false;
        }
        let left = self.limit.saturating_sub(self.since.elapsed());
        if left.is_zero() {
            self.last_try_begun = true;
        } else {
            sleep(self.pause.min(left)).await;
            self.pause = (self.pause * 3 / 2).min(self.longest_pause);
        }
        true
    }
}
