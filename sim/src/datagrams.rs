//! The two ways into a BMC's IPMI service: a UDP socket, and memory.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use ironlease_drivers::ipmi::packet::MAX_DATAGRAM_BYTES;
use ironlease_drivers::ipmi::{Datagrams, Link};
use serde_json::{Map, Value, json};
use tokio::net::UdpSocket;

use crate::Sim;
use crate::bmc::{PASSWORD, USERNAME};

/// No RMCP packet starts with it.
const SENDER_MARK: u8 = b'#';

/// IPMI has no field for a sender. With this line in front, a simulated BMC logs one as it does a `User-Agent`.
pub fn with_sender(sender: &str, datagram: &[u8]) -> Vec<u8> {
    [&[SENDER_MARK], sender.as_bytes(), b"\n", datagram].concat()
}

/// Returns the sender and the packet.
pub(crate) fn sender_of(datagram: &[u8]) -> (String, &[u8]) {
    match datagram.iter().position(|byte| *byte == b'\n').filter(|_| datagram[0] == SENDER_MARK) {
        Some(end) => (String::from_utf8_lossy(&datagram[1..end]).into_owned(), &datagram[end + 1..]),
        None => ("ipmi".into(), datagram),
    }
}

impl Sim {
    /// What a node needs to reach a machine whose IPMI service is at this address.
    pub fn ipmi_driver_info(host: &str, port: u16) -> Map<String, Value> {
        let fields = [
            ("ipmi_address", json!(host)),
            ("ipmi_port", json!(port)),
            ("ipmi_username", json!(USERNAME)),
            ("ipmi_password", json!(PASSWORD)),
        ];
        fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    /// Serves one machine until the future is dropped.
    pub fn serve_ipmi(&self, index: usize, socket: UdpSocket) -> impl Future<Output = ()> + Send + use<> {
        let sim = self.clone();
        async move {
            let mut datagram = [0; MAX_DATAGRAM_BYTES];
            loop {
                let Ok((length, sender)) = socket.recv_from(&mut datagram).await else { continue };
                let answer = sim.bmc(index).handle_datagram(&datagram[..length]);
                if let Some(answer) = answer {
                    // A lost datagram is the sender's to notice.
                    let _ = socket.send_to(&answer, sender).await;
                }
            }
        }
    }

    /// Reaches the machines in memory. A machine's name is its host name.
    pub fn datagrams(&self) -> Arc<dyn Datagrams> {
        Arc::new(self.clone())
    }
}

struct InMemory {
    sim: Sim,
    index: usize,
    answers: VecDeque<Vec<u8>>,
}

#[async_trait]
impl Datagrams for Sim {
    async fn connect(&self, host: &str, _: u16) -> io::Result<Box<dyn Link>> {
        let index = self.index_of(host).ok_or(io::ErrorKind::HostUnreachable)?;
        Ok(Box::new(InMemory { sim: self.clone(), index, answers: VecDeque::new() }))
    }
}

#[async_trait]
impl Link for InMemory {
    fn send(&mut self, datagram: &[u8]) -> io::Result<()> {
        self.answers.extend(self.sim.bmc(self.index).handle_datagram(datagram));
        Ok(())
    }

    async fn receive(&mut self) -> io::Result<Vec<u8>> {
        match self.answers.pop_front() {
            Some(answer) => Ok(answer),
            None => std::future::pending().await,
        }
    }
}
