//! Watches a boot through `BootProgress`.
//!
//! Many BMCs never show an operating system, and stop at the end of the self-test. So unless the node says that its
//! BMC does show one, only evidence of failure fails: a machine that is off, in its set-up screen, or in its self-test.

use ironlease_types::{Cause, Evidence};
use tokio::time::Instant;

use super::client::Client;
use super::power::{self, PowerState};
use crate::action_loop::{Pass, Progress};

/// A state that tells nothing ends the watch once it has lasted this part of the time for a boot.
const PATIENCE_DIVISOR: u32 = 40;
const STATES_OF_FIRMWARE: [&str; 6] = [
    "PrimaryProcessorInitializationStarted",
    "BusInitializationStarted",
    "MemoryInitializationStarted",
    "SecondaryProcessorInitializationStarted",
    "PCIResourceConfigStarted",
    "SetupEntered",
];

#[derive(Default)]
pub struct BootWatch {
    /// The last state, and since when it has been seen.
    last: Option<(String, Instant)>,
    unread_since: Option<Instant>,
}

impl BootWatch {
    pub async fn pass(&mut self, client: &mut Client<'_>) -> Pass {
        let is_strict = client.settings.reports_boot_progress == Some(true);
        let read = power::read_state(client).await;
        self.unread_since = read.is_err().then(|| self.unread_since.unwrap_or_else(Instant::now));
        // A BMC that has gone silent is no evidence against the boot.
        if !is_strict && self.unread_since.is_some_and(|since| since.elapsed() >= client.terms.retry_for / 2)
        {
            return Ok(Progress::Done);
        }
        let (system, power) = read?;
        let state = system.text("/BootProgress/LastState");
        let Some(state) = state.or(is_strict.then_some("not reported")) else { return Ok(Progress::Done) };
        self.last.take_if(|(last, _)| last != state);
        let (_, since) = self.last.get_or_insert_with(|| (state.to_owned(), Instant::now()));
        let tells_nothing = !is_strict
            && !STATES_OF_FIRMWARE.contains(&state)
            && since.elapsed() >= client.terms.settle_for / PATIENCE_DIVISOR;
        // A machine that is off may still show the end of its last boot.
        client.observation.has_booted =
            power == PowerState::On && matches!(state, "OSBootStarted" | "OSRunning");
        if client.observation.has_booted || (power == PowerState::On && tells_nothing) {
            return Ok(Progress::Done);
        }
        let detail =
            format!("No operating system started in time: power is {power:?}, boot progress is {state}.");
        Ok(Progress::Waiting(Evidence::new(Cause::BootSilent, detail)))
    }
}
