//! Runs the agent on this machine, with its API on a port.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::serve::Listener;
use ironlease_agent::{Agent, Callback, Parameters, TlsListener};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::init::Rescue;
use crate::linux::Linux;

const TRY_EVERY: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For the last answer to be read, and its connection closed.
const LONGEST_CLOSING: Duration = Duration::from_secs(10);

/// Two threads whatever the machine's size: each costs memory, and the heavy work has its own.
pub fn runtime() -> std::io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(2).enable_all().build()
}

/// Returns after a rescue, with the API closed.
pub fn run(parameters: Parameters, rescue: Option<Arc<Rescue>>) -> Result<()> {
    let own_address = wait_for_conductor(&parameters.api_urls);
    let host = parameters.advertise_host.clone().unwrap_or(own_address.to_string());
    let host = host.trim_matches(['[', ']']);
    let authority = match host.parse::<IpAddr>() {
        Ok(address) => SocketAddr::new(address, parameters.advertise_port).to_string(),
        Err(_) => format!("{host}:{}", parameters.advertise_port),
    };
    let (port, serves_tls) = (parameters.listen_port, parameters.serves_tls);
    let trust = crate::trust(parameters.accepts_any_certificate);
    runtime()?.block_on(async {
        let agent = Agent::new(Arc::new(Linux { rescue }), parameters, &trust)?;
        let listener = listen(port).await.with_context(|| format!("cannot listen on port {port}"))?;
        if serves_tls {
            let (listener, certificate) = TlsListener::self_signed(listener, host)?;
            let callback = Callback { url: format!("https://{authority}"), certificate: Some(certificate) };
            serve(&agent, listener, callback).await;
        } else {
            serve(&agent, listener, Callback { url: format!("http://{authority}"), certificate: None }).await;
        }
        Ok(())
    })
}

/// On both families, unless the kernel has no IPv6.
async fn listen(port: u16) -> std::io::Result<TcpListener> {
    let any = [IpAddr::from(Ipv6Addr::UNSPECIFIED), Ipv4Addr::UNSPECIFIED.into()];
    TcpListener::bind(&any.map(|address| SocketAddr::new(address, port))[..]).await
}

async fn serve(agent: &Agent, listener: impl Listener<Addr = SocketAddr>, callback: Callback) {
    let closing = CancellationToken::new();
    let server =
        axum::serve(listener, agent.router()).with_graceful_shutdown(closing.clone().cancelled_owned());
    let server = tokio::spawn(server.into_future());
    agent.run(callback).await;
    closing.cancel();
    let _ = tokio::time::timeout(LONGEST_CLOSING, server).await;
}

/// Returns the address from which this machine reaches a conductor. A route alone does not show that: the
/// first to appear may be another network's, or of the family that the conductor does not serve.
fn wait_for_conductor(conductors: &[Url]) -> IpAddr {
    crate::console("waiting for a way to a conductor");
    let mut reported = BTreeSet::new();
    loop {
        for url in conductors {
            match source_address(url) {
                Ok(address) => return address,
                Err(error) => {
                    let line = format!("cannot reach {} yet: {error}", url.origin().ascii_serialization());
                    if reported.insert(line.clone()) {
                        crate::console(&line);
                    }
                }
            }
        }
        std::thread::sleep(TRY_EVERY);
    }
}

fn source_address(conductor: &Url) -> std::io::Result<IpAddr> {
    let mut failure = std::io::Error::other("there is only a link-local address");
    for peer in conductor.socket_addrs(|| None)? {
        match TcpStream::connect_timeout(&peer, CONNECT_TIMEOUT).and_then(|stream| stream.local_addr()) {
            Ok(own) if ironlease_types::may_fetch_from(own.ip()) => return Ok(own.ip()),
            Ok(_) => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_address_is_that_of_the_family_in_which_a_conductor_answers() {
        let conductor = std::net::TcpListener::bind("[::1]:0").unwrap();
        // Bound, so that it is nobody else's, and not listening.
        let gone = tokio::net::TcpSocket::new_v4().unwrap();
        gone.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let urls = [gone.local_addr(), conductor.local_addr()]
            .map(|address| format!("http://{}", address.unwrap()).parse().unwrap());
        assert_eq!(wait_for_conductor(&urls), Ipv6Addr::LOCALHOST);
    }
}
