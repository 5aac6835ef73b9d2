//! Requests to a cloud's services, with the conductor's own token.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use ironlease_drivers::transport::{Peer, RequestBody, ResponseBody, Route, TransportError};
use ironlease_drivers::{Permit, Transport, gather};
use ironlease_types::{Sealed, Timestamp};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::Entry;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 16 << 20;
/// A login that has failed is not tried again at once: Keystone can lock the account.
const PAUSE_AFTER_SILENCE: Duration = Duration::from_secs(2);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(30);

/// By its type in Keystone's catalogue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Service {
    Identity,
    Image,
    Compute,
    Network,
    Baremetal,
}

impl Service {
    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "Keystone",
            Self::Image => "Glance",
            Self::Compute => "Nova",
            Self::Network => "Neutron",
            Self::Baremetal => "Ironic",
        }
    }

    /// The path of its API, which the catalogue may leave out. Nova's is always there.
    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::Image => "/v2",
            Self::Network => "/v2.0",
            Self::Identity | Self::Compute | Self::Baremetal => "",
        }
    }
}

/// Each is a sentence, and free of secrets.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CloudError {
    #[error("{} cannot be reached: {}.", .0.name(), .1)]
    Unreachable(Service, TransportError),
    #[error("Keystone refuses the conductor's login. Check its entry in clouds.yaml.")]
    LoginRefused,
    #[error("The catalogue has no endpoint of {} for the entry's region and interface.", .0.name())]
    NotInCatalogue(Service),
    #[error("{} answered {status}. {message}", service.name())]
    Answered { service: Service, status: StatusCode, message: String },
}

impl CloudError {
    pub(crate) fn status(&self) -> Option<StatusCode> {
        if let Self::Answered { status, .. } = self { Some(*status) } else { None }
    }
}

/// What a request carries. With a permit, it is not sent once that has lapsed.
#[derive(Clone)]
pub(crate) struct Body<'a> {
    pub json: &'a Value,
    pub permit: Option<Arc<dyn Permit>>,
}

impl<'a> Body<'a> {
    pub fn new(json: &'a Value) -> Self {
        Self { json, permit: None }
    }
}

struct Token {
    secret: Sealed,
    /// Keystone's description of it, with the catalogue.
    body: Value,
    renew_at: Instant,
    expires: SystemTime,
}

#[derive(Default)]
struct Login {
    token: Option<Arc<Token>>,
    /// Until when it stands.
    failure: Option<(Instant, CloudError)>,
}

pub struct Cloud {
    pub entry: Entry,
    transport: Arc<dyn Transport>,
    login: Mutex<Login>,
}

pub(crate) fn expiry(token: &Value) -> Option<SystemTime> {
    let second = token["expires_at"].as_str()?.parse::<Timestamp>().ok()?.as_second();
    UNIX_EPOCH.checked_add(Duration::from_secs(second.try_into().ok()?))
}

impl Cloud {
    pub fn new(entry: Entry, transport: Arc<dyn Transport>) -> Self {
        Self { entry, transport, login: Mutex::default() }
    }

    /// The conductor's own token, and what Keystone says of it.
    pub async fn own_token(&self) -> Result<(Sealed, Value), CloudError> {
        self.token(None).await.map(|token| (token.secret.clone(), token.body.clone()))
    }

    pub async fn endpoint(&self, service: Service) -> Result<String, CloudError> {
        self.endpoint_in(&*self.token(None).await?, service)
    }

    fn endpoint_in(&self, token: &Token, service: Service) -> Result<String, CloudError> {
        match service {
            Service::Identity => Ok(self.entry.auth_url.as_str().trim_end_matches('/').to_owned()),
            _ => self
                .entry
                .endpoint(service, &token.body["catalog"])
                .ok_or(CloudError::NotInCatalogue(service)),
        }
    }

    /// It is renewed at half its life, so that it outlasts an outage of Keystone. `refused` is not given again.
    async fn token(&self, refused: Option<&Arc<Token>>) -> Result<Arc<Token>, CloudError> {
        let mut login = self.login.lock().await;
        login.token.take_if(|token| token.expires <= SystemTime::now());
        let is_good = |token: &&Arc<Token>| refused.is_none_or(|refused| !Arc::ptr_eq(refused, token));
        let kept = login.token.as_ref().filter(is_good).cloned();
        let failure = match (&kept, &login.failure) {
            (Some(token), _) if Instant::now() < token.renew_at => return Ok(token.clone()),
            (_, Some((until, failure))) if Instant::now() < *until => failure.clone(),
            _ => match self.log_in().await {
                Ok(token) => return Ok(login.token.insert(Arc::new(token)).clone()),
                Err(failure) => {
                    let is_refusal = matches!(failure, CloudError::LoginRefused);
                    let pause =
                        if is_refusal || kept.is_some() { PAUSE_AFTER_REFUSAL } else { PAUSE_AFTER_SILENCE };
                    tracing::warn!(%failure, "cannot log in to Keystone");
                    login.failure = Some((Instant::now() + pause, failure.clone()));
                    failure
                }
            },
        };
        kept.ok_or(failure)
    }

