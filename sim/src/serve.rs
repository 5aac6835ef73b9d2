//! The two ways into the simulator: a socket, and memory.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use ironlease_drivers::transport::{RequestBody, ResponseBody, Route, Transport, TransportError};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::Sim;

const MAX_REQUEST_BYTES: usize = 64 << 10;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

impl Sim {
    /// Serves HTTP until the future is dropped, which also closes its connections.
    pub fn serve(&self, listener: TcpListener) -> impl Future<Output = ()> + Send + use<> {
        let sim = self.clone();
        async move {
            let mut connections = JoinSet::new();
            loop {
                while connections.try_join_next().is_some() {}
                match listener.accept().await {
                    Ok((socket, _)) => {
                        // Only speed depends on it.
                        let _ = socket.set_nodelay(true);
                        let sim = sim.clone();
                        let service = service_fn(move |request| sim.clone().answer_socket(request));
                        connections
                            .spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
                    }
                    Err(error) => {
                        tracing::warn!(%error, "the simulator cannot accept a connection");
                        tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                    }
                }
            }
        }
    }

    /// Reaches the simulator in memory, whichever scheme and host a URL names.
    pub fn transport(&self) -> Arc<dyn Transport> {
        Arc::new(InMemory(self.clone()))
    }

    /// An error makes hyper close the connection without a response.
    async fn answer_socket(
        self,
        request: Request<Incoming>,
    ) -> io::Result<Response<StreamBody<impl Stream<Item = Result<Frame<Bytes>, Infallible>>>>> {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await.map_err(io::Error::other)?;
        let response = self.answer(Request::from_parts(head, body.to_bytes())).await;
        let response = response.ok_or(io::ErrorKind::ConnectionAborted)?;
        // As a stream, the body may be shorter than the length that a handler states.
        Ok(response.map(|body| StreamBody::new(stream::iter([Ok(Frame::data(body))]))))
    }

    async fn answer(&self, request: Request<Bytes>) -> Option<Response<Bytes>> {
        let mut response = self.handle(request).await?;
        let length = response.body().len();
        response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
        Some(response)
    }
}

struct InMemory(Sim);

#[async_trait]
impl Transport for InMemory {
    async fn exchange(
        &self,
        request: Request<RequestBody>,
        _: &Route,
    ) -> Result<Response<ResponseBody>, TransportError> {
        let (head, body) = request.into_parts();
        let response = self.0.answer(Request::from_parts(head, body.release()?)).await;
        let response = response.ok_or_else(|| TransportError::Dropped("it was closed unanswered".into()))?;
        // As over a socket, a body that is shorter than its stated length ends in an error.
        let stated =
            response.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let is_cut = stated.is_some_and(|stated: usize| stated > response.body().len());
        let cut = is_cut.then(|| Err(TransportError::Dropped("the answer was cut short".into())));
        Ok(response.map(|body| stream::iter([Ok(body)].into_iter().chain(cut)).boxed()))
    }
}
