//! One timed, bounded and measured request to a BMC.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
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
use crate::Permit;
use crate::transport::{Peer, RequestBody, Route, Transport, TransportError, header_text};

const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 3;
const DURATION_BUCKETS_SECS: [f64; 11] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Value>,
    pub timeout: Duration,
}

impl Call {
    pub fn new(method: Method, url: Url, timeout: Duration) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: None, timeout }
    }

    pub fn with_body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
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
            .header(ACCEPT, "application/json")
            .header("odata-version", "4.0");
        if call.body.is_some() {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        let body = RequestBody::new(call.body.as_ref().map(Value::to_string).unwrap_or_default(), permit);
        let mut request =
            request.body(body).map_err(|error| TransportError::ConnectFailed(error.to_string()))?;
        request.headers_mut().extend(call.headers.clone());

        let route = Route::new(Peer::Operator, login.trust.clone(), call.timeout);
        let (head, mut chunks) = self.transport.exchange(request, &route).await?.into_parts();
        let mut bytes = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            if bytes.len() + chunk.len() > MAX_REPLY_BYTES {
                bytes.clear();
                break;
            }
            bytes.extend_from_slice(&chunk);
        }
        let body = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
        let body = body.unwrap_or(Value::Null);
        Ok(Reply { url: call.url.clone(), status: head.status, headers: head.headers, body })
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
