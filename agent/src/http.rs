//! The agent's HTTP clients.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ironlease_types::agent::{ErrorKind, Result};
use ironlease_types::{ImageUrl, UrlRefused, may_fetch_from};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};

const MAX_REDIRECTS: usize = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A conductor's image cache may be silent while it fetches the image itself.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// Which `https` servers to believe.
pub enum Trust {
    Anyone,
    Authorities(Vec<CertificateDer<'static>>),
}

/// Fetches by the same rule as a conductor: http(s) only, few redirects, no link-local address.
#[derive(Clone)]
pub struct ImageClient(pub(crate) Client);

impl ImageClient {
    pub fn new(trust: &Trust) -> Result<Self> {
        let redirects = Policy::custom(|attempt| match attempt.url().as_str().parse::<ImageUrl>() {
            Err(refused) => attempt.error(format!("the new address {refused}")),
            Ok(_) if attempt.previous().len() > MAX_REDIRECTS => {
                attempt.error(format!("there are more than {MAX_REDIRECTS} redirects"))
            }
            Ok(_) => attempt.follow(),
        });
        build(Client::builder().redirect(redirects).referer(false).dns_resolver(Arc::new(Fetchable)), trust)
            .map(Self)
    }
}

pub(crate) fn conductor_client(trust: &Trust) -> Result<Client> {
    build(Client::builder().redirect(Policy::none()).timeout(Duration::from_secs(30)), trust)
}

fn build(builder: ClientBuilder, trust: &Trust) -> Result<Client> {
    // reqwest looks for the process's provider when it makes a configuration itself.
    let _ = crypto().install_default();
    let builder = match trust {
        Trust::Anyone => builder.tls_danger_accept_invalid_certs(true),
        Trust::Authorities(authorities) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities.iter().cloned());
            let config = ClientConfig::builder_with_provider(crypto().into())
                .with_safe_default_protocol_versions()
                .map_err(|error| ErrorKind::Other.because(error.to_string()))?
                .with_root_certificates(roots)
                .with_no_client_auth();
            builder.tls_backend_preconfigured(config)
        }
    };
    builder
        .no_proxy()
        .user_agent(concat!("ironlease-agent/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .build()
        .map_err(|error| {
            ErrorKind::Other.because(format!("No HTTP client could be made: {}.", describe(error)))
        })
}

#[allow(deprecated, reason = "ring is the workspace's one provider")]
pub(crate) fn crypto() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// With its causes, and without its URL, which may hold a secret.
pub(crate) fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::new(error.without_url()))
}

struct Fetchable;

impl Resolve for Fetchable {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<SocketAddr> = found.filter(|address| may_fetch_from(address.ip())).collect();
            if allowed.is_empty() {
                return Err(UrlRefused::ForbiddenAddress.into());
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}
