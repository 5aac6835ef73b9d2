//! The real drivers against the simulator: in memory on a paused clock, and over loopback sockets.
#![cfg(test)]

mod actions;
mod agents;
mod booting;
mod config_drives;
mod control;
mod fake_disks;
mod faults;
mod gate;
mod images;
mod ipmi;
mod ipmi_peers;
mod jobs;
mod management;
mod old_tls;
mod permits;
mod rig;
mod sessions;
mod sockets;
mod vendors;
