//! One action's conversation with a BMC, in the session that all of its actions share.

use std::sync::{Arc, Weak};
use std::time::Duration;

use ironlease_types::Cause;
use ironlease_types::hardware::Observation;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until, timeout};

use super::link::{self, Datagrams};
use super::login::log_in;
use super::message::{Function, code};
use super::rakp::Suite;
use super::session::{Answer, Session};
use super::settings::Settings;
use crate::action_loop::{self, Pass, PassError};
use crate::durations::Durations;
use crate::gate::{Caller, Gate};
use crate::{DriverError, Terms};

/// A BMC ends an idle session after about a minute, and has few slots. Each also holds a socket here.
const IDLE_SESSION_LIFETIME: Duration = Duration::from_secs(20);
/// A BMC that has forgotten a session does not say so.
const SILENCE_OF_A_LOST_SESSION: Duration = Duration::from_secs(5);
const PAUSE_AFTER_BUSY: Duration = Duration::from_secs(5);

/// What is remembered of one BMC.
#[derive(Default)]
pub struct Controller {
    gate: Gate,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    session: Option<Session>,
    suite: Option<Suite>,
    is_watched: bool,
}

impl Controller {
    /// A session that is in use closes when its action ends.
    pub fn close(&self) {
        if let Ok(mut state) = self.state.try_lock() {
            state.session = None;
        }
    }

    async fn close_when_idle(controller: Weak<Self>) {
        while let Some(controller) = controller.upgrade() {
            let mut state = controller.state.lock().await;
            let end = state.session.as_ref().map(|session| session.last_used + IDLE_SESSION_LIFETIME);
            let Some(end) = end.filter(|end| *end > Instant::now()) else {
                (state.session, state.is_watched) = (None, false);
                return;
            };
            drop(state);
            drop(controller);
            sleep_until(end).await;
        }
    }
}

pub struct Client<'a> {
    pub datagrams: &'a dyn Datagrams,
    pub durations: &'a Durations,
    pub controller: Arc<Controller>,
    pub settings: &'a Settings,
    pub terms: &'a Terms,
    pub observation: Observation,
}

impl Client<'_> {
    /// Sends a request that changes nothing. Any code but "busy" and "no privilege" is the caller's to judge.
    pub async fn read(&self, function: Function, data: &[u8]) -> Pass<Answer> {
        let limit = self.terms.request_timeout;
        self.in_turn(async {
            let mut state = self.state().await?;
            if let Some(session) = &mut state.session {
                match session.read(function, data, limit.min(SILENCE_OF_A_LOST_SESSION)).await {
                    Ok(Some(answer)) => return Ok(Some(answer)),
                    _ => state.session = None,
                }
            }
            self.session(&mut state).await?.read(function, data, limit).await
        })
        .await
    }

    /// Sends a command once, and returns its completion code.
    pub async fn command(&self, function: Function, data: &[u8]) -> Pass<u8> {
        let limit = self.terms.request_timeout.min(SILENCE_OF_A_LOST_SESSION);
        let answer = self.in_turn(async {
            let mut state = self.state().await?;
            // A login can be slow, so it comes before the permit.
            let session = self.session(&mut state).await?;
            let permit = action_loop::permit(self.terms).await?;
            session.command(function, data, &*permit, limit).await
        });
        Ok(answer.await?.0)
    }

    async fn in_turn(&self, request: impl Future<Output = Pass<Option<Answer>>>) -> Pass<Answer> {
        let gate = &self.controller.gate;
        gate.in_turn(self.terms.request_timeout, async {
            let began = Instant::now();
            let answer = request.await;
            let (outcome, result) = match answer {
                Ok(None) => {
                    ("timeout", Err(PassError::transient(Cause::BmcTimeout, "The BMC did not answer.")))
                }
                Ok(Some((code, _))) if code::BUSY.contains(&code) => {
                    gate.leave_alone(PAUSE_AFTER_BUSY);
                    let detail = format!("The BMC answered that it is busy (code {code:#04x}).");
                    ("server_error", Err(PassError::transient(Cause::BmcError, detail)))
                }
                Ok(Some((code::NO_PRIVILEGE, _))) => {
                    let detail = "The BMC answered that the session lacks the privilege.";
                    ("refused", Err(PassError::fatal(Cause::BmcLoginRefused, detail)))
                }
                Ok(Some(answer)) => (if answer.0 == code::OK { "ok" } else { "refused" }, Ok(answer)),
                Err(PassError::PermitLapsed) => ("permit_lapsed", Err(PassError::PermitLapsed)),
                Err(error @ PassError::Transient(_)) => ("unreachable", Err(error)),
                Err(error) => ("refused", Err(error)),
            };
            self.durations.observe(outcome, began);
            result
        })
        .await
    }

    /// Ends a session that was opened with other credentials.
    async fn state(&self) -> Pass<MutexGuard<'_, State>> {
        let state = timeout(self.terms.request_timeout, self.controller.state.lock()).await;
        let mut state = state.map_err(|_| {
            PassError::transient(Cause::BmcTimeout, "The BMC did not answer an earlier request.")
        })?;
        state.session.take_if(|session| session.login != self.settings.login);
        Ok(state)
    }

    async fn session<'s>(&self, state: &'s mut State) -> Pass<&'s mut Session> {
        let session = match state.session.take() {
            Some(session) => session,
            None => self.open(state.suite).await.inspect_err(|error| {
                if matches!(error, PassError::Transient(evidence) if evidence.cause == Cause::BmcSessionsFull)
                {
                    self.controller.gate.leave_alone(PAUSE_AFTER_BUSY);
                }
            })?,
        };
        state.suite = Some(session.suite());
        if !std::mem::replace(&mut state.is_watched, true) {
            tokio::spawn(Controller::close_when_idle(Arc::downgrade(&self.controller)));
        }
        Ok(state.session.insert(session))
    }

    /// A session that no action shares.
    pub async fn own_session(&self) -> Pass<Session> {
        let worked_before = self.controller.state.try_lock().ok().and_then(|state| state.suite);
        self.open(worked_before).await
    }

    async fn open(&self, worked_before: Option<Suite>) -> Pass<Session> {
        let (Settings { host, port, login, .. }, gate) = (self.settings, &self.controller.gate);
        let (limit, bmc_key) = (self.terms.request_timeout, login.bmc_key.as_deref().unwrap_or_default());
        let credentials = [login.username.as_bytes(), login.password.as_bytes(), bmc_key, &[login.privilege]];
        let caller = Caller::new(&credentials, self.terms);
        gate.admit(caller)?;
        let link = timeout(limit, self.datagrams.connect(host, *port)).await;
        let link = link.unwrap_or_else(|late| Err(late.into())).map_err(link::unreachable)?;
        let session = log_in(link, login, worked_before, limit).await;
        match &session {
            Ok(_) => gate.note_acceptance(caller),
            Err(PassError::Fatal(DriverError::Failed(evidence)))
                if evidence.cause == Cause::BmcLoginRefused =>
            {
                gate.note_refusal(caller);
            }
            Err(_) => {}
        }
        session
    }
}

pub fn refused(cause: Cause, what: &str, code: u8) -> PassError {
    PassError::transient(cause, format!("The BMC answered {what} with the code {code:#04x}."))
}
