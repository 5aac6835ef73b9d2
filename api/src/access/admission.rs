//! Bounds the requests in progress, so that overload is refused instead of slowing everybody.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Answer, ApiError};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For each lane.
    pub requests: usize,
    /// How long a request waits for its turn.
    pub queue_time: Duration,
}

#[derive(Clone, Copy)]
pub(super) enum Lane {
    Clients,
    /// Anybody can fill this one, so it is apart; and busy clients do not fail a machine's boot.
    Open,
}

/// The default admits everything.
#[derive(Default)]
pub(super) struct Admission(Option<([Arc<Semaphore>; 2], Limits)>);

tokio::task_local! {
    static TURN: Cell<Option<OwnedSemaphorePermit>>;
}

/// Gives up this request's turn. One that only waits for a record to change costs nothing.
pub(crate) fn step_aside() {
    let _ = TURN.try_with(Cell::take);
}

impl Admission {
    pub fn new(limits: Limits) -> Self {
        Self(Some((std::array::from_fn(|_| Arc::new(Semaphore::new(limits.requests))), limits)))
    }

    pub async fn run(&self, lane: Option<Lane>, answering: impl Future<Output = Answer>) -> Answer {
        let (Some((lanes, limits)), Some(lane)) = (&self.0, lane) else { return answering.await };
        let turn = tokio::time::timeout(limits.queue_time, lanes[lane as usize].clone().acquire_owned());
        let Ok(Ok(turn)) = turn.await else {
            let message = format!(
                "This conductor is busy with {} requests. Nothing was changed; retry, here or on another.",
                limits.requests
            );
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message));
        };
        TURN.scope(Cell::new(Some(turn)), answering).await
    }
}
