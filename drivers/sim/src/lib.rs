//! Simulated Redfish machines, each with its own BMC and faults, and an image server beside them.
//!
//! One handler serves real sockets and the in-memory transport. Nothing runs in the background: a
//! machine catches up with tokio's clock whenever it is looked at. No outbound connection is made.

mod bmc;
mod control;
mod disk;
mod fault;
mod images;
mod machine;
mod message;
mod serve;
mod sim;

pub use fault::MachineFault;
pub use machine::{Command, CommandKind, MachineView};
pub use sim::{Sim, SimConfig};
