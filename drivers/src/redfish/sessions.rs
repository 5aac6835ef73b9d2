//! Logins. A BMC has few session slots, so each BMC gets one session, which every action shares.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use ironlease_types::Cause;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::timeout;
use url::Url;

use super::reply::{Reply, below};
use super::settings::{AuthType, Login};
use super::wire::{Call, Wire};
use super::{Pass, PassError};
use crate::gate::{Caller, Gate, MAX_BMCS};
use crate::transport::{basic_auth, header_text};

const TOKEN_HEADER: &str = "x-auth-token";
const MAX_LOGOUT_TIME: Duration = Duration::from_secs(2);
const MAX_LOGOUTS_AT_ONCE: usize = 128;
const SESSIONS_FULL_MESSAGES: [&str; 3] =
    ["SessionLimitExceeded", "RAC0218", "CreateLimitReachedForResource"];

#[derive(Default)]
pub struct Sessions {
    by_service_root: Mutex<BTreeMap<Url, Arc<Account>>>,
}

impl Sessions {
    /// Ends the session that was opened with other credentials, if there is one.
    pub async fn account(&self, wire: &Wire, login: &Login) -> Arc<Account> {
        let (account, replaced) = {
            let mut accounts = self.by_service_root.lock();
            if let Some(account) = accounts.get(&login.root).filter(|account| account.login == *login) {
                return account.clone();
            }
            if accounts.len() >= MAX_BMCS {
                accounts.pop_first();
            }
            let account = Arc::new(Account {
                login: login.clone(),
                gate: accounts.get(&login.root).map(|old| old.gate.clone()).unwrap_or_default(),
                proof: Default::default(),
                only_system: Mutex::default(),
            });
            (account.clone(), accounts.insert(login.root.clone(), account))
        };
        if let Some(replaced) = replaced {
            let _ = timeout(MAX_LOGOUT_TIME, replaced.log_out(wire)).await;
        }
        account
    }

    pub async fn close(&self, wire: &Wire) {
        let accounts = std::mem::take(&mut *self.by_service_root.lock());
        let logouts = stream::iter(accounts.into_values())
            .for_each_concurrent(MAX_LOGOUTS_AT_ONCE, |account| async move { account.log_out(wire).await });
        if timeout(MAX_LOGOUT_TIME, logouts).await.is_err() {
            tracing::info!("some BMC sessions could not be closed in time, and are left to expire");
        }
    }
}

/// What is remembered of one BMC.
pub struct Account {
    pub login: Login,
    /// It outlives a change of the login.
    pub gate: Arc<Gate>,
    /// Held during a login, so that concurrent actions do not each take a slot.
    proof: tokio::sync::Mutex<Option<Proof>>,
    pub only_system: Mutex<Option<Url>>,
}

/// What a request carries to show who sends it.
#[derive(Clone, PartialEq, Eq)]
pub enum Proof {
    Password,
    Session { token: HeaderValue, url: Option<Box<Url>> },
}

impl Account {
    /// Returns the proof, and whether it was made just now.
    pub async fn proof(&self, wire: &Wire, caller: Caller, limit: Duration) -> Pass<(Proof, bool)> {
        if self.login.username.is_none() || self.login.auth_type == AuthType::Basic {
            return Ok((Proof::Password, true));
        }
        let mut proof = timeout(limit, self.proof.lock()).await.map_err(|_| {
            PassError::transient(
                Cause::BmcTimeout,
                format!("The BMC did not answer a login within {limit:?}."),
            )
        })?;
        match &*proof {
            Some(known) => Ok((known.clone(), false)),
            None => Ok((proof.insert(self.log_in(wire, caller, limit).await?).clone(), true)),
        }
    }

    /// Keeps a proof that another action has made since this one was refused.
    pub async fn forget(&self, refused: &Proof) {
        self.proof.lock().await.take_if(|proof| proof == refused);
    }

