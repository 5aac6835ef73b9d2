//! Everything that talks to machines, image servers and the image store. Failures come back as typed evidence.

pub mod action_loop;
mod agent;
pub mod cache;
pub mod config_drive;
pub mod console;
mod driver_info;
mod drivers;
mod durations;
mod fabric;
mod fake;
mod gate;
mod gather;
mod hardware;
mod image;
pub mod ipmi;
pub mod media;
pub mod objects;
mod pacer;
mod redfish;
mod retry_after;
mod throttle;
pub mod transport;

pub use agent::Agent;
pub use drivers::{Drivers, Hardware};
pub use fabric::Fabric;
pub use fake::FAKE_HARDWARE;
pub use gather::gather;
pub use hardware::{DriverError, NoPermit, Permit, Permits, Precedence, Terms};
pub use image::{Fetcher, ImageChecker, ImageEntry, ImageLimits, ImageService, read_kernel_file};
pub use ipmi::IPMI;
pub use ironlease_types::hardware::Bmc;
pub use redfish::REDFISH;
pub use retry_after::retry_after;
pub use transport::{HttpTransport, Transport};

const USER_AGENT: &str = concat!("ironlease/", env!("CARGO_PKG_VERSION"));
