//! The gate that every routed request passes: who sent it, whether they may, and whether there is
//! room for it.

mod admission;
mod browsers;
mod grant;
mod issuer;
mod logins;
mod pace;
mod passwords;
pub(crate) mod policy;
mod shares;
mod weight;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{ConnectInfo, Request};
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use parking_lot::RwLock;

use self::admission::Admission;
pub use self::admission::Limits;
pub(crate) use self::admission::{open_stream, step_aside, turn_at_log};
pub use self::grant::Grant;
pub use self::issuer::{Holder, Issuer};
pub(crate) use self::logins::{Caller, Lapse};
pub use self::logins::{LoginFiles, Logins, token_line};
pub use self::pace::{Pace, Stall};
use self::policy::Rule;
use self::shares::Client;
pub(crate) use self::shares::Permit;
use crate::Api;
use crate::error::{Answer, ApiError};
use crate::route::Route;

/// How a request came in. The server puts it among the request's extensions.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    /// It came on the port without TLS that serves only what needs no login.
    pub is_for_machines: bool,
    /// It came on a connection that there is no room for.
    pub is_beyond_limit: bool,
}

/// The address that a request came from.
pub(crate) fn peer(request: &Parts) -> IpAddr {
    let peer = request.extensions.get::<ConnectInfo<SocketAddr>>();
    peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip().to_canonical())
}

#[derive(Default)]
pub struct Gate {
    /// Who may log in. With `None`, every caller is an admin.
    logins: RwLock<Option<Arc<Logins>>>,
    /// Is asked about the tokens that those logins lack.
    issuer: Option<Arc<dyn Issuer>>,
    /// The names by which a browser may reach an API that has no login.
    host_names: Vec<String>,
    admission: Admission,
}

impl Gate {
    pub fn new(logins: Option<Logins>, host_names: Vec<String>, limits: Limits) -> Self {
        let (logins, admission) = (RwLock::new(logins.map(Arc::new)), Admission::new(limits));
        Self { logins, issuer: None, host_names, admission }
    }

    /// With an issuer every caller must log in, whether or not there are files of logins.
    pub fn trusting(mut self, issuer: Option<Arc<dyn Issuer>>) -> Self {
        if issuer.is_some() {
            self.logins
                .get_mut()
                .get_or_insert_with(|| Logins::from_valid_lines(&LoginFiles::default()).into());
        }
        Self { issuer, ..self }
    }

    pub fn set_logins(&self, logins: Logins) {
        if let Some(former) = self.logins.write().replace(Arc::new(logins)) {
            former.revoke();
        }
    }

    /// Answers a request for `route`, or refuses it.
    pub(crate) async fn guard(&self, api: &Arc<Api>, route: &Route, request: Request) -> Response {
        self.pass(api, route, request).await.unwrap_or_else(|refusal| {
            let mut response = refusal.into_response();
            if response.status() == StatusCode::UNAUTHORIZED {
                for challenge in
                    ["Basic realm=\"Ironlease\", charset=\"UTF-8\"", "Bearer realm=\"Ironlease\""]
                {
                    response.headers_mut().append(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
                }
            }
            response
        })
    }

    async fn pass(&self, api: &Arc<Api>, route: &Route, request: Request) -> Answer {
        let (mut parts, body) = request.into_parts();
        let (rule, logins) = (route.rule, self.logins.read().clone());
        match parts.extensions.get() {
            Some(Arrival { is_beyond_limit: true, .. }) if rule.lane().is_some() => {
                let message = "This conductor has too many connections. Nothing was changed; retry, here or on another.";
                return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message));
            }
            Some(Arrival { is_for_machines: true, .. }) if rule.needs_login() => {
                let message = "This port serves only machines. Use the conductor's --listen address.";
                return Err(ApiError::new(StatusCode::FORBIDDEN, "machines_only", message));
            }
            _ => {}
        }
        // A machine's firmware may pass for a browser, and what it fetches has a secret in its URL.
        if !matches!(rule, Rule::Media) {
            browsers::check(&parts, logins.is_none().then_some(&self.host_names))?;
        }
        let mut client = Client::Address(peer(&parts));
        if let Some(logins) = logins.filter(|_| rule.needs_login()) {
            let caller = logins.identify(&parts.headers, self.issuer.as_deref()).await?;
            rule.check_role(&caller, &parts.method)?;
            client = Client::User(caller.user.clone());
            parts.extensions.insert(caller);
        }
        // Probes and scrapes are not counted, so they may bring nothing.
        let Some(lane) = rule.lane() else { return route.serve(api, parts, Bytes::new()).await };
        let visit = self.admission.visit(lane, client, parts.extensions.remove().unwrap_or_default());
        visit.run(api, route, parts, body).await
    }
}
