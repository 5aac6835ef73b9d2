//! Consoles as plain TCP ports, which is what Nova's proxy connects to.
//!
//! A port takes no login. It is therefore open only for a while after somebody who may use the console has asked for
//! its address, only for that tenancy, and only to the networks that an operator has named.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use ipnet::IpNet;
use ironlease_model::node::console::Viewer;
use ironlease_model::{Node, Origin};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::relay::{Relay, Shown};
use crate::Api;
use crate::access::Lapse;
use crate::call::Call;
use crate::error::ApiError;

/// As long as Nova's token for a console lasts by default.
const OPEN_TIME: Duration = Duration::from_mins(10);
const MAX_OPEN_PORTS: usize = 1024;
/// Each connection is a commit and a login at the BMC.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_WRITE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct SerialSettings {
    pub address: IpAddr,
    pub ports: RangeInclusive<u16>,
    /// Beside the conductor's own machine.
    pub allowed_networks: Vec<IpNet>,
}

/// The ports that are open at this conductor.
pub struct SerialPorts {
    pub(crate) settings: SerialSettings,
    open: Mutex<BTreeMap<u16, Invitation>>,
}

/// The latest request for a port's address.
#[derive(Clone)]
struct Invitation {
    viewer: Viewer,
    origin: Origin,
    lapse: Lapse,
    until: Instant,
}

impl Default for SerialPorts {
    /// With no port to give.
    fn default() -> Self {
        let (address, ports) = (Ipv4Addr::LOCALHOST.into(), RangeInclusive::new(1, 0));
        Self::new(SerialSettings { address, ports, allowed_networks: Vec::new() })
    }
}

impl SerialPorts {
    pub fn new(settings: SerialSettings) -> Self {
        Self { settings, open: Mutex::default() }
    }

    /// Opens the node's port for the caller, and returns its address.
    pub(crate) async fn invite(&self, call: &Call, node: &Node, port: u16) -> Result<SocketAddr, ApiError> {
        let viewer = Viewer::by_port(node, call.own_project());
        call.read(|fleet| viewer.admit(fleet).map(drop)).await?;
        let (origin, lapse, until) =
            (call.origin.clone(), call.lapse.without_expiry(), Instant::now() + OPEN_TIME);
        let (invitation, address) =
            (Invitation { viewer, origin, lapse, until }, (self.settings.address, port).into());
        let mut open = self.open.lock();
        let is_full = open.len() >= MAX_OPEN_PORTS;
        match open.entry(port) {
            Entry::Occupied(mut entry) => *entry.get_mut() = invitation,
            Entry::Vacant(_) if is_full => {
                let message =
                    format!("This conductor has {MAX_OPEN_PORTS} consoles' ports open. Use another.");
                return Err(ApiError::unavailable(message));
            }
            Entry::Vacant(entry) => {
                let listener = bind(address).map_err(|error| {
                    ApiError::unavailable(format!(
                        "The console's port {address} cannot be opened: {error}. Check serial.address, or give the \
                         node another driver_info.ipmi_terminal_port and enable its console again."
                    ))
                })?;
                entry.insert(invitation);
                tokio::spawn(call.api.stopping.clone().run_until_cancelled_owned(listen(
                    call.api.clone(),
                    listener,
                    port,
                )));
            }
        }
        Ok(address)
    }

    fn admits(&self, peer: IpAddr) -> bool {
        let SerialSettings { address, allowed_networks, .. } = &self.settings;
        peer.is_loopback()
            || peer == *address
            || allowed_networks.iter().any(|network| network.contains(&peer))
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

async fn listen(api: Arc<Api>, listener: TcpListener, port: u16) {
    let ports = &api.serial_ports;
    loop {
        let until = ports.open.lock()[&port].until;
        let accepted = timeout_at(until, listener.accept()).await;
        let invitation = {
            let mut open = ports.open.lock();
            if open[&port].until <= Instant::now() {
                // Under the lock, so that the next invitation finds the port free.
                drop((listener, open.remove(&port)));
                return;
            }
            open[&port].clone()
        };
        match accepted {
            Ok(Ok((_, peer))) if !ports.admits(peer.ip().to_canonical()) => {
                tracing::warn!(%peer, port, "refused a connection to a console; see serial.allowed_networks");
            }
            Ok(Ok((socket, _))) => _ = tokio::spawn(serve(api.clone(), socket, invitation)),
            Ok(Err(_)) | Err(_) => {}
        }
        sleep(ACCEPT_PAUSE).await;
    }
}

async fn serve(api: Arc<Api>, mut socket: TcpStream, invitation: Invitation) {
    let Invitation { viewer, origin, lapse, .. } = invitation;
    let line = |message: &str| format!("\r\n[{message}]\r\n").into_bytes();
    let begun = match lapse.passed().now_or_never().is_some() {
        true => Err(ApiError::unavailable("The logins have changed. Ask for the console again.")),
        false => Relay::begin(api, viewer, &origin, lapse, None).await,
    };
    let relay = match begun {
        Ok(relay) => relay,
        Err(refusal) => return drop(socket.write_all(&line(refusal.message())).await),
    };
    let ((keyboard, typed), (shown, mut screen)) = (mpsc::channel(1), mpsc::channel(1));
    tokio::spawn(relay.run(typed, shown));
    let _ = socket.set_nodelay(true);
    let (mut reader, mut writer) = socket.split();
    let reading = async {
        let mut bytes = [0; 1024];
        while let Ok(length @ 1..) = reader.read(&mut bytes).await {
            let _ = keyboard.send(bytes[..length].to_vec()).await;
        }
    };
    let writing = async {
        while let Some(shown) = screen.recv().await {
            let bytes = match shown {
                Shown::Bytes(bytes) => bytes,
                Shown::Notice(notice) => line(&notice.message),
            };
            if !matches!(timeout(LONGEST_WRITE, writer.write_all(&bytes)).await, Ok(Ok(()))) {
                return;
            }
        }
    };
    tokio::select! {
        biased;
        () = writing => {}
        () = reading => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_admits_its_own_machine_and_the_named_networks() {
        let (address, allowed_networks) = ([10, 0, 0, 1].into(), vec!["10.1.0.0/24".parse().unwrap()]);
        let ports = SerialPorts::new(SerialSettings { address, ports: 1..=1, allowed_networks });
        let peers = ["127.0.0.1", "10.0.0.1", "10.1.0.9", "10.0.0.2", "10.1.1.9"];
        assert_eq!(peers.map(|peer| ports.admits(peer.parse().unwrap())), [true, true, true, false, false]);
    }
}