    pub fn sign(&self, proof: &Proof, headers: &mut HeaderMap) {
        match proof {
            Proof::Session { token, .. } => {
                headers.extend([(http::HeaderName::from_static(TOKEN_HEADER), token.clone())])
            }
            Proof::Password => {
                let value =
                    self.login.username.as_ref().and_then(|name| basic_auth(name, &self.login.password));
                headers.extend(value.map(|value| (AUTHORIZATION, value)));
            }
        }
    }

    pub fn refusal(&self, status: StatusCode) -> PassError {
        let whom =
            if self.login.username.is_some() { "the node's login" } else { "a request without a login" };
        PassError::fatal(Cause::BmcLoginRefused, format!("The BMC answered {status} to {whom}."))
    }

    async fn log_in(&self, wire: &Wire, caller: Caller, limit: Duration) -> Pass<Proof> {
        self.gate.admit(caller)?;
        let refused = |status| {
            self.gate.note_refusal(caller);
            Err(self.refusal(status))
        };
        let login = &self.login;
        let may_fall_back = login.auth_type == AuthType::Auto;
        let root = wire.read(self, Call::new(Method::GET, login.root.clone(), limit)).await?;
        if root.is_passing_failure() {
            let detail = format!("The BMC answered {} for its service root.", root.status);
            return Err(PassError::transient(Cause::BmcError, detail));
        }
        let sessions =
            match (root.link("/Links/Sessions/@odata.id")?, root.link("/SessionService/@odata.id")?) {
                (Some(sessions), _) => sessions,
                (None, Some(service)) => below(&service, "Sessions"),
                (None, None) if may_fall_back => return Ok(Proof::Password),
                (None, None) => below(&login.root, "SessionService/Sessions"),
            };

        let body = json!({"UserName": login.username, "Password": login.password});
        let reply = wire.write(self, &Call::new(Method::POST, sessions, limit).with_body(body), None).await?;
        // The reply may echo the password, so only its status is quoted.
        let detail = format!("The BMC answered {} to a login, and opened no session.", reply.status);
        match reply.headers.get(TOKEN_HEADER).filter(|token| !token.is_empty()) {
            Some(token) if reply.status.is_success() => {
                // A copy, because the header is a slice that would keep the whole read buffer alive.
                let mut token = HeaderValue::from_bytes(token.as_bytes()).unwrap_or_else(|_| token.clone());
                token.set_sensitive(true);
                self.gate.note_acceptance(caller);
                Ok(Proof::Session { token, url: session_url(&reply).map(Box::new) })
            }
            _ if reply.message_ids().any(|id| SESSIONS_FULL_MESSAGES.contains(&id)) => {
                Err(PassError::transient(Cause::BmcSessionsFull, "The BMC has no free session slot."))
            }
            _ if matches!(reply.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                refused(reply.status)
            }
            _ if reply.is_passing_failure() && reply.status != StatusCode::NOT_IMPLEMENTED => {
                Err(PassError::transient(Cause::BmcError, detail))
            }
            _ if may_fall_back => Ok(Proof::Password),
            _ if reply.status == StatusCode::BAD_REQUEST => refused(reply.status),
            _ => Err(PassError::fatal(Cause::BmcBadReply, detail)),
        }
    }

    async fn log_out(&self, wire: &Wire) {
        let proof = self.proof.lock().await.take();
        if let Some(proof @ Proof::Session { url: Some(url), .. }) = &proof {
            let mut call = Call::new(Method::DELETE, Url::clone(url), MAX_LOGOUT_TIME);
            self.sign(proof, &mut call.headers);
            // A session that cannot be closed expires by itself.
            let _ = wire.read(self, call).await;
        }
    }
}

/// A BMC behind NAT names itself by another address, so only the path is believed.
fn session_url(reply: &Reply) -> Option<Url> {
    let location = header_text(&reply.headers, "location").or_else(|| reply.text("/@odata.id"))?;
    let mut url = reply.url.clone();
    url.set_path(reply.url.join(location).ok()?.path());
    Some(url)
}
