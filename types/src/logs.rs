//! The last words of a failed machine, read before it is powered off.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Logs {
    pub agent: Option<String>,
    /// The BMC's event log.
    pub bmc: Option<String>,
}

impl Logs {
    /// Of each log.
    pub const TICKET_BYTES: usize = 16 << 10;
    /// Hints are many, and each is an event in the store.
    pub const HINT_BYTES: usize = 2 << 10;

    /// The end of each, which is where the failure is, and with no character that steers a terminal.
    pub fn cut_to(&self, bytes: usize) -> Box<Self> {
        let end = |log: &String| {
            let start = log.ceil_char_boundary(log.len().saturating_sub(bytes));
            log[start..].replace(|c: char| c.is_control() && c != '\n', " ")
        };
        Box::new(Self { agent: self.agent.as_ref().map(end), bmc: self.bmc.as_ref().map(end) })
    }
}
