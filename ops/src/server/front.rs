//! A conductor's ports, with the logins and the certificate that guard them.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use ironlease_api::access::{self, Arrival, Gate};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{Limits, Server, Tls};
use crate::config::Config;
use crate::os;

pub struct Front {
    pub url: String,
    /// Where machines and BMCs reach it.
    pub public_url: String,
    pub gate: Arc<Gate>,
    listener: TcpListener,
    machines_listener: Option<TcpListener>,
    tls: Tls,
    limits: Limits,
}

impl Front {
    /// Binds the ports, and follows the files on the current runtime.
    pub fn open(config: &Config) -> Result<Self> {
        let (security, host_name) = (&config.security, nix::unistd::gethostname()?.display().to_string());
        let settings = &config.settings;
        let mut names = settings.allowed_hosts.clone().unwrap_or_default();
        names.push(host_name.clone());
        names.extend(settings.public_url.as_ref().and_then(|url| url.host_str()).map(Into::into));
        let requests =
            access::Limits { requests: settings.limits_requests, queue_time: settings.limits_queue_time };
        let keystone =
            config.cloud.as_ref().filter(|_| settings.auth_keystone).map(|cloud| settings.keystone(cloud));
        let gate = Gate::new(security.logins.load()?, names, requests);
        let gate = Arc::new(gate.trusting(keystone.map(|keystone| Arc::new(keystone) as _)));
        let tls = Tls::new(security.tls.load()?.into());
        let (reloaded_gate, reloaded_tls) = (gate.clone(), tls.clone());
        security.logins.follow(move |logins| reloaded_gate.set_logins(logins))?;
        security.tls.follow(move |certificate| *reloaded_tls.write() = Some(certificate))?;

        let listener = os::listen(settings.listen)?;
        let machines_listener = settings.machine_listen.map(os::listen).transpose()?;
        let scheme = if security.tls.are_set() { "https" } else { "http" };
        let reachable = |scheme, address: SocketAddr| match address.ip().is_unspecified() {
            true => format!("{scheme}://{host_name}:{}", address.port()),
            false => format!("{scheme}://{address}"),
        };
        let public_url = match (&settings.public_url, &machines_listener) {
            (Some(url), _) => url.as_str().trim_end_matches('/').to_owned(),
            (None, Some(listener)) => reachable("http", listener.local_addr()?),
            (None, None) => reachable(scheme, listener.local_addr()?),
        };
        let url = format!("{scheme}://{}", listener.local_addr()?);
        let limits =
            Limits { connections: settings.limits_connections, header_time: settings.limits_header_time };
        Ok(Self { url, public_url, gate, listener, machines_listener, tls, limits })
    }

    pub async fn serve(self, router: Router, stopping: CancellationToken) {
        let server =
            Server { router, tls: self.tls, limits: self.limits, arrival: Arrival::default(), stopping };
        let arrival = Arrival { is_for_machines: true, ..Arrival::default() };
        let for_machines = Server { tls: Tls::default(), arrival, ..server.clone() };
        let for_machines = self.machines_listener.map(|listener| for_machines.run(listener));
        tokio::join!(server.run(self.listener), futures_util::future::OptionFuture::from(for_machines));
    }
}
