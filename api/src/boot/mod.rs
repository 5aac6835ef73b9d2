//! What a machine boots from, and the image that its agent writes. Any conductor serves all of it.
//!
//! Firmware has no login. What is found by a MAC address is therefore public, and holds no secret: not
//! even the one in `/boot/nodes`, which opens an ISO that has the agent's token in it.

mod directory;
mod ipxe;
mod offers;
pub mod ranges;

use axum::routing::get;

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new()
        .route("/boot/ipxe", get(ipxe::entry))
        .route("/boot/macs/{mac}/ipxe", get(ipxe::for_machine))
        .route("/boot/macs/{mac}/kernel", get(offers::kernel))
        .route("/boot/macs/{mac}/ramdisk", get(offers::ramdisk))
        .route("/boot/macs/{mac}/boot.iso", get(offers::public_iso))
        .route("/boot/nodes/{id}/{secret}/boot.iso", get(offers::private_iso))
        .route("/boot/nodes/{id}/{secret}/image", get(offers::image))
        .route("/boot/files/{name}", get(directory::file))
}
