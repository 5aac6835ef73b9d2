//! How long a BMC is watched for a sign of a job.

use std::time::Duration;

use tokio::time::Instant;

use crate::Terms;

/// However briefly a failing BMC is tried, a job may take this long to show.
pub const SHORTEST_WATCH: Duration = Duration::from_secs(15);

/// The time for which no sign of a job has been seen.
/// It runs from the first look that shows nothing. Replace it whenever the BMC cannot be looked at.
#[derive(Default)]
pub struct Watch {
    since: Option<Instant>,
    is_last_look: bool,
}

impl Watch {
    /// Asked after each look in vain. The last look begins after the time is up, in case this process was paused.
    pub fn is_over(&mut self, terms: &Terms) -> bool {
        let watched = self.since.get_or_insert_with(Instant::now).elapsed();
        std::mem::replace(&mut self.is_last_look, watched >= terms.retry_for.max(SHORTEST_WATCH))
    }
}
