//! The program that runs on a machine to inspect, clean, deploy, capture and rescue it, speaking
//! ironic-python-agent's protocol.
//!
//! All of its logic is here, behind [`Machine`]. The binary supplies a real Linux machine, and the simulator
//! one made of files.

mod agent;
mod api;
mod burn_in;
mod capture;
mod commands;
mod conductors;
mod config_drive;
mod disk;
mod erase;
mod guard;
mod hints;
mod host;
mod http;
mod image;
pub mod inventory;
mod journal;
mod machine;
mod parameters;
mod partitions;
mod power;
mod storage;
mod tls;
mod uefi;

pub use agent::{Agent, Callback};
pub use config_drive::find_config_drive;
pub use disk::Disk;
pub use hints::root_disk;
pub use http::{ImageClient, Trust};
pub use image::{Firmware, Image, Written, write_image};
pub use machine::{Capacity, EraseMethods, Login, Machine, Shutdown};
pub use parameters::{BadParameter, Parameters};
pub use tls::TlsListener;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn random_uuid() -> uuid::Uuid {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid()
}
