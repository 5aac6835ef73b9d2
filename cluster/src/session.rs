//! One stay in the cluster: fenced commits, and permits to command hardware.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join;
use ironlease_model::{Draft, Fleet, Key, Member, Origin, Record, Subject, departure, rendezvous};
use ironlease_types::Id;
use ironlease_types::fleet::DepartureReason;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use uuid::Uuid;

use crate::commit::Fence;
use crate::store::{LeaseId, Revision};
use crate::vitals::Vitals;
use crate::{Cluster, Error, Lane, Pulse};

/// Counted from when its check began. Whoever takes over from a live holder waits this long.
pub const PERMIT_LIFETIME: Duration = Duration::from_secs(2);
/// How long a graceful stop waits for the answers to commands that it has sent.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
const STORE_TROUBLE_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Lease {
    pub id: LeaseId,
    /// The store will not end the lease before this.
    pub safe_until: Mutex<Instant>,
    pub ended: CancellationToken,
    /// Closed once the conductor is stopping.
    pub permits_out: TaskTracker,
    pub vitals: Vitals,
    /// Set if it was given up because a vital task had failed.
    pub given_up: AtomicBool,
}

#[derive(Clone)]
pub struct Session {
    pub(crate) cluster: Cluster,
    pub(crate) member: Arc<Member>,
    pub(crate) joined_at: Revision,
    pub(crate) lease: Arc<Lease>,
}

/// Whether a member's record is as it wrote it: not expired, replaced or marked as evicted.
pub(crate) fn stands(fleet: &Fleet, (key, revision): (Key, Revision)) -> bool {
    fleet.table::<Member>().revision(Id::new(key.uuid)) == revision
}

impl Session {
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn member(&self) -> &Member {
        &self.member
    }

    pub(crate) fn membership(&self) -> (Key, Revision) {
        (Key::of(self.member.id()), self.joined_at)
    }

    /// Runs `work`, and drops it as soon as the session has ended.
    pub async fn while_member<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.lease.ended.cancelled() => None,
            value = work => Some(value),
        }
    }

    /// Makes a task vital. If it drops this pulse or stops beating, the lease is given up.
    pub fn pulse(&self, name: &'static str) -> Pulse {
        let pulse = Pulse::default();
        self.lease.vitals.add(name, &pulse);
        pulse
    }

    pub fn was_given_up(&self) -> bool {
        self.lease.given_up.load(Ordering::Relaxed)
    }

    pub fn owns(&self, fleet: &Fleet, subject: Subject) -> bool {
        fleet.owner(subject).is_some_and(|owner| owner.incarnation == self.member.incarnation)
    }

    /// Whether this member is the one, among those that are able, to do a job for all.
    pub fn is_on_duty<'a>(&self, job: Uuid, able: impl Iterator<Item = &'a Member>) -> bool {
        rendezvous(able, job, &[]).is_some_and(|member| member.incarnation == self.member.incarnation)
    }

    /// The fencing token of the reservation that this session holds on `subject`.
    pub fn token(&self, fleet: &Fleet, subject: Subject) -> Option<Revision> {
        let stored = fleet.table().stored(subject.reservation_id())?;
        (stored.record.incarnation == self.member.incarnation).then_some(stored.created)
    }

    /// Commits only while this session is a member, and keeps trying for as long as it is one. It
    /// fails otherwise only if the decision breaks a rule of the store, such as a unique value.
    pub async fn commit<T>(&self, lane: Lane, mut decide: impl FnMut(&mut Draft) -> T) -> Result<T, Error> {
        let fence = Fence { lease: self.lease.id, member: Some(self.membership()), lane };
        let committing = async {
            loop {
                match self.cluster.commit(&Origin::default(), Some(fence), |draft| Ok(decide(draft))).await {
                    Err(error @ (Error::Store(_) | Error::InDoubt)) => {
                        tracing::warn!(%error, "the store refuses a commit; trying again");
                        sleep(STORE_TROUBLE_PAUSE).await;
                    }
                    settled => return settled,
                }
            }
        };
        self.while_member(committing).await.unwrap_or(Err(Error::Fenced))
    }

    /// Reads the reservation afresh. `None` if it is no longer this `token`, or if that cannot be
    /// confirmed in time.
    pub async fn permit(&self, subject: Subject, token: Revision) -> Option<Permit> {
        let expires = Instant::now() + PERMIT_LIFETIME;
        let holds =
            |fleet: &Fleet| stands(fleet, self.membership()) && self.token(fleet, subject) == Some(token);
        let confirmed = timeout_at(expires, self.cluster.read(holds)).await == Ok(Ok(true));
        let permit = Permit { expires, lease: self.lease.clone(), _out: self.lease.permits_out.token() };
        (confirmed && permit.is_live()).then_some(permit)
    }

    /// Lets the commands in flight end, then revokes the lease, which hands over all work at once.
    pub async fn leave(&self) {
        self.lease.permits_out.close();
        let farewell = self.commit(Lane::Requests, |draft| {
            departure::depart(draft, self.member.incarnation, DepartureReason::Stopped);
        });
        let _ = timeout(DRAIN_TIMEOUT, join(farewell, self.lease.permits_out.wait())).await;
        self.lease.ended.cancel();
        if let Err(error) = self.cluster.0.store.revoke_lease(self.lease.id).await {
            tracing::warn!(%error, "could not revoke the lease; the others take over when it expires");
        }
    }
}

pub struct Permit {
    expires: Instant,
    lease: Arc<Lease>,
    _out: TaskTrackerToken,
}

impl Permit {
    pub fn is_live(&self) -> bool {
        let lease = &self.lease;
        let expires = self.expires.min(*lease.safe_until.lock());
        !lease.ended.is_cancelled() && !lease.permits_out.is_closed() && Instant::now() < expires
    }
}
