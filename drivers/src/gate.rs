//! Limits the load on one BMC: its requests go one at a time and at a bounded rate, and a password that it has
//! refused is not offered again and again, which would lock the account.

use std::pin::pin;
use std::time::Duration;

use ironlease_types::{Backoff, Cause, Evidence};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep_until, timeout};

use crate::Terms;
use crate::action_loop::{Pass, PassError};

/// Beyond this many, a driver forgets a BMC.
pub const MAX_BMCS: usize = 1 << 17;
/// 20 requests a second, after a burst of 64.
const GAP: Duration = Duration::from_millis(50);
const BURST: u32 = 64;
const LONGEST_TURN: Duration = Duration::from_secs(15);

/// Somebody has asked for an operation, and may have unlocked the account first.
const FREE_TRIES_OF_OPERATIONS: u32 = 3;
const OPERATION_PAUSE: Duration = Duration::from_secs(30);
const READ_BACKOFF: Backoff = Backoff::new(Duration::from_mins(2), Duration::from_mins(30));
/// Several nodes can share a BMC, each with a login of its own.
const MAX_REFUSED_LOGINS: usize = 16;

/// Whose request it is.
#[derive(Clone, Copy)]
pub struct Caller {
    /// A digest of the credentials.
    login: [u8; 32],
    is_operation: bool,
}

impl Caller {
    pub fn new(credentials: &[&[u8]], terms: &Terms) -> Self {
        let add =
            |digest: Sha256, part: &&[u8]| digest.chain_update(part.len().to_le_bytes()).chain_update(part);
        let login = credentials.iter().fold(Sha256::new(), add).finalize().into();
        Self { login, is_operation: terms.permits.is_some() }
    }
}

struct Refused {
    login: [u8; 32],
    times: u32,
    at: Instant,
}

/// The rate limit of one BMC, and the logins that it has refused.
#[derive(Default)]
pub struct Gate {
    /// When the next request would be due if none had come early. Locked for a request's turn.
    due: tokio::sync::Mutex<Option<Instant>>,
    quiet_until: Mutex<Option<Instant>>,
    refused: Mutex<Vec<Refused>>,
}

impl Gate {
    /// Runs a request that may take `limit`, after waiting at most as long for the requests before it.
    ///
    /// One that the BMC holds, as some do while they download an image, loses its turn after half of
    /// that: it must not make the BMC's other systems look dead.
    pub async fn in_turn<T>(&self, limit: Duration, request: impl Future<Output = Pass<T>>) -> Pass<T> {
        let mut turn = timeout(limit, self.due.lock()).await.map_err(|_| {
            let detail = format!("The BMC did not answer earlier requests within {limit:?}.");
            PassError::transient(Cause::BmcTimeout, detail)
        })?;
        let now = Instant::now();
        let due = turn.map_or(now, |due| due.max(now));
        let by_rate = now + (due - now).saturating_sub(GAP * (BURST - 1));
        let start = self.quiet_until.lock().map_or(by_rate, |quiet| quiet.max(by_rate));
        if start > now {
            sleep_until(start).await;
        }
        *turn = Some(due + GAP);

        let mut request = pin!(request);
        if let Ok(result) = timeout(LONGEST_TURN.min(limit / 2), &mut request).await {
            return result;
        }
        drop(turn);
        request.await
    }

    /// For a BMC that says it is busy.
    pub fn leave_alone(&self, pause: Duration) {
        *self.quiet_until.lock() = Some(Instant::now() + pause);
    }

    /// Repeats the BMC's refusal of these credentials, until another try is due.
    pub fn admit(&self, caller: Caller) -> Pass<()> {
        let refused = self.refused.lock();
        let Some(refused) = refused.iter().find(|refused| refused.login == caller.login) else {
            return Ok(());
        };
        let pause = match refused.times {
            ..FREE_TRIES_OF_OPERATIONS if caller.is_operation => Duration::ZERO,
            _ if caller.is_operation => OPERATION_PAUSE,
            times => READ_BACKOFF.pause(times - 1),
        };
        let left = pause.saturating_sub(refused.at.elapsed());
        if left.is_zero() {
            return Ok(());
        }
        let detail =
            "The BMC has refused the node's login, which is held back so as not to lock the account.";
        let evidence = Evidence::new(Cause::BmcLoginRefused, detail).retry_after(left.as_secs() as u32 + 1);
        Err(evidence.into())
    }

    pub fn note_refusal(&self, caller: Caller) {
        let mut refused = self.refused.lock();
        let earlier = refused.extract_if(.., |refused| refused.login == caller.login).next();
        if refused.len() >= MAX_REFUSED_LOGINS {
            refused.remove(0);
        }
        let times = earlier.map_or(1, |earlier| earlier.times.saturating_add(1));
        refused.push(Refused { login: caller.login, times, at: Instant::now() });
    }

    pub fn note_acceptance(&self, caller: Caller) {
        self.refused.lock().retain(|refused| refused.login != caller.login);
    }
}
