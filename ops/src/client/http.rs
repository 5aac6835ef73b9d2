//! A client of one conductor's API.

use std::fmt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ironlease_types::Fault;
use ironlease_types::secret::mask_url;
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Certificate, Method, RequestBuilder, StatusCode};
use serde_json::Value;

use super::output::hint_line;
use crate::config::parse;
use crate::text_file;

/// No answer, and no event stream with its keep-alives, is silent for longer.
const READ_TIMEOUT: Duration = Duration::from_mins(3);

#[derive(Clone)]
pub struct Client {
    url: String,
    http: reqwest::Client,
    login: Option<Login>,
}

/// How a client logs in. It holds a secret, so it has no `Debug`.
#[derive(Clone)]
enum Login {
    Token(String),
    Password { username: String, password: String },
}

/// An answer that was not a success, or an operation that ended with a hint.
#[derive(Debug)]
pub struct Failure {
    pub status: Option<StatusCode>,
    /// A problem document or a resource, either of which may have a `hint`.
    pub body: Value,
}

impl Failure {
    /// The status of the answer that an error is, if it is one.
    pub fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
        error.downcast_ref::<Self>()?.status
    }

    pub(crate) fn fault(&self) -> Fault {
        match self.body["hint"]["fault"].as_str().or(self.body["fault"].as_str()) {
            Some(stated) => stated.parse().unwrap_or(Fault::Service),
            None if self.body["code"] == "still_broken" => Fault::Host,
            None if self.status.is_some_and(|status| status.is_client_error()) => Fault::Client,
            None => Fault::Service,
        }
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self.fault() {
            Fault::Client => 3,
            Fault::Host => 4,
            Fault::Service => 5,
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ironic =
            self.body["error_message"].as_str().and_then(|inner| serde_json::from_str::<Value>(inner).ok());
        let ironic = ironic.unwrap_or_default();
        let (fleet, heat) = (&self.body["detail"], &self.body["error"]["message"]);
        let text =
            [fleet, &ironic["faultstring"], &ironic["description"], heat].into_iter().find_map(Value::as_str);
        match (hint_line(&self.body["hint"]).as_deref().or(text), self.status) {
            (Some(text), _) => f.write_str(text),
            (None, Some(status)) => write!(
                f,
                "the server answered {status}; is it an Ironlease conductor, and does it need https://?"
            ),
            (None, None) => f.write_str("the operation failed"),
        }
    }
}

impl std::error::Error for Failure {}

/// An HTTP client that uses no proxy.
pub(crate) fn direct_client() -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the workspace's one provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy()
}

/// A login must not follow a redirect to another server.
fn follow_within_origin(attempt: Attempt) -> Action {
    const MAX_REDIRECTS: usize = 10;
    let stays = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    if stays && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
}

impl Client {
    /// Trusts the system's certificate authorities, and does not log in.
    pub fn new(url: &str) -> Result<Self> {
        Self::build(url, None)
    }

    /// Trusts only the certificate authorities in a PEM file.
    pub fn trusting(url: &str, ca_file: &Path) -> Result<Self> {
        let pem = text_file::read_lossy(ca_file, text_file::MAX_BYTES)?.0;
        let authorities = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
        ensure!(!authorities.is_empty(), "{} holds no certificate; give a PEM file", ca_file.display());
        Self::build(url, Some(authorities))
    }

    pub fn with_token(self, token: &str) -> Self {
        Self { login: Some(Login::Token(token.trim().to_owned())), ..self }
    }

    pub fn with_password(self, username: &str, password: &str) -> Self {
        Self { login: Some(Login::Password { username: username.into(), password: password.into() }), ..self }
    }

    /// A client with a command's login: a token, a user name and a password, each perhaps unset or empty.
    pub(crate) fn logging_in(url: &str, ca_file: Option<&Path>, login: [&Option<String>; 3]) -> Result<Self> {
        let client = ca_file.map_or_else(|| Self::new(url), |ca_file| Self::trusting(url, ca_file))?;
        Ok(match login.map(|text| text.as_deref().filter(|text| !text.is_empty())) {
            [_, Some(username), Some(password)] => client.with_password(username, password),
            [_, Some(_), None] => {
                bail!("a user name is given without a password; see --help for its variable")
            }
            [Some(token), None, _] => client.with_token(token),
            [None, None, Some(_)] => {
                bail!("a password is given without a user name; see --help for its variable")
            }
            [None, None, None] => client,
        })
    }

    fn build(url: &str, authorities: Option<Vec<Certificate>>) -> Result<Self> {
        let parsed = parse::http_url(url).context("the conductor's URL is invalid")?;
        let mut http = direct_client()
            .redirect(Policy::custom(follow_within_origin))
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(READ_TIMEOUT);
        // Loading the system's certificates would take longer than most commands do.
        if let Some(authorities) = authorities.or_else(|| (parsed.scheme() == "http").then(Vec::new)) {
            http = http.tls_certs_only(authorities);
        }
        Ok(Self { url: url.trim().trim_end_matches('/').to_owned(), http: http.build()?, login: None })
    }

    /// The same login and authorities, at another conductor.
    pub fn at(&self, url: &str) -> Result<Self> {
        let scheme =
            parse::http_url(url).context("the other conductor's URL is invalid")?.scheme().to_owned();
        ensure!(
            self.url.starts_with(&format!("{scheme}:")),
            "the conductors' URLs must all be http, or all https"
        );
        Ok(Self { url: url.trim().trim_end_matches('/').to_owned(), ..self.clone() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        let request = request.header("X-OpenStack-Ironic-API-Version", "latest");
        match &self.login {
            None => request,
            // An Ironic behind Keystone reads only the second header.
            Some(Login::Token(token)) => request.bearer_auth(token).header("X-Auth-Token", token),
            Some(Login::Password { username, password }) => request.basic_auth(username, Some(password)),
        }
    }

    /// An error is a [`Failure`] if the conductor answered.
    pub async fn send(&self, request: RequestBuilder) -> Result<reqwest::Response> {
        let response = request.send().await.map_err(reqwest::Error::without_url).with_context(|| {
            let trust = if self.url.starts_with("https") {
                ", and IRONLEASE_CA_FILE for a private authority"
            } else {
                ""
            };
            format!("cannot reach a conductor at {} (set --url or IRONLEASE_URL{trust})", mask_url(&self.url))
        })?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        Err(Failure { status: Some(status), body: response.json().await.unwrap_or_default() }.into())
    }

    /// An empty answer reads as null.
    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let request = self.request(method, path);
        let bytes = self.send(body.iter().fold(request, RequestBuilder::json)).await?.bytes().await?;
        if bytes.is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_slice(&bytes)
            .context("the answer is not JSON; is the server an Ironlease conductor?")
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, path, Some(body)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::PUT, path, Some(body)).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::PATCH, path, Some(body)).await
    }

    pub async fn delete(&self, path: &str) -> Result<Value> {
        self.call(Method::DELETE, path, None).await
    }

    /// Every page of a list, whose items are under the last word of its path.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let route = path.split('?').next().unwrap_or_default();
        let plural = route.trim_end_matches("/detail").rsplit('/').next().unwrap_or_default();
        let (mut items, mut next) = (Vec::new(), Some(path.to_owned()));
        while let Some(path) = next {
            let mut page = self.get(&path).await?;
            let listed = page.get_mut(plural).and_then(Value::as_array_mut);
            items.append(listed.context("the answer is not a list")?);
            next = page["next"].as_str().and_then(|url| Some(format!("{route}?{}", url.split_once('?')?.1)));
        }
        Ok(items)
    }
}
