//! Accepts connections and speaks HTTP on them, within limits.

mod front;
mod tls;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::http::HeaderValue;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use ironlease_api::access::Arrival;
use parking_lot::RwLock;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

pub use self::front::Front;
pub use self::tls::tls_config;

/// How many connections beyond the limit are accepted, only to be told to come back.
const REFUSED_AT_ONCE: usize = 64;
const REFUSAL_PATIENCE: Duration = Duration::from_secs(2);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);
const TLS_HANDSHAKE: u8 = 0x16;
const NOT_TLS: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\nThis port speaks TLS. Use https://.\n";

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// For a handshake, and for each request's head. It also ends a connection that is idle.
    pub header_time: Duration,
}

/// `None` for plain HTTP. A new certificate is used from the next connection on.
type Tls = Arc<RwLock<Option<Arc<ServerConfig>>>>;

#[derive(Clone)]
struct Server {
    router: Router,
    tls: Tls,
    limits: Limits,
    arrival: Arrival,
    stopping: CancellationToken,
}

impl Server {
    /// Returns when it has been stopped and its requests have been answered.
    async fn run(self, listener: TcpListener) {
        // The store and the BMCs must never lack a socket because clients have them all.
        let most = self.limits.connections.min(crate::os::open_file_limit() / 3);
        let [served, accepted] = [most, most + REFUSED_AT_ONCE].map(|count| Arc::new(Semaphore::new(count)));
        let connections = TaskTracker::new();
        loop {
            let accepting = async { (accepted.clone().acquire_owned().await, listener.accept().await) };
            let Some((place, connection)) = self.stopping.run_until_cancelled(accepting).await else { break };
            let Ok((socket, peer)) = connection else {
                tokio::time::sleep(ACCEPT_RETRY_PAUSE).await;
                continue;
            };
            let (mut server, turn) = (self.clone(), served.clone().try_acquire_owned());
            connections.spawn(async move {
                let _place = place;
                if turn.is_ok() {
                    return server.greet(socket, peer).await;
                }
                server.arrival.is_beyond_limit = true;
                let _ = timeout(REFUSAL_PATIENCE, server.greet(socket, peer)).await;
            });
        }
        drop(listener);
        connections.close();
        connections.wait().await;
    }

    async fn greet(&self, mut socket: TcpStream, peer: SocketAddr) {
        let Some(config) = self.tls.read().clone() else { return self.converse(socket, peer, false).await };
        let handshake = timeout(self.limits.header_time, async {
            let mut start = [0; 1024];
            socket.peek(&mut start).await?;
            if start[0] == TLS_HANDSHAKE {
                return TlsAcceptor::from(config).accept(socket).await.map(Some);
            }
            // Closing with the request unread would reset the connection, and lose the answer.
            let _request_bytes = socket.read(&mut start).await?;
            socket.write_all(NOT_TLS).await.map(|()| None)
        });
        match self.stopping.run_until_cancelled(handshake).await {
            Some(Ok(Ok(Some(stream)))) => self.converse(stream, peer, true).await,
            Some(Ok(Err(error))) => tracing::debug!(%peer, %error, "a TLS handshake failed"),
            _ => {}
        }
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: SocketAddr,
        is_tls: bool,
    ) {
        let (router, arrival) = (self.router.clone(), self.arrival);
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            request.extensions_mut().insert(arrival);
            if is_tls {
                request.headers_mut().insert("x-forwarded-proto", HeaderValue::from_static("https"));
            }
            router.clone().oneshot(request)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(self.limits.header_time);
        builder.keep_alive(!arrival.is_beyond_limit);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
        if self.stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
