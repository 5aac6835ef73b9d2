//! The transport over real sockets.

use std::collections::BTreeMap;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::uri::Scheme;
use http::{Request, Response};
use parking_lot::Mutex;
use reqwest::{Body, Client};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::resolver::{self, Resolver};
use super::{
    Peer, Proxy, RequestBody, ResponseBody, Route, Transport, TransportError, Trust, own_failure_in, tls,
    unless_exhausted,
};

const MAX_CLIENTS: usize = 256;
/// A client is built anew after this long, so that a replaced CA file takes effect.
const CLIENT_LIFETIME: Duration = Duration::from_secs(300);
/// Long enough for a command to follow its read on one connection: a BMC's TLS handshake can take
/// longer than a permit lasts.
const IDLE_CONNECTION_LIFETIME: Duration = Duration::from_secs(3);

/// Certificates are read when a request first needs them.
#[derive(Default)]
pub struct HttpTransport {
    clients: Mutex<BTreeMap<Route, Arc<LazyClient>>>,
}

struct LazyClient {
    made: Instant,
    client: OnceCell<Client>,
}

impl HttpTransport {
    fn lazy_client(&self, route: &Route) -> Arc<LazyClient> {
        let mut clients = self.clients.lock();
        if let Some(lazy) = clients.get(route).filter(|lazy| lazy.made.elapsed() < CLIENT_LIFETIME) {
            return lazy.clone();
        }
        if clients.len() >= MAX_CLIENTS {
            clients.pop_last();
        }
        let lazy = Arc::new(LazyClient { made: Instant::now(), client: OnceCell::new() });
        clients.insert(route.clone(), lazy.clone());
        lazy
    }
}

#[async_trait]
impl Transport for HttpTransport {
    async fn exchange(
        &self,
        request: Request<RequestBody>,
        route: &Route,
    ) -> Result<Response<ResponseBody>, TransportError> {
        let (head, body) = request.into_parts();
        let mut route = route.clone();
        let has_tls_proxy = route.proxy.as_ref().is_some_and(|Proxy(url)| url.scheme() == "https");
        if head.uri.scheme() != Some(&Scheme::HTTPS) && !has_tls_proxy {
            // Plain HTTP must work on a host that has no certificates to load.
            route.trust = Trust::Anyone;
        }
        let is_proxied = route.proxy.is_some();
        if is_proxied {
            resolver::vet(route.peer, head.uri.host().unwrap_or_default()).await?;
        }
        let classify = move |error| match classify(error) {
            // The only name that was looked up is the proxy's.
            TransportError::UnknownHost if is_proxied => {
                TransportError::LookupFailed("the proxy's name does not exist".into())
            }
            TransportError::ConnectFailed(why) if is_proxied => {
                TransportError::ConnectFailed(format!("{why}, through the proxy"))
            }
            other => other,
        };
        let lazy = self.lazy_client(&route);
        let client = lazy.client.get_or_try_init(|| build_client(route)).await.map_err(unless_exhausted)?;

        let mut request = client.request(head.method, head.uri.to_string()).headers(head.headers);
        let body = Arc::new(body);
        if !body.bytes.is_empty() {
            // The connection's own task asks for the bytes. Through a weak reference, it gets none
            // after this future has been dropped.
            let unsent = Arc::downgrade(&body);
            let release = async move { unsent.upgrade().ok_or(TransportError::PermitLapsed)?.release() };
            request = request.header(CONTENT_LENGTH, body.bytes.len());
            request = request.body(Body::wrap_stream(stream::once(release)));
        }
        let mut answer = request.send().await.map_err(classify)?;

        let (status, headers) = (answer.status(), std::mem::take(answer.headers_mut()));
        let mut response = Response::new(answer.bytes_stream().map_err(classify).boxed());
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }
}

async fn build_client(route: Route) -> Result<Client, TransportError> {
    let unusable = |error: &dyn Error| TransportError::TrustUnusable(error.to_string());
    let trust = route.trust.clone();
    let load = tokio::task::spawn_blocking(move || tls::client_config(&trust));
    let tls = load.await.map_err(|error| unusable(&error))?.map_err(TransportError::TrustUnusable)?;
    let builder = match &route.proxy {
        Some(Proxy(url)) => {
            let proxy = reqwest::Proxy::all(url.clone()).map_err(|error| unusable(&error.without_url()))?;
            Client::builder().proxy(proxy).dns_resolver(Resolver(Peer::Operator))
        }
        // One from the environment would see BMC passwords.
        None => Client::builder().no_proxy().dns_resolver(Resolver(route.peer)),
    };
    builder
        .tls_backend_preconfigured(tls)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .http1_only()
        // Some BMC firmware compares header names by case.
        .http1_title_case_headers()
        .connect_timeout(route.connect_timeout)
        .pool_idle_timeout(IDLE_CONNECTION_LIFETIME)
        .pool_max_idle_per_host(usize::from(route.peer == Peer::Operator))
        .build()
        .map_err(|error| unusable(&error))
}

fn classify(error: reqwest::Error) -> TransportError {
    let error = error.without_url();
    let mut cause: &(dyn Error + 'static) = &error;
    loop {
        if let Some(ours) = cause.downcast_ref::<TransportError>() {
            return ours.clone();
        }
        if let Some(tls) = cause.downcast_ref::<rustls::Error>() {
            return TransportError::Tls(tls::explain(tls));
        }
        if cause.downcast_ref().and_then(own_failure_in).is_some() {
            return TransportError::Exhausted(cause.to_string());
        }
        // `io::Error::source` skips the error that it wraps.
        let deeper = match cause.downcast_ref::<io::Error>() {
            Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
            None => cause.source(),
        };
        match deeper {
            Some(deeper) => cause = deeper,
            None if error.is_connect() => return TransportError::ConnectFailed(cause.to_string()),
            None => return TransportError::Dropped(cause.to_string()),
        }
    }
}
