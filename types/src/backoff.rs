//! Pauses that grow with each failure.

use std::time::Duration;

use rand::{Rng, RngExt};

/// Exponential back-off. It has no state, no clock and no randomness of its own.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    factor: f64,
}

impl Backoff {
    /// The pause doubles from `first` up to `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, factor: 2.0 }
    }

    pub const fn growing_by(self, factor: f64) -> Self {
        Self { factor, ..self }
    }

    /// The pause that follows this many earlier ones.
    pub fn pause(self, earlier: u32) -> Duration {
        let secs = self.first.as_secs_f64() * self.factor.powi(earlier.try_into().unwrap_or(i32::MAX));
        Duration::try_from_secs_f64(secs).map_or(self.longest, |pause| pause.min(self.longest))
    }

    /// Between half of that pause and all of it, so that those who failed together do not return together.
    pub fn jittered(self, earlier: u32, random: &mut impl Rng) -> Duration {
        self.pause(earlier).mul_f64(random.random_range(0.5..=1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_grows_to_its_limit_and_stays_there() {
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let millis =
            |backoff: Backoff| [0, 1, 2, 4, u32::MAX].map(|earlier| backoff.pause(earlier).as_millis());
        assert_eq!(millis(backoff), [100, 200, 400, 1000, 1000]);
        assert_eq!(millis(backoff.growing_by(1.5)), [100, 150, 225, 506, 1000]);
    }
}
