//! Logins, TLS, encryption and limits.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ironlease_api::access::{self, LoginFiles, Logins};
use ironlease_cluster::store::Keyring;

use super::parse;
use super::sources::Texts;
use crate::reload::Files;
use crate::server;

pub(crate) struct Security {
    pub logins: Files<Logins, 3>,
    pub tls: Files<Arc<rustls::ServerConfig>, 2>,
    pub keys: Files<Keyring, 1>,
    pub allowed_hosts: Vec<String>,
    pub machine_listen: Option<SocketAddr>,
    pub requests: access::Limits,
    pub connections: server::Limits,
}

impl Security {
    pub(super) fn load(texts: &Texts, listen: SocketAddr) -> Result<Self> {
        let path = |key| texts.optional(key, parse::text);
        let [users, roles, tokens] =
            [path("auth.htpasswd_file")?, path("auth.roles_file")?, path("auth.tokens_file")?];
        ensure!(
            users.is_some() || roles.is_none(),
            "auth.roles_file gives roles to users; set auth.htpasswd_file too"
        );
        let logins = Files::new("login files", [users, roles, tokens], |texts| {
            let [htpasswd, roles, tokens] = texts.each_ref().map(Option::as_deref);
            Logins::parse(&LoginFiles { htpasswd, roles, tokens }).map_err(|why| anyhow!(why))
        });
        ensure!(
            texts.get("allow_unauthenticated", parse::switch)?
                || logins.are_set()
                || listen.ip().is_loopback(),
            "the API has no login, and {listen} is not on loopback. Set --auth-htpasswd-file or \
             --auth-tokens-file, or pass --allow-unauthenticated if only trusted machines can reach it"
        );
        let [chain, key] = [path("tls.cert_file")?, path("tls.key_file")?];
        ensure!(chain.is_some() == key.is_some(), "TLS needs both tls.cert_file and tls.key_file");
        Ok(Self {
            logins,
            tls: Files::new("TLS certificate", [chain, key], |texts| {
                let [chain, key] = texts.each_ref().map(|text| text.as_deref().unwrap_or_default());
                server::tls_config(chain, key)
            }),
            keys: Files::new("encryption key file", [path("encryption.key_file")?], |[text]| {
                text.as_deref().unwrap_or_default().parse().map_err(|why: String| anyhow!(why))
            }),
            allowed_hosts: texts.optional("allowed_hosts", parse::list)?.unwrap_or_default(),
            machine_listen: texts.optional("machine_listen", parse::address)?,
            requests: access::Limits {
                requests: texts.get("limits.requests", parse::count(1))?,
                queue_time: texts.get("limits.queue_time", parse::duration(Duration::ZERO))?,
            },
            connections: server::Limits {
                connections: texts.get("limits.connections", parse::count(1))?,
                header_time: texts.get("limits.header_time", parse::duration(Duration::from_millis(100)))?,
            },
        })
    }
}
