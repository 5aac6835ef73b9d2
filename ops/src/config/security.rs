//! The files of logins, TLS and encryption, and the rules for running without them.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use ironlease_api::access::{LoginFiles, Logins};
use ironlease_cluster::store::Keyring;
use prometheus::Registry;

use super::{Config, Settings};
use crate::reload::Files;
use crate::server;

pub(crate) struct Security {
    pub logins: Files<Logins, 3>,
    pub tls: Files<Arc<rustls::ServerConfig>, 2>,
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
            settings.allow_unauthenticated || logins.are_set() || listen.ip().is_loopback(),
            "the API has no login, and {listen} is not on loopback. Set --auth-htpasswd-file or \
             --auth-tokens-file, or pass --allow-unauthenticated if only trusted machines can reach it"
        );
        let [chain, key] = [&settings.tls_cert_file, &settings.tls_key_file];
        ensure!(chain.is_some() == key.is_some(), "TLS needs both tls.cert_file and tls.key_file");
        Ok(Self {
            logins,
            tls: Files::new("TLS certificate", "tls", [chain, key], |texts| {
                let [chain, key] = texts.each_ref().map(|text| text.as_deref().unwrap_or_default());
                server::tls_config(chain, key)
            })?,
            keys: Files::new("encryption key file", "keys", [&settings.encryption_key_file], |[text]| {
                text.as_deref().unwrap_or_default().parse().map_err(|why: String| anyhow!(why))
            })?,
        })
    }

    /// Adds the metric that says whose latest change could not be taken.
    pub fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        self.logins.register(registry)?;
        self.tls.register(registry)?;
        self.keys.register(registry)
    }
}

fn login_files(texts: &[Option<String>; 3]) -> LoginFiles<'_> {
    let [htpasswd, roles, tokens] = texts.each_ref().map(Option::as_deref);
    LoginFiles { htpasswd, roles, tokens }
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
