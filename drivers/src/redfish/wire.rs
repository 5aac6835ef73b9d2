//! One timed, bounded and measured request to a BMC.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, Method, Request, StatusCode};
use ironlease_types::Cause;
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use super::reply::Reply;
use super::sessions::Account;
use super::settings::{Login, resolve};
use super::{Pass, PassError};
use crate::drivers::Wiring;
use crate::durations::Durations;
use crate::gate::Caller;
use crate::gather::gather;
use crate::transport::{Peer, RequestBody, Route, Transport, TransportError, header_text, within};
use crate::{Permit, Terms, action_loop};

const MAX_REPLY_BYTES: usize = 1 << 20;
const JSON: &str = "application/json";
const MAX_REDIRECTS: usize = 3;

#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    body: Option<Bytes>,
    pub max_json_bytes: usize,
    pub timeout: Duration,
    /// `None` for a logout, which no refusal holds back.
    pub caller: Option<Caller>,
    /// Set once it may have reached the BMC and no answer has come. Clones share it.
    pub is_unanswered: Arc<AtomicBool>,
}

impl Call {
    pub fn new(method: Method, url: Url, timeout: Duration) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: None,
            max_json_bytes: MAX_REPLY_BYTES,
            timeout,
            caller: None,
            is_unanswered: Arc::default(),
        }
    }

    pub fn with_body(self, body: Value) -> Self {
        Self { body: Some(body.to_string().into()), ..self }
    }
}

pub struct Wire {
    transport: Arc<dyn Transport>,
    user_agent: String,
    durations: Durations,
}

impl Wire {
    pub fn new(wiring: &Wiring) -> Self {
        let user_agent = wiring.user_agent.chars().filter(|c| c.is_ascii_graphic() || *c == ' ').collect();
        Self { transport: wiring.transport.clone(), user_agent, durations: wiring.durations.clone() }
    }

    /// For a request that is safe to repeat. It follows redirects within the BMC's origin.
    pub async fn read(&self, account: &Account, mut call: Call) -> Pass<Reply> {
        for _ in 0..=MAX_REDIRECTS {
            let reply = match self.exchange(account, &call, None).await? {
                // Some BMCs cut a kept-alive connection when it is used again.
                Err(TransportError::Dropped(_)) => self.exchange(account, &call, None).await?,
                first => first,
            };
            let reply = reply.map_err(|error| pass_error(&account.login, error))?;
            let location = header_text(&reply.headers, "location");
            let Some(location) = location.filter(|_| reply.status.is_redirection()) else {
                return Ok(reply);
            };
            call.url = resolve(&call.url, location).ok_or_else(|| {
                let detail =
                    "The BMC redirects to another scheme, host or port, where its login is not sent.";
                PassError::fatal(Cause::BmcBadReply, detail)
            })?;
        }
        Err(PassError::transient(
            Cause::BmcBadReply,
            format!("The BMC redirects more than {MAX_REDIRECTS} times."),
        ))
    }

    /// Sends a request at most once. A command has `terms`, under which it gets its permit.
    pub async fn write(&self, account: &Account, call: &Call, terms: Option<&Terms>) -> Pass<Reply> {
        self.exchange(account, call, terms).await?.map_err(|error| pass_error(&account.login, error))
    }

    async fn exchange(
        &self,
        Account { login, gate, .. }: &Account,
        call: &Call,
        terms: Option<&Terms>,
    ) -> Pass<Result<Reply, TransportError>> {
        gate.in_turn(call.timeout, async {
            call.caller.map_or(Ok(()), |caller| gate.admit(caller))?;
            // A permit is short, so it is asked for when the wait is over.
            let permit = match terms {
                Some(terms) => Some(action_loop::permit(terms).await?),
                None => None,
            };
            let began = Instant::now();
            let result = within(call.timeout, self.exchange_untimed(login, call, permit.clone())).await;
            drop(permit);
            let is_unanswered =
                matches!(result, Err(TransportError::Timeout(_) | TransportError::Dropped(_)));
            call.is_unanswered.fetch_or(is_unanswered, Ordering::Relaxed);
            self.durations.observe(outcome(&result), began);
            match (&result, call.caller.filter(|_| call.headers.contains_key(AUTHORIZATION))) {
                (Ok(reply), Some(caller)) if reply.status == StatusCode::UNAUTHORIZED => {
                    gate.note_refusal(caller)
                }
                (Ok(reply), Some(caller)) if reply.status.is_success() => gate.note_acceptance(caller),
                _ => {}
            }
            Ok(result)
        })
        .await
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
            .header(ACCEPT, JSON)
            .header("odata-version", "4.0");
        if call.body.is_some() {
            request = request.header(CONTENT_TYPE, JSON);
        }
        let body = RequestBody::new(call.body.clone().unwrap_or_default(), permit);
        let mut request =
            request.body(body).map_err(|error| TransportError::ConnectFailed(error.to_string()))?;
        request.headers_mut().extend(call.headers.clone());

        let route = Route::new(Peer::Operator, login.trust.clone(), call.timeout);
        let (head, chunks) = self.transport.exchange(request, &route).await?.into_parts();
        let bytes = gather(chunks, call.max_json_bytes).await?;
        let json = bytes.as_deref().unwrap_or_default();
        let body = serde_json::from_str(&encoding_rs::UTF_8.decode(json).0).unwrap_or(Value::Null);
        Ok(Reply { url: call.url.clone(), status: head.status, headers: head.headers, body, bytes })
    }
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

fn pass_error(login: &Login, error: TransportError) -> PassError {
    let detail = format!("The BMC at {} failed: {error}.", login.root.origin().ascii_serialization());
    match error {
        TransportError::PermitLapsed => PassError::PermitLapsed,
        TransportError::Timeout(_) => PassError::transient(Cause::BmcTimeout, detail),
        TransportError::Exhausted(_) => PassError::transient(Cause::ConductorFailed, detail),
        TransportError::Tls(_) => PassError::fatal(Cause::BmcTlsFailed, detail),
        TransportError::TrustUnusable(_) => PassError::fatal(
            Cause::DriverInfoInvalid,
            format!("driver_info.redfish_verify_ca is unusable: {error}."),
        ),
        TransportError::UnknownHost
        | TransportError::LookupFailed(_)
        | TransportError::ForbiddenAddress
        | TransportError::ConnectFailed(_)
        | TransportError::Dropped(_) => PassError::transient(Cause::BmcUnreachable, detail),
    }
}
