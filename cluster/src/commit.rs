//! Decide, commit, and treat each of the four ways in which a commit can end.

use std::time::Duration;

use futures_util::future::BoxFuture;
use ironlease_model::{Draft, Fleet, Key, Origin, Plan};
use ironlease_types::Refusal;
use tokio::time::{sleep, timeout};

use crate::batcher::fits;
use crate::session::stands;
use crate::store::{Guard, LeaseId, Revision, StoreError, Txn, Values, Write};
use crate::{Cluster, Lane};

/// How long a request's write is pursued.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_SILENCE_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_SILENCE_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Nothing was changed.
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the store did not confirm the change in time, and it may or may not have been made")]
    InDoubt,
    /// Nothing was changed, and the same decision will not fit next time either.
    #[error("the change is too large for one transaction of the store")]
    TooLarge,
    #[error("this conductor's lease or membership has ended")]
    Fenced,
}

/// What a member adds to each of its commits.
#[derive(Clone, Copy)]
pub(crate) struct Fence {
    pub lease: LeaseId,
    /// The member's key and its revision. `None` for the commit that creates it.
    pub member: Option<(Key, Revision)>,
    pub lane: Lane,
}

impl Cluster {
    /// Commits what a request decides, on the latest state. `decide` runs again whenever what it read
    /// has changed, so it must have no effects of its own. The replica has the result on return.
    pub async fn transact<T>(
        &self,
        origin: &Origin,
        decide: impl FnMut(&mut Draft) -> Result<T, Refusal>,
    ) -> Result<T, Error> {
        self.catch_up().await?;
        timeout(REQUEST_TIMEOUT, self.commit(origin, None, decide)).await.unwrap_or(Err(Error::InDoubt))
    }

    /// For a decision on `fleet`. Only [`transact`](Self::transact) and a session commit one.
    pub fn draft<'a>(&'a self, fleet: &'a Fleet, origin: &'a Origin) -> Draft<'a> {
        let environment = &self.0.environment;
        Draft::new(fleet, &self.0.policy, environment.now(), origin, environment.random())
    }

    /// Has no deadline: it waits out a store that does not answer.
    pub(crate) async fn commit<T>(
        &self,
        origin: &Origin,
        fence: Option<Fence>,
        mut decide: impl FnMut(&mut Draft) -> Result<T, Refusal>,
    ) -> Result<T, Error> {
        let mut races_lost = 0;
        loop {
            let mut value = None;
            let plan = self.plan(origin, fence, &mut |draft| decide(draft).map(|it| value = Some(it)))?;
            if self.carry_out(plan, fence, races_lost).await?
                && let Some(value) = value
            {
                return Ok(value);
            }
            races_lost += 1;
        }
    }

    /// This and [`carry_out`](Self::carry_out) are not generic, or each of some hundred decisions would have a copy.
    fn plan(
        &self,
        origin: &Origin,
        fence: Option<Fence>,
        decide: &mut dyn FnMut(&mut Draft) -> Result<(), Refusal>,
    ) -> Result<Plan, Error> {
        self.peek(|fleet| {
            if fence.and_then(|fence| fence.member).is_some_and(|member| !stands(fleet, member)) {
                self.0.metrics.commits.with_label_values(&["fenced"]).inc();
                return Err(Error::Fenced);
            }
            let mut draft = self.draft(fleet, origin);
            decide(&mut draft)?;
            Ok(draft.finish()?)
        })
    }

    /// Returns false if the plan was stale. Either way the replica has caught up by then.
    fn carry_out(
        &self,
        plan: Plan,
        fence: Option<Fence>,
        races_lost: u32,
    ) -> BoxFuture<'_, Result<bool, Error>> {
        Box::pin(async move {
            if plan.writes.is_empty() {
                return Ok(true);
            }
            let (commits, receipt) = (&self.0.metrics.commits, plan.receipt.clone());
            let lane = fence.map_or(Lane::Requests, |fence| fence.lane);
            let absent = plan.guards.iter().filter(|(_, at)| *at == 0 && races_lost > 0);
            let absent = absent.map(|(key, _)| key.clone()).collect();
            let txn = to_txn(plan, fence);
            if !fits(&txn) {
                return Err(Error::TooLarge);
            }
            if let Some(revision) = self.settle(lane, txn, receipt).await? {
                commits.with_label_values(&["done"]).inc();
                self.0.replica.until(|fleet| fleet.revision >= revision).await;
                return Ok(true);
            }
            commits.with_label_values(&["stale"]).inc();
            if races_lost > 0 {
                // A value that the replica keeps showing as free may be held by nothing but its key.
                let _ = Box::pin(self.free_unique_values(absent)).await;
                let (least, most) = (Duration::from_millis(1), Duration::from_millis(250));
                sleep(self.0.environment.back_off(races_lost, least, most)).await;
            }
            while self.catch_up().await.is_err() {}
            Ok(false)
        })
    }

    /// Repeats a transaction that got no answer until it gets one. Reading alone would not do: the
    /// first attempt may still land, unless something has changed a key that it guards.
    async fn settle(&self, lane: Lane, txn: Txn, receipt: Option<String>) -> Result<Option<Revision>, Error> {
        let mut unanswered = 0;
        loop {
            let answer = match (self.0.batcher.commit(lane, txn.clone()).await, &receipt) {
                (Ok(None), Some(receipt)) if unanswered > 0 => {
                    let found = self.0.store.get(receipt, Values::Omit).await;
                    found.map(|entry| Some(entry?.modified))
                }
                (answer, _) => answer,
            };
            match answer {
                Ok(revision) => return Ok(revision),
                Err(StoreError::LeaseGone) => {
                    self.0.metrics.commits.with_label_values(&["fenced"]).inc();
                    return Err(Error::Fenced);
                }
                Err(StoreError::Unavailable(_)) => {
                    self.0.metrics.commits.with_label_values(&["in_doubt"]).inc()
                }
                Err(_) if unanswered > 0 => return Err(Error::InDoubt),
                Err(error) => return Err(error.into()),
            }
            sleep(self.0.environment.back_off(unanswered, FIRST_SILENCE_PAUSE, LONGEST_SILENCE_PAUSE)).await;
            unanswered += 1;
        }
    }
}

fn to_txn(plan: Plan, fence: Option<Fence>) -> Txn {
    let member = fence.and_then(|fence| fence.member).map(|(key, at)| (key.to_string(), at));
    let guards = plan.guards.into_iter().chain(member).chain(plan.receipt.map(|key| (key, 0)));
    let write = |(key, value): (String, Option<Vec<u8>>)| match value {
        None => Write::Delete { key },
        Some(value) => {
            let is_leased = Key::parse(&key).is_some_and(|key| key.kind.is_leased());
            // Without its spare capacity, since the embedded store's history keeps it.
            let value = value.into_boxed_slice().into();
            Write::Put { key, value, lease: fence.filter(|_| is_leased).map(|fence| fence.lease) }
        }
    };
    Txn {
        guards: guards.map(|(key, at)| Guard { key, at }).collect(),
        writes: plan.writes.into_iter().map(write).collect(),
    }
}
