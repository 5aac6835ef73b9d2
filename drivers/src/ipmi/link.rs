//! Datagrams to and from one BMC. The simulator implements this in memory, for a paused clock.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use async_trait::async_trait;
use ironlease_types::{Backoff, Cause, Evidence};
use tokio::net::{UdpSocket, lookup_host};
use tokio::time::{Instant, timeout_at};

use super::packet::MAX_DATAGRAM_BYTES;
use crate::action_loop::{Pass, PassError};

/// Some BMCs take a repeat after one second for an attack.
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_hours(1));

#[async_trait]
pub trait Datagrams: Send + Sync {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Link>>;
}

#[async_trait]
pub trait Link: Send + Sync {
    /// It does not wait, so that nothing comes between the check of a permit and the sending.
    fn send(&mut self, datagram: &[u8]) -> io::Result<()>;

    async fn receive(&mut self) -> io::Result<Vec<u8>>;
}

pub struct Udp;

#[async_trait]
impl Datagrams for Udp {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Link>> {
        // A BMC that has both kinds of address seldom speaks IPMI on the newer.
        let address = lookup_host((host, port)).await?.min_by_key(|address| address.is_ipv6());
        let address = address.ok_or(io::ErrorKind::NotFound)?;
        let any: IpAddr =
            if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect(address).await?;
        socket.writable().await?;
        Ok(Box::new(socket))
    }
}

#[async_trait]
impl Link for UdpSocket {
    fn send(&mut self, datagram: &[u8]) -> io::Result<()> {
        self.try_send(datagram).map(drop)
    }

    async fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut datagram = vec![0; MAX_DATAGRAM_BYTES];
        let length = self.recv(&mut datagram).await?;
        datagram.truncate(length);
        Ok(datagram)
    }
}

pub fn unreachable(error: io::Error) -> PassError {
    let unreachable =
        || Evidence::new(Cause::BmcUnreachable, format!("The BMC's IPMI port cannot be reached: {error}."));
    PassError::Transient(crate::transport::own_failure_in(&error).unwrap_or_else(unreachable))
}

/// The first datagram that `read` accepts, or `None` if there is none by the deadline.
pub async fn await_answer<T>(
    link: &mut dyn Link,
    deadline: Instant,
    read: &(dyn Fn(&[u8]) -> Option<T> + Sync),
) -> Pass<Option<T>> {
    while let Ok(datagram) = timeout_at(deadline, link.receive()).await {
        let answer = read(&datagram.map_err(unreachable)?);
        if answer.is_some() || Instant::now() >= deadline {
            return Ok(answer);
        }
    }
    Ok(None)
}

/// For a request that changes nothing on the machine: it is repeated until it is answered or `limit` passes.
pub async fn ask<T>(
    link: &mut dyn Link,
    limit: Duration,
    mut write: impl FnMut() -> Vec<u8>,
    read: impl Fn(&[u8]) -> Option<T> + Sync,
) -> Pass<Option<T>> {
    let (end, mut repeats) = (Instant::now() + limit, 0);
    loop {
        link.send(&write()).map_err(unreachable)?;
        let answer = await_answer(link, end.min(Instant::now() + BACKOFF.pause(repeats)), &read).await?;
        if answer.is_some() || Instant::now() >= end {
            return Ok(answer);
        }
        repeats += 1;
    }
}
