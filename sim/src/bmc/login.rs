//! Sessions and basic authentication.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use serde_json::{Value, json};

use super::{Bmc, Fault, Refusal};
use crate::message::{self, Request, Response, header, with_header};

pub const USERNAME: &str = "admin";
pub const PASSWORD: &str = "sim-secret";
pub const MAX_SESSIONS: usize = 64;
pub const FORGETFUL_SESSION_USES: u64 = 8;

pub struct Session {
    id: String,
    token: String,
    uses: u64,
}

impl Bmc {
    pub(super) fn log_in(&mut self, request: &Request) -> Result<Response, Refusal> {
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        if self.has(Fault::RefusesLogin) || body["UserName"] != USERNAME || body["Password"] != PASSWORD {
            self.refused_logins += 1;
            return Err(unauthorized());
        }
        if self.has(Fault::SessionsFull) || (self.has(Fault::OneSessionSlot) && !self.sessions.is_empty()) {
            let text = "Every session slot is taken.";
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "SessionLimitExceeded", text));
        }
        // This stands in for expiry: killed conductors leave their sessions behind.
        if self.sessions.len() >= MAX_SESSIONS {
            self.sessions.remove(0);
        }
        self.logins += 1;
        let id = self.logins.to_string();
        let (token, url) =
            (format!("token-{}-{id}", self.index), self.url(&format!("SessionService/Sessions/{id}")));
        let response = message::json(StatusCode::CREATED, &json!({"@odata.id": url, "Id": id}));
        let response = with_header(with_header(response, "location", &url), "x-auth-token", &token);
        self.sessions.push(Session { id, token, uses: 0 });
        Ok(response)
    }

    pub(super) fn log_out(&mut self, id: &str) -> Result<Response, Refusal> {
        let at = self.sessions.iter().position(|session| session.id == id).ok_or_else(Refusal::not_found)?;
        self.sessions.remove(at);
        Ok(message::empty(StatusCode::NO_CONTENT))
    }

    pub(super) fn authenticate(&mut self, request: &Request) -> Result<(), Refusal> {
        if self.has(Fault::ForgetsSessions) {
            self.sessions.retain(|session| session.uses < FORGETFUL_SESSION_USES);
        }
        if let Some(token) = header(request, "x-auth-token") {
            self.sessions.iter_mut().find(|session| session.token == token).ok_or_else(unauthorized)?.uses +=
                1;
            return Ok(());
        }
        let takes_basic = !self.require_sessions || self.has(Fault::NoSessionService);
        let expected = format!("Basic {}", BASE64_STANDARD.encode(format!("{USERNAME}:{PASSWORD}")));
        let is_known = header(request, "authorization") == Some(&expected) && !self.has(Fault::RefusesLogin);
        self.refused_logins += u64::from(!is_known);
        if takes_basic && is_known { Ok(()) } else { Err(unauthorized()) }
    }
}

fn unauthorized() -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, "NoValidSession", "The login is not valid.")
}
