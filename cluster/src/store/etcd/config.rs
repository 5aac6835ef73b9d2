//! The settings of an etcd store, and everything that can be checked without connecting.

use std::path::{Path, PathBuf};
use std::time::Duration;

use etcd_client::ConnectOptions;
use http::Uri;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::failure::with_causes;
use crate::store::StoreError;

/// etcd closes a connection that pings more often than every 5 s.
const PING_INTERVAL: Duration = Duration::from_secs(6);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_CALL_TIMEOUT: Duration = Duration::from_secs(3600);

/// How to reach etcd. Not `Debug`, because it holds a password.
#[derive(Clone)]
pub struct EtcdConfig {
    /// Client URLs. A bare `host:port` means `https` if a TLS file is set, and `http` otherwise.
    pub endpoints: Vec<String>,
    /// Keys are stored as `<prefix>/<key>`.
    pub prefix: String,
    /// Without one, `https` trusts the system's certificates.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<String>,
    /// For one call, with its attempts on every endpoint.
    pub call_timeout: Duration,
}

impl EtcdConfig {
    pub(super) fn checked_options(&self) -> Result<ConnectOptions, StoreError> {
        let options = ConnectOptions::new().with_require_leader(true);
        match (&self.username, &self.password) {
            (Some(username), Some(password)) => Ok(options.with_user(username, password)),
            (None, None) => Ok(options),
            _ => rejected("etcd's user name and password go together: set both, or neither"),
        }
    }

    pub(super) fn checked_call_timeout(&self) -> Result<Duration, StoreError> {
        if self.call_timeout.is_zero() || self.call_timeout > MAX_CALL_TIMEOUT {
            return rejected(format!("set etcd's call timeout above 0 and to at most {MAX_CALL_TIMEOUT:?}"));
        }
        Ok(self.call_timeout)
    }

    pub(super) fn checked_endpoints(&self) -> Result<Vec<Endpoint>, StoreError> {
        if self.endpoints.is_empty() {
            return rejected("no etcd endpoint is set: give at least one, such as http://127.0.0.1:2379");
        }
        self.endpoints.iter().map(|text| self.endpoint(text.trim())).collect()
    }

    fn endpoint(&self, text: &str) -> Result<Endpoint, StoreError> {
        if text.contains('@') {
            return rejected("an etcd endpoint holds a login: use the user name and password settings");
        }
        let has_tls_files = self.ca_file.is_some() || self.cert_file.is_some() || self.key_file.is_some();
        let (scheme, address) =
            text.split_once("://").unwrap_or((if has_tls_files { "https" } else { "http" }, text));
        let uri = format!("{scheme}://{address}")
            .parse::<Uri>()
            .ok()
            .filter(|uri| matches!(scheme, "http" | "https") && uri.port().is_some() && uri.path() == "/");
        let Some(uri) = uri else {
            return rejected(format!("{text:?} is not an etcd endpoint: write it as https://host:2379"));
        };
        // A certificate names an IPv6 address without the URL's brackets.
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let endpoint =
            Endpoint::from(uri).http2_keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_TIMEOUT);
        match scheme {
            "https" => endpoint.tls_config(self.tls()?.domain_name(host)).or_else(|error| {
                rejected(format!(
                    "cannot set up TLS for {text} ({}): check the CA file, and that the key belongs to \
                     the certificate",
                    with_causes(&error)
                ))
            }),
            _ if has_tls_files => {
                rejected(format!("TLS files are set, but {text} is unencrypted: use https, or unset them"))
            }
            _ => Ok(endpoint),
        }
    }

    fn tls(&self) -> Result<ClientTlsConfig, StoreError> {
        let read_certificate = read_pem::<CertificateDer>;
        let tls = ClientTlsConfig::new();
        let tls = match &self.ca_file {
            Some(path) => {
                tls.ca_certificate(Certificate::from_pem(read_certificate(path, "CA certificate")?))
            }
            None => tls.with_native_roots(),
        };
        match (&self.cert_file, &self.key_file) {
            (Some(certificate), Some(key)) => Ok(tls.identity(Identity::from_pem(
                read_certificate(certificate, "client certificate")?,
                read_pem::<PrivateKeyDer>(key, "client key")?,
            ))),
            (None, None) => Ok(tls),
            _ => rejected("etcd's client certificate and key go together: set both files, or neither"),
        }
    }
}

fn read_pem<T: PemObject>(path: &Path, what: &str) -> Result<Vec<u8>, StoreError> {
    let problem = match std::fs::read(path) {
        Ok(pem) if T::from_pem_slice(&pem).is_ok() => return Ok(pem),
        Ok(_) => "it holds none. Give an unencrypted PEM file".to_owned(),
        Err(error) => format!("{error}. Check the path and its permissions"),
    };
    rejected(format!("cannot read etcd's {what} from {}: {problem}", path.display()))
}

fn rejected<T>(message: impl Into<String>) -> Result<T, StoreError> {
    Err(StoreError::Rejected(message.into()))
}
