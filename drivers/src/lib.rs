//! Everything that talks to machines and image servers. Failures come back as typed evidence.

mod drivers;
mod fake;
mod hardware;
mod image;
mod patience;
mod redfish;
pub mod transport;

pub use drivers::{Drivers, driver_properties, supported_boot_devices, validate};
pub use hardware::{Bmc, DriverError, Hardware, NoPermit, Permit, Permits, Terms};
pub use image::{ImageChecker, ImageLimits, validate_checksum};
pub use transport::{HttpTransport, Transport};

const USER_AGENT: &str = concat!("ironlease/", env!("CARGO_PKG_VERSION"));
