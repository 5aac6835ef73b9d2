//! Loopback ports that stay ours until the server listens on them.

use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the ports that kernels hand out by themselves, and above those of local etcds.
const CANDIDATES: Range<u16> = 30_000..32_000;

pub struct Port {
    pub number: u16,
    /// Holding the UDP port of the same number keeps other launchers, in any process, off this one.
    _claim: UdpSocket,
}

impl Port {
    pub fn claim() -> io::Result<Self> {
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok().map(|_| Self { number, _claim: claim })
        };
        let found = { CANDIDATES }.find_map(claim);
        found.ok_or_else(|| {
            io::Error::other(format!("no loopback port in {CANDIDATES:?} is free for SeaweedFS"))
        })
    }
}
