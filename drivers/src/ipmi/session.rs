//! An open session. Dropping it asks the BMC to close it.

use std::time::Duration;

use tokio::time::Instant;

use super::link::{self, Link};
use super::message::{Function, Message};
use super::packet::{Keys, kind};
use super::rakp::{Exchange, Suite};
use super::settings::Login;
use crate::Permit;
use crate::action_loop::{Pass, PassError};

/// A completion code and its data.
pub type Answer = (u8, Vec<u8>);

/// What a BMC has sent in a session that has the serial console.
pub enum Arrival {
    Serial(Vec<u8>),
    Message(Message),
}

pub struct Session {
    pub login: Login,
    pub last_used: Instant,
    link: Box<dyn Link>,
    keys: Keys,
    console_id: [u8; 4],
    bmc_id: [u8; 4],
    packets: u32,
    requests: u8,
}

impl Session {
    pub fn new(link: Box<dyn Link>, keys: Keys, exchange: &Exchange, login: Login) -> Self {
        let Exchange { console_id, bmc_id, .. } = *exchange;
        Self { login, last_used: Instant::now(), link, keys, console_id, bmc_id, packets: 0, requests: 0 }
    }

    pub fn suite(&self) -> Suite {
        self.keys.suite
    }

    fn request(&mut self, function: Function, data: &[u8]) -> Message {
        self.last_used = Instant::now();
        self.requests = (self.requests + 1) % 64;
        Message { function, is_answer: false, sequence: self.requests, data: data.to_vec() }
    }

    fn seal(&mut self, request: &Message) -> Vec<u8> {
        self.keys.seal(self.bmc_id, next(&mut self.packets), &request.write())
    }

    /// For a request that changes nothing, which is repeated. `None` if it is not answered within `limit`.
    pub async fn read(&mut self, function: Function, data: &[u8], limit: Duration) -> Pass<Option<Answer>> {
        let request = self.request(function, data);
        let Self { link, keys, console_id, bmc_id, packets, .. } = self;
        let write = || keys.seal(*bmc_id, next(packets), &request.write());
        let read = |datagram: &[u8]| request.answer_in(&keys.open(*console_id, datagram)?);
        link::ask(&mut **link, limit, write, read).await
    }

    /// Sends one datagram. Only another pass, with a new look and a new permit, repeats a command.
    pub async fn command(
        &mut self,
        function: Function,
        data: &[u8],
        permit: &dyn Permit,
        limit: Duration,
    ) -> Pass<Option<Answer>> {
        let request = self.request(function, data);
        let datagram = self.seal(&request);
        if !permit.is_live() {
            return Err(PassError::PermitLapsed);
        }
        self.link.send(&datagram).map_err(link::unreachable)?;
        let Self { link, keys, console_id, .. } = self;
        let read = |datagram: &[u8]| request.answer_in(&keys.open(*console_id, datagram)?);
        link::await_answer(&mut **link, Instant::now() + limit, &read).await
    }
}

/// For the serial console, which listens and sends at the same time.
impl Session {
    /// Whether this is the BMC's name for the session, in either order of its bytes.
    pub fn is_named(&self, name: [u8; 4]) -> bool {
        [u32::from_le_bytes(name), u32::from_be_bytes(name)].contains(&u32::from_le_bytes(self.bmc_id))
    }

    pub fn send_request(&mut self, function: Function, data: &[u8]) -> Pass<()> {
        let request = self.request(function, data);
        let datagram = self.seal(&request);
        self.link.send(&datagram).map_err(link::unreachable)
    }

    pub fn send_serial(&mut self, payload: &[u8]) -> Pass<()> {
        let datagram = self.keys.seal_as(kind::SERIAL, self.bmc_id, next(&mut self.packets), payload);
        self.link.send(&datagram).map_err(link::unreachable)
    }

    /// `None` for a datagram that is not of this session. Nothing is lost if the future is dropped.
    pub async fn receive(&mut self) -> Pass<Option<Arrival>> {
        let datagram = self.link.receive().await.map_err(link::unreachable)?;
        let open = |kind| self.keys.open_as(kind, self.console_id, &datagram);
        let message = || Message::read(&open(kind::MESSAGE)?).map(Arrival::Message);
        Ok(open(kind::SERIAL).map(Arrival::Serial).or_else(message))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let bmc_id = self.bmc_id;
        let request = self.request(Function::CLOSE_SESSION, &bmc_id);
        let datagram = self.seal(&request);
        // If this is lost, the session expires by itself.
        let _ = self.link.send(&datagram);
    }
}

/// Zero stands for no session.
fn next(packets: &mut u32) -> u32 {
    *packets = packets.wrapping_add(1).max(1);
    *packets
}
