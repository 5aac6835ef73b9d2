//! Inside a rigged conductor's process. Its faults touch that process and nothing else on the machine.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::unistd::getppid;
use serde::{Deserialize, Serialize};

use crate::rig::{Knobs, Rig};

/// Names the file that holds the [`Settings`].
pub(super) const SETTINGS_VARIABLE: &str = "CHAOS_SETTINGS";
const READING_PERIOD: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    pub name: String,
    /// What [`monotonic`] showed when the run began.
    pub began: Duration,
    pub knobs: Knobs,
}

/// A clock that all processes of a machine share.
#[allow(unsafe_code, reason = "an `Instant` cannot be passed to another process")]
pub(super) fn monotonic() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `time`, which outlives the call.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn read(file: &Path) -> Result<Settings> {
    Ok(serde_json::from_slice(&std::fs::read(file)?)?)
}

/// `ironlease serve`, with a rig that follows the harness's settings.
pub fn serve() -> Result<ExitCode> {
    let file =
        std::env::var_os(SETTINGS_VARIABLE).context("only a chaos run starts this; use `ironlease serve`")?;
    let Settings { name, began, knobs } = read(file.as_ref())?;
    let die = || _ = raise(Signal::SIGKILL);
    let rig = Rig::new(&name, knobs, move || monotonic() - began, die);
    // With the signal blocked, a write past the size limit fails as one to a full disk does.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    let (usual, most) = getrlimit(Resource::RLIMIT_FSIZE)?;
    let (follower, harness) = (rig.clone(), getppid());
    std::thread::spawn(move || {
        while let Some(Settings { knobs, .. }) = read(file.as_ref()).ok().filter(|_| getppid() == harness) {
            follower.set(knobs);
            let _ = setrlimit(Resource::RLIMIT_FSIZE, if knobs.disk_is_full { 0 } else { usual }, most);
            std::thread::sleep(READING_PERIOD);
        }
        die();
    });
    Ok(ironlease::main_with(&rig))
}
