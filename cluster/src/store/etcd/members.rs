//! Chooses the member for each call: the same one until it fails, then the next.
//!
//! The client's own balancer is not used, because it keeps sending calls to a frozen member.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use etcd_client::ConnectOptions;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::transport::Endpoint;

use super::config::EtcdConfig;
use super::connection::Connection;
use super::failure::Failure;
use crate::replica::wait_on;
use crate::store::StoreError;

const RENEWAL_ATTEMPT_TIMEOUT: Duration = Duration::from_millis(750);
/// A call's time is split between at most this many members, so that each has enough to answer.
const MAX_TIME_SHARES: usize = 3;
/// Between rounds of the members, during an election for example.
const ROUND_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    /// Harmless if carried out twice.
    Repeatable,
    /// Repeatable, and too urgent to wait long for any one member.
    Renewal,
    /// Never sent again once it may have arrived.
    AtMostOnce,
}

struct Member {
    endpoint: Endpoint,
    connection: Mutex<Option<Arc<Connection>>>,
    /// Lets concurrent calls share one login, which is slow by design.
    connecting: tokio::sync::Mutex<()>,
}

pub(super) struct Members {
    members: Vec<Member>,
    current: AtomicUsize,
    moved: Notify,
    options: ConnectOptions,
    probe_key: String,
    call_timeout: Duration,
}

impl Members {
    pub fn new(config: &EtcdConfig, probe_key: String) -> Result<Self, StoreError> {
        let member =
            |endpoint| Member { endpoint, connection: Mutex::default(), connecting: Default::default() };
        Ok(Self {
            members: config.checked_endpoints()?.into_iter().map(member).collect(),
            current: AtomicUsize::new(0),
            moved: Notify::new(),
            options: config.checked_options()?,
            probe_key,
            call_timeout: config.checked_call_timeout()?,
        })
    }

    pub async fn call<T, F>(
        &self,
        kind: Call,
        request: impl Fn(Arc<Connection>) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let deadline = Instant::now() + self.call_timeout;
        loop {
            let first = self.current();
            let mut errors = Vec::new();
            let mut worth_another_round = false;
            for index in (first..self.len()).chain(0..first) {
                let mut outcome = self.attempt(index, kind, deadline, &request).await;
                if matches!(outcome, Err(Failure::TokenExpired)) {
                    outcome = self.attempt(index, kind, deadline, &request).await;
                }
                let failure = match outcome {
                    Ok(reply) => return Ok(reply),
                    Err(failure @ (Failure::Final(_) | Failure::ReplyTooLarge)) => {
                        return Err(self.explain(index, failure));
                    }
                    Err(failure) => failure,
                };
                let may_have_landed = kind == Call::AtMostOnce && failure.may_have_been_carried_out();
                worth_another_round |= !matches!(failure, Failure::Unreachable(_) | Failure::Untrusted(_));
                let error = self.leave(index, failure);
                if may_have_landed || Instant::now() + ROUND_PAUSE >= deadline {
                    return Err(error);
                }
                errors.push(error);
            }
            // A refusal says more than a member that is down.
            let most_telling =
                errors.into_iter().max_by_key(|error| matches!(error, StoreError::Rejected(_)));
            if let Some(error) = most_telling.filter(|_| !worth_another_round) {
                return Err(error);
            }
            sleep(ROUND_PAUSE).await;
        }
    }

    async fn attempt<T, F>(
        &self,
        index: usize,
        kind: Call,
        call_deadline: Instant,
        request: &impl Fn(Arc<Connection>) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let share = match kind {
            Call::Renewal => self.attempt_timeout().min(RENEWAL_ATTEMPT_TIMEOUT),
            Call::Repeatable | Call::AtMostOnce => self.attempt_timeout(),
        };
        let deadline = call_deadline.min(Instant::now() + share);
        let connection =
            within(deadline, self.shared_connection(index)).await.map_err(Failure::before_sending)?;

        // With no second try to save time for, a commit may use all that is left.
        let deadline = if kind == Call::AtMostOnce { call_deadline } else { deadline };
        let outcome = within(deadline, request(Arc::clone(&connection))).await;
        if !matches!(outcome, Ok(_) | Err(Failure::Final(_) | Failure::ReplyTooLarge)) {
            self.members[index].connection.lock().take_if(|cached| Arc::ptr_eq(cached, &connection));
        }
        outcome
    }

    async fn shared_connection(&self, index: usize) -> Result<Arc<Connection>, Failure> {
        let member = &self.members[index];
        let cached = || member.connection.lock().clone();
        if let Some(connection) = cached() {
            return Ok(connection);
        }
        let _turn = member.connecting.lock().await;
        if let Some(connection) = cached() {
            return Ok(connection);
        }
        let connection = Arc::new(self.connect(index).await?);
        *member.connection.lock() = Some(Arc::clone(&connection));
        Ok(connection)
    }

    pub async fn connect(&self, index: usize) -> Result<Connection, Failure> {
        Connection::open(&self.members[index].endpoint, &self.options, &self.probe_key).await
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn current(&self) -> usize {
        self.current.load(Ordering::SeqCst)
    }

    pub fn attempt_timeout(&self) -> Duration {
        self.call_timeout / self.len().min(MAX_TIME_SHARES) as u32
    }

    /// Moves on from a member that failed, unless another call already has.
    pub fn leave(&self, index: usize, failure: Failure) -> StoreError {
        let error = self.explain(index, failure);
        let next = (index + 1) % self.len();
        if self.current.compare_exchange(index, next, Ordering::SeqCst, Ordering::SeqCst).is_ok() {
            tracing::debug!(%error, "trying the next etcd endpoint");
            self.moved.notify_waiters();
        }
        error
    }

    pub async fn until_left(&self, index: usize) {
        wait_on(&self.moved, || (self.current() != index).then_some(())).await;
    }

    fn explain(&self, index: usize, failure: Failure) -> StoreError {
        failure.into_error(self.members[index].endpoint.uri().to_string().trim_end_matches('/'))
    }
}

pub(super) async fn within<T>(
    deadline: Instant,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    timeout_at(deadline, work)
        .await
        .unwrap_or_else(|_| Err(Failure::InDoubt("it did not answer in time".into())))
}
