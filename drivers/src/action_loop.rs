//! The loop that carries out one action on a BMC, an agent or a network service.
//!
//! Each turn of it is a *pass*, which looks at the machine and sends at most one command. So no command is
//! ever repeated without a fresh look, whatever became of the last one.

use std::sync::Arc;

use ironlease_types::{Cause, Evidence};
use tokio::time::Instant;

use crate::pacer::Pacer;
use crate::throttle::Throttle;
use crate::{DriverError, NoPermit, Permit, Precedence, Terms};

/// How many permits may lapse unused in one action before the caller is told that it has none.
const MAX_LAPSED_PERMITS: u32 = 5;

/// The outcome of a pass, or of a part of one.
pub type Pass<T = Progress> = Result<T, PassError>;

/// What a pass achieved.
pub enum Progress {
    Done,
    /// The BMC accepted a command. An action sends each of its commands to acceptance only once.
    Commanded,
    /// The machine is not there yet. The evidence stands if it never gets there.
    Waiting(Evidence),
}

/// Why a pass failed.
pub enum PassError {
    Fatal(DriverError),
    /// Worth trying again for `retry_for`.
    Transient(Evidence),
    /// The command must be sent in another form. Whoever returns this has only so many forms.
    Rephrase,
    PermitLapsed,
}

impl From<Evidence> for PassError {
    fn from(evidence: Evidence) -> Self {
        Self::Fatal(evidence.into())
    }
}

impl PassError {
    pub fn fatal(cause: Cause, detail: impl AsRef<str>) -> Self {
        Self::Fatal(Evidence::new(cause, detail).into())
    }

    pub fn transient(cause: Cause, detail: impl AsRef<str>) -> Self {
        Self::Transient(Evidence::new(cause, detail))
    }

    pub fn unsupported(detail: impl AsRef<str>) -> Self {
        Self::fatal(Cause::Unsupported, detail)
    }
}

/// A permit that is live at this moment.
pub async fn permit(terms: &Terms) -> Pass<Arc<dyn Permit>> {
    let permit = terms.permit().await.map_err(|error| PassError::Fatal(error.into()))?;
    if permit.is_live() { Ok(permit) } else { Err(PassError::PermitLapsed) }
}

/// Only operations queue: polls are paced already, and a client waits for any other read.
async fn await_admission(terms: &Terms, throttle: Option<&Throttle>, is_first_pass: bool) {
    if let Some((throttle, permits)) = throttle.zip(terms.permits.as_ref()) {
        throttle.admission(if is_first_pass { permits.precedence() } else { Precedence::Ordinary }).await;
    }
}

/// Paces the passes of one action, and says when it has ended.
pub struct ActionLoop<'a> {
    terms: &'a Terms,
    throttle: Option<&'a Throttle>,
    pass_began: Instant,
    polls: Pacer,
    retries: Option<Pacer>,
    lapsed_permits: u32,
}

impl<'a> ActionLoop<'a> {
    pub async fn unthrottled(terms: &'a Terms) -> Self {
        Self::begin(terms, None).await
    }

    pub(crate) async fn begin(terms: &'a Terms, throttle: Option<&'a Throttle>) -> Self {
        await_admission(terms, throttle, true).await;
        let now = Instant::now();
        let polls = Pacer::for_polls(now, terms.settle_for);
        Self { terms, throttle, pass_began: now, polls, retries: None, lapsed_permits: 0 }
    }

    /// Returns false if the action is done, and otherwise true when the next pass is due.
    pub async fn goes_on_after(&mut self, pass: Pass) -> Result<bool, DriverError> {
        match pass {
            Ok(Progress::Done) => return Ok(false),
            Ok(Progress::Commanded) => {
                self.polls = Pacer::for_polls(Instant::now(), self.terms.settle_for);
                self.retries = None;
            }
            Ok(Progress::Waiting(evidence)) => {
                self.retries = None;
                if !self.polls.try_again_throttled(self.throttle).await {
                    return Err(evidence.into());
                }
                await_admission(self.terms, self.throttle, false).await;
            }
            Err(PassError::Transient(evidence)) => {
                tracing::debug!(cause = %evidence.cause, detail = %evidence, "a request to a machine failed");
                let first = Pacer::for_retries(self.pass_began, self.terms.retry_for);
                if !self.retries.get_or_insert(first).try_again().await {
                    return Err(evidence.into());
                }
                await_admission(self.terms, self.throttle, false).await;
            }
            Err(PassError::Rephrase) => {}
            Err(PassError::PermitLapsed) => {
                self.lapsed_permits += 1;
                if self.lapsed_permits >= MAX_LAPSED_PERMITS {
                    return Err(NoPermit.into());
                }
            }
            Err(PassError::Fatal(error)) => return Err(error),
        }
        self.pass_began = Instant::now();
        Ok(true)
    }
}
