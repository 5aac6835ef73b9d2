//! The tasks without which a conductor must not keep its lease.
//!
//! Each shows its progress with a [`Pulse`], which the lease's renewals check. Silence is counted in renewals that
//! the store has answered, so neither a pause of this process nor an outage of the store passes for a stall.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

/// A task that shows no progress for this long has stalled.
const STALL: Duration = Duration::from_secs(30);

/// A vital task's sign of life. To drop it is to end.
#[derive(Clone, Default)]
pub struct Pulse {
    silent_millis: Arc<AtomicU64>,
}

impl Pulse {
    /// How often a task that has nothing to do beats.
    pub const PERIOD: Duration = Duration::from_secs(5);

    pub fn beat(&self) {
        self.silent_millis.store(0, Ordering::Relaxed);
    }
}

/// The pulses of one session's vital tasks, by their names.
#[derive(Default)]
pub(crate) struct Vitals(Mutex<Vec<(&'static str, Weak<AtomicU64>)>>);

impl Vitals {
    pub fn add(&self, name: &'static str, pulse: &Pulse) {
        pulse.beat();
        self.0.lock().push((name, Arc::downgrade(&pulse.silent_millis)));
    }

    /// Lets `time` pass for all of them, and says which has failed, if any has.
    pub fn check(&self, time: Duration) -> Result<(), String> {
        let millis = time.as_millis() as u64;
        for (name, pulse) in self.0.lock().iter() {
            let pulse = pulse.upgrade().ok_or_else(|| format!("its {name} has ended"))?;
            if Duration::from_millis(pulse.fetch_add(millis, Ordering::Relaxed) + millis) > STALL {
                return Err(format!("its {name} has made no progress for {} s", STALL.as_secs()));
            }
        }
        Ok(())
    }
}
