//! What a machine boots from, and the image that its agent writes. Any conductor serves all of it.
//!
//! Firmware has no login. What is found by a MAC address is therefore offered only briefly, and never
//! holds the agent's token or the secret in `/boot/nodes`, which opens an ISO that has the token in it.

mod directory;
mod ipxe;
pub mod keys;
mod macs;
mod offers;
pub mod ranges;

use crate::route::{Route, Rule, get};

pub fn routes() -> Vec<Route> {
    let (by_mac, by_secret) = ("/boot/macs/{mac}", "/boot/nodes/{id}/{secret}");
    vec![
        get("/boot/ipxe", Rule::Media, ipxe::entry, "The script that asks for each interface"),
        get(format!("{by_mac}/ipxe"), Rule::Media, ipxe::for_machine, "A machine's script"),
        get(format!("{by_mac}/kernel"), Rule::Media, macs::file, "Its kernel"),
        get(format!("{by_mac}/ramdisk"), Rule::Media, macs::file, "Its ramdisk"),
        get(format!("{by_mac}/boot.iso"), Rule::Media, macs::file, "Its ISO, for iPXE"),
        get(format!("{by_secret}/boot.iso"), Rule::Media, offers::private_iso, "Its ISO, for the BMC"),
        get(format!("{by_secret}/iso/{{name}}"), Rule::Media, offers::private_iso, "The same, by any name"),
        get(format!("{by_secret}/firmware/{{name}}"), Rule::Media, offers::firmware, "Its firmware"),
        get(format!("{by_secret}/image"), Rule::Media, offers::image, "The image that its agent writes"),
        get("/boot/files/{name}", Rule::Media, directory::file, "A file of boot.directory"),
    ]
}
