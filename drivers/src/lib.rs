//! Everything that talks to machines and image servers. Failures come back as typed evidence.

mod hardware;

pub use hardware::{Bmc, DriverError, Hardware, NoPermit, Permit, Permits, Terms};
