//! The agent on a machine: how a conductor knows it, and what a conductor asks of it.

mod callbacks;
mod requests;

use ironlease_types::Unknown;
use ironlease_types::agent::Catalogue;

pub use self::callbacks::{Heartbeat, Identity, Proof, heartbeat, look_up};
use crate::records::AgentSession;
use crate::transaction::Draft;

/// An agent is told to call its routes below this path and its boot's key.
pub const KEYED_ROOT: &str = "/boot/agents/";

impl AgentSession {
    pub fn new(draft: &mut Draft) -> Self {
        Self {
            token: draft.new_secret(),
            token_is_out: false,
            address: None,
            commands_settled: 0,
            catalogue: Catalogue::default(),
            unknown: Unknown::new(),
        }
    }
}
