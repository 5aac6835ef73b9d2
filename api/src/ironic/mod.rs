//! Ironic's API.

mod allocations;
mod conductors;
mod discovery;
mod document;
mod drivers;
mod listing;
mod nodes;
mod ports;
mod ramdisk;
mod resource;
mod version;

pub use self::version::Version;
use crate::Routes;

pub fn routes() -> Routes {
    [
        discovery::routes(),
        nodes::routes(),
        ports::routes(),
        ramdisk::routes(),
        allocations::routes(),
        drivers::routes(),
        conductors::routes(),
    ]
    .into_iter()
    .fold(Routes::new(), Routes::merge)
}
