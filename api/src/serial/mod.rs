//! Relays a machine's serial console to one viewer, over a WebSocket or over a plain TCP port.

mod ports;
mod relay;
mod screen;
mod socket;

pub use self::ports::{SerialPorts, SerialSettings};
pub(crate) use self::socket::routes;
