//! Loopback ports that stay ours while no process listens on them.

use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// The ports to choose from. Kernels hand out only higher ones, so no outgoing connection takes one.
const CANDIDATES: Range<u16> = 20_000..30_000;

pub struct Port {
    pub number: u16,
    /// The UDP port of the same number. Holding it keeps other launchers, in any process, off this one.
    _claim: UdpSocket,
}

impl Port {
    pub fn claim() -> io::Result<Self> {
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            is_free(number).then_some(Self { number, _claim: claim })
        };
        // Starting apart from other processes keeps a stale client of theirs from reaching our server.
        let skip = (std::process::id() as usize).wrapping_mul(101) % CANDIDATES.len();
        let found = CANDIDATES.cycle().skip(skip).take(CANDIDATES.len()).find_map(claim);
        found.ok_or_else(|| io::Error::other(format!("no loopback port in {CANDIDATES:?} is free")))
    }
}

fn is_free(number: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok()
}
