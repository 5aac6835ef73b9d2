//! The files of logins, TLS and encryption, and the rules for running without them.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use ironlease_api::access::{LoginFiles, Logins};
use ironlease_cluster::store::Keyring;
use prometheus::Registry;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Config, Settings};
use crate::reload::Files;

pub(crate) struct Security {
    pub logins: Files<Logins, 3>,
    pub tls: Files<Arc<ServerConfig>, 2>,
    pub keys: Files<Keyring, 1>,
}

impl Security {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let Settings { auth_htpasswd_file: users, auth_roles_file: roles, listen, .. } = settings;
        ensure!(
            users.is_some() || roles.is_none(),
            "auth.roles_file gives roles to users; set auth.htpasswd_file too"
        );
        let paths = [users, roles, &settings.auth_tokens_file];
        let parse = |texts: &_| Logins::parse(&login_files(texts)).map_err(|why| anyhow!(why));
        // Keeping the former logins would keep those that the change has revoked.
        let logins = Files::new("login files", "logins", paths, parse)?
            .salvaged_by(|texts| Logins::from_valid_lines(&login_files(texts)));
        ensure!(
            settings.allow_unauthenticated
                || logins.are_set()
                || settings.auth_keystone
                || listen.ip().is_loopback(),
            "the API has no login, and {listen} is not on loopback. Set --auth-htpasswd-file or \
             --auth-tokens-file, or pass --allow-unauthenticated if only trusted machines can reach it"
        );
        let [chain, key] = [&settings.tls_cert_file, &settings.tls_key_file];
        ensure!(chain.is_some() == key.is_some(), "TLS needs both tls.cert_file and tls.key_file");
        Ok(Self {
            logins,
            tls: Files::new("TLS certificate", "tls", [chain, key], tls_config)?,
            keys: Files::new("encryption key file", "keys", [&settings.encryption_key_file], |[text]| {
                text.as_deref().unwrap_or_default().parse().map_err(|why: String| anyhow!(why))
            })?,
        })
    }

    /// Adds the metric that says whose latest change could not be taken.
    pub fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        let gauges = [&self.logins.has_failed, &self.tls.has_failed, &self.keys.has_failed];
        gauges.into_iter().try_for_each(|gauge| registry.register(Box::new(gauge.clone())))
    }
}

fn login_files(texts: &[Option<String>; 3]) -> LoginFiles<'_> {
    let [htpasswd, roles, tokens] = texts.each_ref().map(Option::as_deref);
    LoginFiles { htpasswd, roles, tokens }
}

/// A server's TLS settings, from PEM. The parser's messages are dropped, because they can quote a key.
fn tls_config(texts: &[Option<String>; 2]) -> Result<Arc<ServerConfig>> {
    let [chain, key] = texts.each_ref().map(|text| text.as_deref().unwrap_or_default());
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain =
        chain.ok().filter(|chain| !chain.is_empty()).context("tls.cert_file has no PEM certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok();
    let key = key.context("tls.key_file has no PEM private key, or one with a passphrase")?;
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the workspace's one provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.context("tls.key_file must have the key of the first certificate in tls.cert_file")?))
}

impl Config {
    /// Checks that secrets leave this machine unencrypted only by choice. Whatever writes them calls it first.
    pub fn require_key_for_remote_etcd(&self) -> Result<()> {
        let is_remote = self.etcd.iter().flat_map(|etcd| &etcd.endpoints).any(|url| is_off_loopback(url));
        ensure!(
            !is_remote || self.security.keys.are_set() || self.settings.allow_unencrypted,
            "etcd is not on loopback, and would get BMC passwords and other secrets unencrypted. Give every \
             conductor one --encryption-key-file, which `ironlease key new > keys` makes, or pass \
             --allow-unencrypted to store them as they are"
        );
        Ok(())
    }
}

/// Whether an endpoint is off loopback as written: any name but `localhost` can come to lead elsewhere.
/// The store refuses what is no URL.
fn is_off_loopback(endpoint: &str) -> bool {
    let is_loopback = |host: &str| host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback());
    let host = endpoint.parse::<hyper::Uri>().map(|uri| uri.host().unwrap_or_default().to_lowercase());
    host.is_ok_and(|host| host != "localhost" && !is_loopback(host.trim_matches(['[', ']'])))
}
