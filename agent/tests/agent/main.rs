//! The agent on file-backed machines, against servers on loopback.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail as its body does")]

mod booting;
mod cleaning;
mod command_line;
mod guards;
mod images;
mod partitions;
mod protocol;
mod qcow2;
mod qcow2_builder;
mod rescue;
mod rig;
mod server;
