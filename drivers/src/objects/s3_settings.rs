//! Builds an S3 client from the `AWS_*` variables. It has static credentials, so it never looks for others.

use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::{HttpClient, HttpConnector};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use url::Url;

use crate::transport::{Trust, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RETRIES: usize = 2;
const MAX_RETRY_TIME: Duration = Duration::from_secs(10);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(500);
const MAX_REGION_BYTES: usize = 63;
const MAX_ENDPOINT_BYTES: usize = 2048;

pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// `object_store` panics on what a header or a URL cannot hold, so each value is checked here.
pub fn client(bucket: &str, environment: Environment) -> Result<AmazonS3, String> {
    let required = |name| {
        first_set(environment, &[name])?.ok_or_else(|| {
            format!("{name} is not set; an S3 image store needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        })
    };
    let backoff = BackoffConfig { max_backoff: MAX_RETRY_PAUSE, ..BackoffConfig::default() };
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_access_key_id(required("AWS_ACCESS_KEY_ID")?)
        .with_secret_access_key(required("AWS_SECRET_ACCESS_KEY")?)
        // Not every server that speaks S3 has the bulk call.
        .with_config(AmazonS3ConfigKey::DisableBulkDelete, "true")
        .with_retry(RetryConfig { backoff, max_retries: MAX_RETRIES, retry_timeout: MAX_RETRY_TIME });
    if let Some(token) = first_set(environment, &["AWS_SESSION_TOKEN"])? {
        builder = builder.with_token(token);
    }
    if let Some(region) = first_set(environment, &["AWS_REGION", "AWS_DEFAULT_REGION"])? {
        let is_plain = region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_plain || region.len() > MAX_REGION_BYTES || region.to_ascii_lowercase().starts_with("xn--") {
            return Err("AWS_REGION (or AWS_DEFAULT_REGION) must be a name such as us-east-1".into());
        }
        builder = builder.with_region(region);
    }
    let bundle = environment("AWS_CA_BUNDLE").filter(|path| !path.is_empty());
    let mut trust = bundle.map_or(Trust::SystemRoots, |path| Trust::Authorities(path.into()));
    if let Some(text) = first_set(environment, &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"])?
    {
        let endpoint = parse_endpoint(&text).ok_or(
            "AWS_ENDPOINT_URL (or AWS_ENDPOINT_URL_S3) must be an http or https URL without a login or query",
        )?;
        if endpoint.scheme() == "http" {
            // Plain HTTP must work on a host that has no certificates to load.
            trust = Trust::Anyone;
        }
        builder = builder.with_endpoint(endpoint);
    }
    let built = builder.with_http_connector(Connector::new(&trust)?).build();
    built.map_err(|error| format!("the S3 image store cannot be set up: {error}"))
}

/// An empty variable counts as one that is not set.
fn first_set(environment: Environment, names: &[&str]) -> Result<Option<String>, String> {
    let set = |name: &&str| {
        environment(name).filter(|value| !value.is_empty()).map(|value| (name.to_string(), value))
    };
    match names.iter().find_map(set) {
        Some((name, value)) if !value.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Err(format!("{name} holds a space, a line break or a character that is not ASCII; remove it"))
        }
        found => Ok(found.map(|(_, value)| value)),
    }
}

fn parse_endpoint(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
            && url.as_str().len() <= MAX_ENDPOINT_BYTES
            && url.as_str().parse::<http::Uri>().is_ok()
    })
}

/// Gives `object_store` our client. `object_store`'s own connector needs a process-wide crypto provider.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl Connector {
    fn new(trust: &Trust) -> Result<Self, String> {
        let tls = tls::client_config(trust).map_err(|error| {
            format!("no CAs can be loaded for S3: {error}; point AWS_CA_BUNDLE at a PEM file of them")
        })?;
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent(crate::USER_AGENT)
            .no_proxy()
            // A redirect would carry the session token to another host.
            .redirect(reqwest::redirect::Policy::none())
            .http1_only()
            .connect_timeout(CONNECT_TIMEOUT);
        builder.build().map(Self).map_err(|error| format!("the S3 client cannot be set up: {error}"))
    }
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}
