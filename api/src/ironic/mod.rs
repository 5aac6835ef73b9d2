//! Ironic's API.

mod allocations;
mod chassis;
pub(crate) mod collection;
mod conductors;
mod discovery;
pub(crate) mod document;
mod driver_steps;
mod drivers;
mod inspection_rules;
mod listing;
pub(crate) mod nodes;
mod port_groups;
mod ports;
mod ramdisk;
mod render;
pub(crate) mod resource;
mod schemas;
mod step_lists;
mod traits;
mod version;
mod volumes;

pub use self::version::Version;
use crate::route::Route;

pub fn routes() -> impl Iterator<Item = Route> {
    [
        discovery::routes(),
        nodes::routes(),
        ports::routes(),
        port_groups::routes(),
        chassis::routes(),
        volumes::routes(),
        step_lists::routes(),
        inspection_rules::routes(),
        ramdisk::routes(),
        allocations::routes(),
        drivers::routes(),
        conductors::routes(),
    ]
    .into_iter()
    .flatten()
}
