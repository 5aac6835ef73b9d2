//! A deletion outside the store that keeps failing, and is never given up.

use std::time::Duration;

use ironlease_types::{Evidence, Timestamp, after, is_from_the_future};
use serde::{Deserialize, Serialize};

const RETRY_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trouble {
    pub evidence: Evidence,
    since: Timestamp,
    retry_at: Timestamp,
}

impl Trouble {
    /// The pause grows with the time that it has lasted.
    pub(crate) fn after(earlier: Option<&Self>, evidence: Evidence, now: Timestamp) -> Self {
        let since = earlier.map_or(now, |trouble| trouble.since);
        let pause = (now.duration_since(since).unsigned_abs() / 4).clamp(RETRY_PAUSE, LONGEST_RETRY_PAUSE);
        Self { evidence, since, retry_at: after(now, pause) }
    }

    /// `None` if a clock that was wrong has set it.
    pub(crate) fn next_try(&self, now: Timestamp) -> Option<Timestamp> {
        Some(self.retry_at).filter(|&time| !is_from_the_future(time, after(now, LONGEST_RETRY_PAUSE)))
    }
}
