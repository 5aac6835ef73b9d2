//! Ways for a simulated machine's disks to misbehave.

use std::io;
use std::time::Duration;

use nix::errno::Errno;
use parking_lot::{Condvar, Mutex};

use crate::error::Result;
use crate::power::Power;

/// How soon a held write notices that the power is cut.
const POWER_CHECK_EVERY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct DiskFaults {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    fails_reads: bool,
    fails_writes: bool,
    bytes_until_hold: Option<u64>,
    held_writes: usize,
}

impl DiskFaults {
    pub fn fail_reads(&self, fails: bool) {
        self.state.lock().fails_reads = fails;
    }

    /// Erasing fails too.
    pub fn fail_writes(&self, fails: bool) {
        self.state.lock().fails_writes = fails;
    }

    /// Lets `bytes` more be written, then holds every write until `release`. Zeroing a range is not
    /// a write, so erasing metadata goes on.
    pub fn hold_writes_after(&self, bytes: u64) {
        self.state.lock().bytes_until_hold = Some(bytes);
    }

    pub fn is_holding(&self) -> bool {
        self.state.lock().held_writes > 0
    }

    pub fn release(&self) {
        self.state.lock().bytes_until_hold = None;
        self.released.notify_all();
    }

    pub(crate) fn hold(&self, bytes: u64, power: &Power) -> Result<()> {
        let mut state = self.state.lock();
        while let Some(left) = &mut state.bytes_until_hold {
            if bytes <= *left {
                *left -= bytes;
                break;
            }
            power.check()?;
            state.held_writes += 1;
            self.released.wait_for(&mut state, POWER_CHECK_EVERY);
            state.held_writes -= 1;
        }
        Ok(())
    }

    pub(crate) fn admit_read(&self) -> io::Result<()> {
        if self.state.lock().fails_reads { Err(Errno::EIO.into()) } else { Ok(()) }
    }

    pub(crate) fn admit_write(&self) -> io::Result<()> {
        if self.state.lock().fails_writes { Err(Errno::EIO.into()) } else { Ok(()) }
    }
}
