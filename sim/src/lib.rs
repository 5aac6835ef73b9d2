//! Simulated machines, each with its own BMC and faults, and an image server beside them.
//!
//! One handler serves real sockets and the in-memory transport. Without [`Agents`] nothing runs in the
//! background, and no connection is made: a machine catches up with tokio's clock when it is looked at.

mod agents;
mod bmc;
mod control;
mod datagrams;
mod fault;
mod images;
pub mod local;
mod machine;
mod message;
mod replay;
mod serve;
mod sim;

pub use agents::{Agents, DISK_BYTES, FileMachine, SAMPLE_PAYLOAD_OFFSET, sample_image};
pub use bmc::{PASSWORD, USERNAME};
pub use datagrams::with_sender;
pub use fault::MachineFault;
pub use machine::{Command, CommandKind, MachineView};
pub use replay::Replay;
pub use sim::{Sim, SimConfig, machine_name};
