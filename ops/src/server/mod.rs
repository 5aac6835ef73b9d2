//! Accepts connections and speaks HTTP on them, within limits.

mod connections;
mod front;
mod paced;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::http::HeaderValue;
use futures_util::TryFutureExt;
use futures_util::future::Abortable;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use ironlease_api::access::{Arrival, Pace};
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

use self::connections::{Connections, Full};
pub use self::front::Front;
use self::paced::{Paced, Serving};

/// How many connections beyond the limit are accepted, only to be told to come back.
const REFUSED_AT_ONCE: usize = 64;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The most that is buffered of a request's head, and of what is queued ahead of a slow reader.
const BUFFER_BYTES: usize = 64 << 10;
const TLS_HANDSHAKE: u8 = 0x16;
const NOT_TLS: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\nThis port speaks TLS. Use https://.\n";

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// How long a handshake or a request's head may take, and how long a connection may be idle.
    pub header_time: Duration,
}

/// The TLS settings for the next connection, or `None` for plain HTTP.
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
        let (served, refused) = (Connections::new(most), Arc::new(Semaphore::new(REFUSED_AT_ONCE)));
        let (tasks, reviewing) = (TaskTracker::new(), tokio::spawn(served.clone().review()));
        let accepting = async {
            loop {
                let Ok((socket, peer)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_RETRY_PAUSE).await;
                    continue;
                };
                let (mut server, pace) = (self.clone(), Arc::<Pace>::default());
                let refusal = match served.admit(peer.ip().to_canonical(), pace.clone()) {
                    Ok((place, closing)) => {
                        tasks.spawn(async move {
                            let _place = place;
                            let _ = Abortable::new(server.greet(socket, peer, pace), closing).await;
                        });
                        continue;
                    }
                    Err(Full::Port) => refused.clone().acquire_owned().await.ok(),
                    // Other addresses must not wait behind this one to be accepted.
                    Err(Full::Address) => refused.clone().try_acquire_owned().ok(),
                };
                let Some(refusal) = refusal else { continue };
                server.arrival.is_beyond_limit = true;
                tasks.spawn(async move {
                    let _refusal = refusal;
                    let _ = timeout(REFUSAL_TIMEOUT, server.greet(socket, peer, pace)).await;
                });
            }
        };
        let _: Option<()> = self.stopping.run_until_cancelled(accepting).await;
        drop(listener);
        tasks.close();
        tasks.wait().await;
        reviewing.abort();
    }

    async fn greet(&self, mut socket: TcpStream, peer: SocketAddr, pace: Arc<Pace>) {
        let Some(config) = self.tls.read().clone() else {
            return self.converse(socket, peer, pace, false).await;
        };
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
            Some(Ok(Ok(Some(stream)))) => self.converse(stream, peer, pace, true).await,
            Some(Ok(Err(error))) => tracing::debug!(%peer, %error, "a TLS handshake failed"),
            _ => {}
        }
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: SocketAddr,
        pace: Arc<Pace>,
        is_tls: bool,
    ) {
        let (router, arrival) = (self.router.clone(), self.arrival);
        let stream = TokioIo::new(Paced::new(stream, pace.clone()));
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            request.extensions_mut().insert(arrival);
            request.extensions_mut().insert(pace.clone());
            if is_tls {
                request.headers_mut().insert("x-forwarded-proto", HeaderValue::from_static("https"));
            }
            let serving = Serving::begin(pace.clone());
            router.clone().oneshot(request).map_ok(|response| {
                // The request lasts as long as its answer's body. Of the adapters, this one keeps the length.
                response.map(|body| {
                    body.map_err(move |error| {
                        let _serving = &serving;
                        error
                    })
                })
            })
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(self.limits.header_time);
        builder.keep_alive(!arrival.is_beyond_limit).max_buf_size(BUFFER_BYTES);
        let mut connection = pin!(builder.serve_connection(stream, service).with_upgrades());
        if self.stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
