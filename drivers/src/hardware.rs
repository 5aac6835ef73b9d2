//! The terms on which a driver may act for an actor.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ironlease_types::Evidence;

/// The right to send one command now. Keep it until the answer has come: a conductor that stops
/// gracefully waits for the permits that are out.
pub trait Permit: Send + Sync {
    /// Immediate, so that it can be asked as the command's bytes are released.
    fn is_live(&self) -> bool;
}

/// A BMC checks no fencing token, so every command, retries included, needs a permit.
#[async_trait]
pub trait Permits: Send + Sync {
    async fn grant(&self) -> Result<Arc<dyn Permit>, NoPermit>;

    fn precedence(&self) -> Precedence {
        Precedence::Ordinary
    }
}

/// Which actions begin first, when thousands are waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precedence {
    /// The first after a takeover. Its machine has been alone for a lease's time already.
    Resumed,
    /// It shares a commit with the action before it, and that commit is waiting.
    Following,
    #[default]
    Ordinary,
}

/// The reservation is gone, or cannot be confirmed at present. This is never the machine's fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this conductor cannot confirm its reservation")]
pub struct NoPermit;

/// The bounds of one action.
#[derive(Clone)]
pub struct Terms {
    /// `None` for a caller that holds no reservation and may only read.
    pub permits: Option<Arc<dyn Permits>>,
    /// For one request.
    pub request_timeout: Duration,
    /// How long a failing BMC is tried, from the first of its failures in a row. Zero gives it one try.
    pub retry_for: Duration,
    /// How long the machine may take to reach the state that the action waits for, from the start of
    /// the call or, once the BMC has accepted a command, from then.
    pub settle_for: Duration,
}

impl Terms {
    /// One try at a read, by a caller that holds no reservation.
    pub fn one_read(request_timeout: Duration) -> Self {
        Self { permits: None, request_timeout, retry_for: Duration::ZERO, settle_for: Duration::ZERO }
    }

    pub(crate) async fn permit(&self) -> Result<Arc<dyn Permit>, NoPermit> {
        self.permits.as_ref().ok_or(NoPermit)?.grant().await
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DriverError {
    #[error(transparent)]
    Failed(#[from] Evidence),
    #[error(transparent)]
    NoPermit(#[from] NoPermit),
}
