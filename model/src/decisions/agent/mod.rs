//! The agent on a machine: how a conductor knows it, and what a conductor asks of it.

mod callbacks;
mod requests;

pub use self::callbacks::{Heartbeat, Identity, Proof, heartbeat, look_up};

/// An agent is told to call its routes below this path and its boot's key.
pub const KEYED_ROOT: &str = "/boot/agents/";
