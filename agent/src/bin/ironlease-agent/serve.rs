//! Runs the agent on this machine, with its API on a port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ironlease_agent::{Agent, Callback, Parameters, TlsListener};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use crate::linux::Linux;

const ROUTE_CHECK_EVERY: Duration = Duration::from_millis(500);

/// Two threads whatever the machine's size: each costs memory, and the heavy work has its own.
pub fn runtime() -> std::io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(2).enable_all().build()
}

pub fn run(parameters: Parameters) -> Result<()> {
    let own_address = wait_for_route(&parameters);
    let host = parameters.advertise_host.clone().unwrap_or(own_address.to_string());
    let host = host.trim_matches(['[', ']']);
    let authority = match host.parse::<IpAddr>() {
        Ok(address) => SocketAddr::new(address, parameters.advertise_port).to_string(),
        Err(_) => format!("{host}:{}", parameters.advertise_port),
    };
    let (port, serves_tls) = (parameters.listen_port, parameters.serves_tls);
    let trust = crate::trust(parameters.accepts_any_certificate);
    runtime()?.block_on(async {
        let agent = Agent::new(Arc::new(Linux), parameters, &trust)?;
        let listener = TcpListener::bind((any_address(own_address), port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        let callback = if serves_tls {
            let (listener, certificate) = TlsListener::self_signed(listener, host)?;
            tokio::spawn(axum::serve(listener, agent.router()).into_future());
            Callback { url: format!("https://{authority}"), certificate: Some(certificate) }
        } else {
            tokio::spawn(axum::serve(listener, agent.router()).into_future());
            Callback { url: format!("http://{authority}"), certificate: None }
        };
        agent.run(callback).await;
        Ok(())
    })
}

/// Returns the address from which this machine reaches a conductor.
fn wait_for_route(parameters: &Parameters) -> IpAddr {
    crate::console("waiting for a route to a conductor");
    loop {
        let mut conductors =
            parameters.api_urls.iter().flat_map(|url| url.socket_addrs(|| None).unwrap_or_default());
        if let Some(address) = conductors.find_map(source_address) {
            return address;
        }
        std::thread::sleep(ROUTE_CHECK_EVERY);
    }
}

/// Connecting a datagram socket picks a route, and sends nothing.
fn source_address(peer: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind((any_address(peer.ip()), 0)).ok()?;
    socket.connect(peer).ok()?;
    // Before a router has advertised a prefix there is only a link-local address.
    Some(socket.local_addr().ok()?.ip()).filter(|address| ironlease_types::may_fetch_from(*address))
}

fn any_address(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}
