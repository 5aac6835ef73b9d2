//! One timed, bounded and measured request to a BMC.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, Method, Request};
use ironlease_model::verdict::Cause;
use prometheus::{HistogramOpts, HistogramVec, Registry};
use serde_json::Value;
use tokio::time::{Instant, timeout};
use url::Url;

use super::Setback;
use super::reply::Reply;
use super::settings::{Login, resolve};
use crate::disk::gather;
use crate::transport::{Peer, RequestBody, Route, Transport, TransportError, header_text};
use crate::{MAX_DISK_BYTES, Permit};

const MAX_REPLY_BYTES: usize = 1 << 20;
const JSON: &str = "application/json";
const BINARY: &str = "application/octet-stream";
const MAX_REDIRECTS: usize = 3;
const DURATION_BUCKETS_SECS: [f64; 11] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    /// The content type and the content.
    body: Option<(&'static str, Bytes)>,
    expects_disk: bool,
    pub timeout: Duration,
}

impl Call {
    pub fn new(method: Method, url: Url, timeout: Duration) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: None, expects_disk: false, timeout }
    }

    pub fn with_body(self, body: Value) -> Self {
        Self { body: Some((JSON, body.to_string().into())), ..self }
    }

    pub fn with_disk(self, disk: Bytes) -> Self {
        Self { body: Some((BINARY, disk)), ..self }
    }

    pub fn for_disk(self) -> Self {
        Self { expects_disk: true, ..self }
    }
}

pub struct Wire {
    transport: Arc<dyn Transport>,
    user_agent: String,
    durations: Option<HistogramVec>,
}

impl Wire {
    pub fn new(transport: Arc<dyn Transport>, registry: &Registry) -> Self {
        let durations = register_durations(registry)
            .inspect_err(|error| tracing::warn!(%error, "BMC requests will not be measured"))
            .ok();
        Self { transport, user_agent: crate::USER_AGENT.to_owned(), durations }
    }

    pub fn set_user_agent(&mut self, user_agent: &str) {
        self.user_agent = user_agent.chars().filter(|c| c.is_ascii_graphic() || *c == ' ').collect();
    }

    /// For a request that is safe to repeat. It follows redirects within the BMC's origin.
    pub async fn read(&self, login: &Login, mut call: Call) -> Result<Reply, Setback> {
        for _ in 0..=MAX_REDIRECTS {
            let reply = match self.exchange(login, &call, None).await {
                // Some BMCs cut a kept-alive connection when it is used again.
                Err(TransportError::Dropped(_)) => self.exchange(login, &call, None).await,
                first => first,
            };
            let reply = reply.map_err(|error| setback(login, error))?;
            let location = header_text(&reply.headers, "location");
            let Some(location) = location.filter(|_| reply.status.is_redirection()) else {
                return Ok(reply);
            };
            call.url = resolve(&call.url, location).ok_or_else(|| {
                let detail =
                    "The BMC redirects to another scheme, host or port, where its login is not sent.";
                Setback::last(Cause::BmcBadReply, detail)
            })?;
        }
        Err(Setback::passing(
            Cause::BmcBadReply,
            format!("The BMC redirects more than {MAX_REDIRECTS} times."),
        ))
    }

    /// Sends a request at most once.
    pub async fn write(
        &self,
        login: &Login,
        call: &Call,
        permit: Option<Arc<dyn Permit>>,
    ) -> Result<Reply, Setback> {
        self.exchange(login, call, permit).await.map_err(|error| setback(login, error))
    }

    async fn exchange(
        &self,
        login: &Login,
        call: &Call,
        permit: Option<Arc<dyn Permit>>,
    ) -> Result<Reply, TransportError> {
        let began = Instant::now();
        let result = timeout(call.timeout, self.exchange_untimed(login, call, permit))
            .await
            .unwrap_or(Err(TransportError::Timeout(call.timeout)));
        if let Some(durations) = &self.durations {
            durations.with_label_values(&[outcome(&result)]).observe(began.elapsed().as_secs_f64());
        }
        result
    }

    async fn exchange_untimed(
        &self,
        login: &Login,
        call: &Call,
        permit: Option<Arc<dyn Permit>>,
    ) -> Result<Reply, TransportError> {
        let mut request = Request::builder()
            .method(call.method.clone())
            .uri(call.url.as_str())
            .header(USER_AGENT, &self.user_agent)
            .header(ACCEPT, if call.expects_disk { BINARY } else { JSON })
            .header("odata-version", "4.0");
        if let Some((content_type, _)) = call.body {
            request = request.header(CONTENT_TYPE, content_type);
        }
        let body = RequestBody::new(call.body.clone().map(|(_, body)| body).unwrap_or_default(), permit);
        let mut request =
            request.body(body).map_err(|error| TransportError::ConnectFailed(error.to_string()))?;
        request.headers_mut().extend(call.headers.clone());

        let route = Route::new(Peer::Operator, login.trust.clone(), call.timeout);
        let (head, chunks) = self.transport.exchange(request, &route).await?.into_parts();
        let bytes = gather(chunks, if call.expects_disk { MAX_DISK_BYTES } else { MAX_REPLY_BYTES }).await?;
        let json = bytes.as_deref().filter(|json| json.len() <= MAX_REPLY_BYTES).unwrap_or_default();
        let body = serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json));
        let body = body.unwrap_or(Value::Null);
        Ok(Reply { url: call.url.clone(), status: head.status, headers: head.headers, body, bytes })
    }
}

fn register_durations(registry: &Registry) -> prometheus::Result<HistogramVec> {
    let options =
        HistogramOpts::new("ironlease_bmc_request_duration_seconds", "Time taken by requests to BMCs.");
    let durations = HistogramVec::new(options.buckets(DURATION_BUCKETS_SECS.to_vec()), &["outcome"])?;
    registry.register(Box::new(durations.clone()))?;
    Ok(durations)
}

fn outcome(result: &Result<Reply, TransportError>) -> &'static str {
    match result {
        Ok(reply) if reply.status.is_server_error() => "server_error",
        Ok(reply) if reply.status.is_client_error() => "refused",
        Ok(_) => "ok",
        Err(TransportError::Timeout(_)) => "timeout",
        Err(TransportError::Tls(_) | TransportError::TrustUnusable(_)) => "tls_failed",
        Err(TransportError::PermitLapsed) => "permit_lapsed",
        Err(_) => "unreachable",
    }
}

fn setback(login: &Login, error: TransportError) -> Setback {
    let detail = format!("The BMC at {} failed: {error}.", login.root.origin().ascii_serialization());
    match error {
        TransportError::PermitLapsed => Setback::PermitLapsed,
        TransportError::Timeout(_) => Setback::passing(Cause::BmcTimeout, detail),
        TransportError::Tls(_) => Setback::last(Cause::BmcTlsFailed, detail),
        TransportError::TrustUnusable(_) => Setback::last(
            Cause::DriverInfoInvalid,
            format!("driver_info.redfish_verify_ca is unusable: {error}."),
        ),
        TransportError::UnknownHost
        | TransportError::LookupFailed(_)
        | TransportError::ForbiddenAddress
        | TransportError::ConnectFailed(_)
        | TransportError::Dropped(_) => Setback::passing(Cause::BmcUnreachable, detail),
    }
}
