//! One HTTP exchange. The simulator implements it in memory, so the real drivers run on a paused clock.

mod http_transport;
mod resolver;
pub(crate) mod tls;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::BoxStream;
use http::{HeaderMap, HeaderValue, Request, Response};
use ironlease_types::{Cause, Chooser, Evidence};

use crate::Permit;
pub use http_transport::HttpTransport;

const MAX_CONNECT_TIME: Duration = Duration::from_secs(10);

/// Sends HTTP requests.
/// It follows no redirect and bounds only the time to connect. The caller bounds the rest.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn exchange(
        &self,
        request: Request<RequestBody>,
        route: &Route,
    ) -> Result<Response<ResponseBody>, TransportError>;
}

pub type ResponseBody = BoxStream<'static, Result<Bytes, TransportError>>;

/// How to make the connection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub peer: Peer,
    pub trust: Trust,
    pub connect_timeout: Duration,
    pub proxy: Option<Proxy>,
}

/// An HTTP proxy's URL, which may have a login.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Proxy(pub url::Url);

impl std::fmt::Debug for Proxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

impl Route {
    pub fn new(peer: Peer, trust: Trust, request_timeout: Duration) -> Self {
        // Shorter than the request's own limit, so that a dead peer is told from a hung one.
        Self { peer, trust, connect_timeout: MAX_CONNECT_TIME.min(request_timeout / 4 * 3), proxy: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    /// Named by an operator, as a BMC or a webhook is. It may be at any address.
    Operator,
    /// Named in the URL of a file. Its addresses must be ones that the URL's chooser may reach.
    ImageServer(Chooser),
}

/// Which certificates are accepted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    SystemRoots,
    /// A PEM file, or a directory of them.
    Authorities(PathBuf),
    /// Exactly this certificate, in PEM.
    Pinned(String),
    Anyone,
}

/// The bytes of a request, which a command's permit keeps back once it has lapsed.
#[derive(Default)]
pub struct RequestBody {
    bytes: Bytes,
    permit: Option<Arc<dyn Permit>>,
}

impl RequestBody {
    pub fn new(bytes: impl Into<Bytes>, permit: Option<Arc<dyn Permit>>) -> Self {
        Self { bytes: bytes.into(), permit }
    }

    /// A transport calls this once it is connected, immediately before it writes.
    pub fn release(&self) -> Result<Bytes, TransportError> {
        match &self.permit {
            Some(permit) if !permit.is_live() => Err(TransportError::PermitLapsed),
            _ => Ok(self.bytes.clone()),
        }
    }
}

/// Why a request got no answer. No variant holds a URL or a header, so each is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransportError {
    #[error("its host name does not exist")]
    UnknownHost,
    #[error("its host name could not be looked up: {0}")]
    LookupFailed(String),
    #[error(
        "its host name leads only to link-local, multicast or unspecified addresses, or to loopback ones, which only an admin may choose"
    )]
    ForbiddenAddress,
    #[error("no connection could be made: {0}")]
    ConnectFailed(String),
    /// See [`own_failure_in`].
    #[error("the conductor could open no connection: {0}")]
    Exhausted(String),
    #[error("the connection broke: {0}")]
    Dropped(String),
    #[error("it did not answer within {0:?}")]
    Timeout(Duration),
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("the trusted certificates cannot be loaded: {0}")]
    TrustUnusable(String),
    #[error("the command's permit lapsed before it could be sent")]
    PermitLapsed,
}

/// Not `async`, which would keep room for `work` twice.
pub(crate) fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, TransportError>>,
) -> impl Future<Output = Result<T, TransportError>> {
    tokio::time::timeout(limit, work).map(move |done| done.unwrap_or(Err(TransportError::Timeout(limit))))
}

/// The evidence if this process has run out of something, which says nothing about the peer.
pub fn own_failure_in(error: &std::io::Error) -> Option<Evidence> {
    let exhausted = [libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOMEM, libc::EADDRNOTAVAIL];
    let is_own = error.raw_os_error().is_some_and(|code| exhausted.contains(&code));
    is_own.then(|| {
        Evidence::new(Cause::ConductorFailed, format!("The conductor could open no connection: {error}."))
    })
}

/// For a failure that does not say whether it was that, as those of the resolver and the trust store do not.
pub(crate) fn unless_exhausted(error: TransportError) -> TransportError {
    match std::io::pipe() {
        Err(own) if own_failure_in(&own).is_some() => TransportError::Exhausted(own.to_string()),
        _ => error,
    }
}

pub(crate) fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

/// The value of an `Authorization` header.
pub(crate) fn basic_auth(username: &str, password: &str) -> Option<HeaderValue> {
    let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Splits a URL into the address to ask and the user name and password that it held.
pub(crate) fn split_login(url: &url::Url) -> (url::Url, Option<(String, String)>) {
    let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = (!url.username().is_empty() || url.password().is_some())
        .then(|| (decode(url.username()), decode(url.password().unwrap_or_default())));
    let mut bare = url.clone();
    // These fail only for a URL without a host, which has no login either.
    let _ = bare.set_username("");
    let _ = bare.set_password(None);
    bare.set_fragment(None);
    (bare, login)
}

/// Begins a request to a URL, whose login becomes basic authentication.
pub fn addressed(url: &url::Url) -> http::request::Builder {
    let (bare, login) = split_login(url);
    let request = Request::builder().uri(bare.as_str()).header(http::header::USER_AGENT, crate::USER_AGENT);
    match login.and_then(|(username, password)| basic_auth(&username, &password)) {
        Some(login) => request.header(http::header::AUTHORIZATION, login),
        None => request,
    }
}
