//! An action is a loop of *passes*. A pass looks at the machine and sends at most one command, so no
//! command is ever repeated without a fresh look, whatever became of the last one.

use std::sync::Arc;

use ironlease_types::{Cause, Evidence};
use tokio::time::Instant;

use crate::crowd::Crowd;
use crate::patience::Patience;
use crate::{DriverError, NoPermit, Permit, Terms};

/// How many permits may lapse unused in one action before the caller is told that it has none.
const MAX_LAPSED_PERMITS: u32 = 5;

/// How a pass ended well.
pub enum Progress {
    Done,
    /// The BMC accepted a command. An action sends each of its commands to acceptance only once.
    Commanded,
    /// The machine is not there yet. The evidence stands if it never gets there.
    Waiting(Evidence),
}

/// How a pass ended badly.
pub enum Setback {
    Final(DriverError),
    /// Worth trying again for `retry_for`.
    Passing(Evidence),
    /// The command must be sent in another form. Whoever returns this has only so many forms.
    Rephrase,
    PermitLapsed,
}

impl Setback {
    pub fn last(cause: Cause, detail: impl AsRef<str>) -> Self {
        Self::Final(Evidence::new(cause, detail).into())
    }

    pub fn passing(cause: Cause, detail: impl AsRef<str>) -> Self {
        Self::Passing(Evidence::new(cause, detail))
    }
}

/// A permit that is live at this moment.
pub async fn permit(terms: &Terms) -> Result<Arc<dyn Permit>, Setback> {
    let no_permit = |error: NoPermit| Setback::Final(error.into());
    let permit =
        terms.permits.as_ref().ok_or(NoPermit).map_err(no_permit)?.grant().await.map_err(no_permit)?;
    if permit.is_live() { Ok(permit) } else { Err(Setback::PermitLapsed) }
}

/// Only operations queue: polls are paced already, and a client waits for any other read.
async fn await_admission(terms: &Terms, crowd: &Crowd) {
    if terms.permits.is_some() {
        crowd.admission().await;
    }
}

/// Paces the passes of one action, and says when it has ended.
pub struct Pursuit<'a> {
    terms: &'a Terms,
    crowd: &'a Crowd,
    pass_began: Instant,
    polls: Patience,
    retries: Option<Patience>,
    lapsed_permits: u32,
}

impl<'a> Pursuit<'a> {
    pub async fn begin(terms: &'a Terms, crowd: &'a Crowd) -> Self {
        await_admission(terms, crowd).await;
        let now = Instant::now();
        let polls = Patience::for_polls(now, terms.settle_for);
        Self { terms, crowd, pass_began: now, polls, retries: None, lapsed_permits: 0 }
    }

    /// Returns false if the action is done, and otherwise true when the next pass is due.
    pub async fn goes_on_after(&mut self, pass: Result<Progress, Setback>) -> Result<bool, DriverError> {
        match pass {
            Ok(Progress::Done) => return Ok(false),
            Ok(Progress::Commanded) => {
                self.polls = Patience::for_polls(Instant::now(), self.terms.settle_for);
                self.retries = None;
            }
            Ok(Progress::Waiting(evidence)) => {
                self.retries = None;
                if !self.polls.try_again_among(self.crowd).await {
                    return Err(evidence.into());
                }
                await_admission(self.terms, self.crowd).await;
            }
            Err(Setback::Passing(evidence)) => {
                tracing::debug!(cause = %evidence.cause, detail = %evidence, "a BMC request failed");
                let first = Patience::for_retries(self.pass_began, self.terms.retry_for);
                if !self.retries.get_or_insert(first).try_again().await {
                    return Err(evidence.into());
                }
                await_admission(self.terms, self.crowd).await;
            }
            Err(Setback::Rephrase) => {}
            Err(Setback::PermitLapsed) => {
                self.lapsed_permits += 1;
                if self.lapsed_permits >= MAX_LAPSED_PERMITS {
                    return Err(NoPermit.into());
                }
            }
            Err(Setback::Final(error)) => return Err(error),
        }
        self.pass_began = Instant::now();
        Ok(true)
    }
}