    async fn log_in(&self) -> Result<Token, CloudError> {
        let (service, url) = (Service::Identity, format!("{}auth/tokens", self.entry.auth_url));
        let response = self
            .exchange(service, Method::POST, &url, HeaderMap::new(), Some(Body::new(&self.entry.login)))
            .await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            return Err(CloudError::LoginRefused);
        }
        let (status, secret) = (response.status(), response.headers().get("x-subject-token").cloned());
        let body = read(service, response).await?.get_mut("token").map(Value::take).unwrap_or_default();
        let secret = secret.and_then(|secret| secret.to_str().ok().map(Sealed::new));
        let no_token =
            || CloudError::Answered { service, status, message: "It has no token. Check auth_url.".into() };
        let (secret, expires) = secret.zip(expiry(&body)).ok_or_else(no_token)?;
        let life = expires.duration_since(SystemTime::now()).unwrap_or_default();
        Ok(Token { secret, body, renew_at: Instant::now() + life / 2, expires })
    }

    /// `path` is below the service's versioned root. Any status but a 401 that a new login mends is the caller's.
    pub(crate) async fn send(
        &self,
        service: Service,
        (method, path): (Method, &str),
        headers: HeaderMap,
        body: Option<Body<'_>>,
    ) -> Result<Response<ResponseBody>, CloudError> {
        let mut refused = None;
        loop {
            let token = self.token(refused.as_ref()).await?;
            let (url, mut headers) = (self.endpoint_in(&token, service)? + path, headers.clone());
            headers.extend(secret_header(token.secret.expose()).map(|value| (AUTH_TOKEN, value)));
            let response = self.exchange(service, method.clone(), &url, headers, body.clone()).await?;
            if response.status() != StatusCode::UNAUTHORIZED || refused.replace(token).is_some() {
                return Ok(response);
            }
        }
    }

    /// The JSON of a success.
    pub(crate) async fn call(
        &self,
        service: Service,
        request: (Method, &str),
        body: Option<Body<'_>>,
    ) -> Result<Value, CloudError> {
        read(service, self.send(service, request, HeaderMap::new(), body).await?).await
    }

    async fn exchange(
        &self,
        service: Service,
        method: Method,
        url: &str,
        headers: HeaderMap,
        body: Option<Body<'_>>,
    ) -> Result<Response<ResponseBody>, CloudError> {
        let request = Request::builder().method(method).uri(url);
        let request =
            body.iter().fold(request, |request, _| request.header(CONTENT_TYPE, "application/json"));
        let body = body.map(|body| RequestBody::new(body.json.to_string(), body.permit));
        let request = request.body(body.unwrap_or_default());
        let mut request = request.map_err(|_| CloudError::NotInCatalogue(service))?;
        request.headers_mut().extend(headers);
        let route = Route::new(Peer::Operator, self.entry.trust.clone(), REQUEST_TIMEOUT);
        in_time(service, self.transport.exchange(request, &route)).await
    }
}

const AUTH_TOKEN: http::HeaderName = http::HeaderName::from_static("x-auth-token");

pub(crate) fn secret_header(secret: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(secret).ok()?;
    value.set_sensitive(true);
    Some(value)
}

async fn in_time<T>(
    service: Service,
    work: impl Future<Output = Result<T, TransportError>>,
) -> Result<T, CloudError> {
    let done = timeout(REQUEST_TIMEOUT, work).await.unwrap_or(Err(TransportError::Timeout(REQUEST_TIMEOUT)));
    done.map_err(|error| CloudError::Unreachable(service, error))
}

/// The JSON of a success, which is null if it has none.
pub(crate) async fn read(service: Service, response: Response<ResponseBody>) -> Result<Value, CloudError> {
    let status = response.status();
    let bytes = in_time(service, gather(response.into_body(), MAX_ANSWER_BYTES)).await?;
    let body: Option<Value> = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let message = match body {
        Some(body) if status.is_success() => return Ok(body),
        None if status == StatusCode::NO_CONTENT => return Ok(Value::Null),
        None if status.is_success() => "That is not its JSON.",
        // Keystone's can quote a token.
        _ if service == Service::Identity => "",
        // Each service has its own name for the one member of an error.
        ref body => body
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .find_map(|(_, it)| it["message"].as_str())
            .unwrap_or_default(),
    };
    Err(CloudError::Answered { service, status, message: message.into() })
}
