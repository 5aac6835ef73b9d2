//! Joining the cluster, staying in it, and putting another conductor out.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::select;
use ironlease_model::{FORMAT, Identity, Key, Member, Origin, Outbox, Record, departure, ownership};
use ironlease_types::{Refusal, Unknown};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::TaskTracker;

use crate::commit::Fence;
use crate::session::{Lease, PERMIT_LIFETIME, Session, stands};
use crate::store::{LeaseId, Store, StoreError};
use crate::vitals::Vitals;
use crate::{Cluster, Error, Lane, Pulse};

/// Even a long lease is renewed this often, so that a namesake soon sees that it is alive.
const LONGEST_RENEWAL_PERIOD: Duration = Duration::from_secs(1);
const RENEWAL_RETRY_PAUSE: Duration = Duration::from_millis(100);
const DEPARTURE_RETRY_PAUSE: Duration = Duration::from_secs(10);
const NAMESAKE_POLL_PERIOD: Duration = Duration::from_millis(250);

/// Where renewals run. Give them a connection and a thread that load cannot fill.
#[derive(Clone)]
pub struct Renewer {
    pub store: Arc<dyn Store>,
    pub runtime: Handle,
}

/// A conductor that wants to be a member.
pub struct Applicant {
    pub name: String,
    pub conductor_group: String,
    pub public_url: String,
    pub version: String,
    pub lease_ttl: Duration,
    /// Each as (URL, event patterns). The URL may be secret, and is not stored.
    pub webhooks: Vec<(String, Vec<String>)>,
    pub renewer: Renewer,
    /// This conductor's latest lease, possibly from before a crash. Only it may revoke that unasked.
    pub last_lease: Option<LeaseId>,
    /// Told of each new lease before anything hangs on it, to keep it for after a crash.
    pub remember_lease: Box<dyn Fn(LeaseId) + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("a live conductor is already named {0}; stop it, or give this one another --name")]
    NameTaken(String),
    /// Worth trying again.
    #[error(transparent)]
    Failed(#[from] Error),
}

impl Cluster {
    pub async fn join(&self, applicant: &mut Applicant) -> Result<Session, JoinError> {
        let is_mine = |member: &&Member| {
            member.name == applicant.name && Some(LeaseId(member.lease)) == applicant.last_lease
        };
        // Its permits died with its session or its process, so nobody has to wait for them.
        if let Some(lease) =
            self.read(|fleet| fleet.table().iter().find(is_mine).map(|member| member.lease)).await?
        {
            self.0.store.revoke_lease(LeaseId(lease)).await.map_err(Error::from)?;
        }
        while let Some(lease) =
            self.read(|fleet| fleet.member(&applicant.name).map(|member| member.lease)).await?
        {
            tracing::info!("a conductor of this name is still a member; waiting to see whether it is alive");
            if self.is_renewed(&applicant.name, LeaseId(lease)).await.map_err(Error::from)? {
                return Err(JoinError::NameTaken(applicant.name.clone()));
            }
        }

        self.record_raft_position().await.map_err(Error::from)?;

        let asked_at = Instant::now();
        let id = self.0.store.grant_lease(applicant.lease_ttl).await.map_err(Error::from)?;
        applicant.last_lease = Some(id);
        (applicant.remember_lease)(id);
        let lease = Arc::new(Lease {
            id,
            safe_until: Mutex::new(safe_until(asked_at, applicant.lease_ttl)),
            ended: self.0.stopped.child_token(),
            permits_out: TaskTracker::new(),
            vitals: Vitals::default(),
            given_up: false.into(),
        });
        let abandon_on_failure = lease.ended.clone().drop_guard();
        let keeping = self.clone().keep(lease.clone(), applicant.renewer.store.clone(), applicant.lease_ttl);
        applicant.renewer.runtime.spawn(self.0.stopped.clone().run_until_cancelled_owned(keeping));

        // etcd raises a lease to its own minimum, which follows its election timeout.
        let ttl = self.0.store.renew_lease(id).await.map_err(Error::from)?;
        if ttl.as_secs() > applicant.lease_ttl.as_secs_f64().ceil() as u64 {
            tracing::warn!(?ttl, "etcd granted a longer lease than lease_ttl; a takeover takes that long");
        }
        let member = self.register(applicant, id, ttl).await?;
        let joined_at = self.peek(|fleet| {
            let stored = fleet.table::<Member>().stored(member.id())?;
            (stored.record.incarnation == member.incarnation).then_some(stored.created)
        });
        let session = Session {
            cluster: self.clone(),
            member: Arc::new(member),
            joined_at: joined_at.ok_or(Error::Fenced)?,
            lease,
        };
        abandon_on_failure.disarm();
        session.lease.vitals.add("read barrier", &self.0.barrier.pulse);
        session.lease.vitals.add("batcher", &self.0.batcher.pulse);
        *self.0.lease.lock() = Arc::downgrade(&session.lease);
        let watching = session.clone().watch_membership(session.pulse("replica"));
        tokio::spawn(self.0.stopped.clone().run_until_cancelled_owned(watching));
        Ok(session)
    }

    async fn register(&self, applicant: &Applicant, lease: LeaseId, ttl: Duration) -> Result<Member, Error> {
        self.commit(&Origin::default(), Some(Fence { lease, member: None, lane: Lane::Requests }), |draft| {
            if draft.get(Member::id_for(&applicant.name)).is_some() {
                return Err(Refusal::conflict("another conductor of this name joined first"));
            }
            Identity::ensure(draft);
            Outbox::ensure_all(draft, &applicant.webhooks);
            let member = Member {
                name: applicant.name.clone(),
                incarnation: draft.new_id(),
                conductor_group: applicant.conductor_group.clone(),
                public_url: applicant.public_url.clone(),
                lease: lease.0,
                lease_ttl_secs: ttl.as_secs(),
                version: applicant.version.clone(),
                format: FORMAT,
                joined_at: draft.now,
                webhooks: applicant.webhooks.iter().map(|(url, _)| Outbox::id_for(url)).collect(),
                evicted: false,
                unknown: Unknown::new(),
            };
            departure::arrive(draft, &member);
            Ok(draft.put_announced(member))
        })
        .await
    }

    /// Watches a namesake's lease until it ends or proves alive. Its end must move away twice, by more
    /// than the rounding of the answers, because a change of etcd's leader moves it once.
    async fn is_renewed(&self, name: &str, lease: LeaseId) -> Result<bool, StoreError> {
        const MORE_THAN_ROUNDING: Duration = Duration::from_millis(1500);
        let (mut expected_end, mut moves) = (None, 0);
        while moves < 2 {
            let asked_at = Instant::now();
            match (self.0.store.lease_remaining(lease).await, expected_end) {
                (Ok(remaining), Some(end)) if asked_at + remaining <= end + MORE_THAN_ROUNDING => {}
                (Ok(remaining), end) => {
                    moves += usize::from(end.is_some());
                    expected_end = Some(Instant::now() + remaining);
                }
                (Err(StoreError::LeaseGone), _) => {}
                (Err(error), _) => return Err(error),
            }
            let gone = self.watch(Key::of(Member::id_for(name)), |fleet| {
                fleet.member(name).is_none_or(|member| member.lease != lease.0).then_some(())
            });
            if timeout(NAMESAKE_POLL_PERIOD, gone).await.is_ok() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fences a member, waits until its permits have run out, and revokes its lease.
    pub async fn evict(&self, origin: &Origin, name: &str) -> Result<(), Error> {
        let lease = LeaseId(self.read(|fleet| fleet.member(name).map_or(0, |member| member.lease)).await?);
        // The record must stay on the member's lease, or it would never go.
        let fence = Fence { lease, member: None, lane: Lane::Requests };
        let marking = self.commit(origin, Some(fence), |draft| ownership::mark_evicted(draft, name, lease.0));
        match timeout(crate::commit::REQUEST_TIMEOUT, marking).await.unwrap_or(Err(Error::InDoubt)) {
            Err(Error::Fenced) => return Ok(()),
            marked => marked?,
        }
        sleep(PERMIT_LIFETIME).await;
        Ok(self.0.store.revoke_lease(lease).await?)
    }
}

impl Session {
    /// Records that others have lost their leases. Every member tries, and the first one's commit stands.
    pub async fn keep_recording_departures(&self) {
        loop {
            self.cluster.watch_all(|fleet| departure::unrecorded(fleet).next().map(drop)).await;
            if let Err(error) = self.commit(Lane::Steps, departure::record_unannounced).await {
                tracing::debug!(%error, "could not record a conductor's departure");
                sleep(DEPARTURE_RETRY_PAUSE).await;
            }
        }
    }

    /// Notices an eviction, and an expiry even when renewals get no answer. Meanwhile it proves that reads work.
    async fn watch_membership(self, pulse: Pulse) {
        let (key, _) = self.membership();
        let removed = self.cluster.watch(key, |fleet| (!stands(fleet, self.membership())).then_some(()));
        let reading = async {
            loop {
                sleep(Pulse::PERIOD).await;
                if self.cluster.replica_keeps_up().await {
                    pulse.beat();
                }
            }
        };
        self.while_member(select(pin!(removed), pin!(reading))).await;
        self.lease.ended.cancel();
        if !self.lease.permits_out.is_closed() {
            self.cluster.0.metrics.lease_losses.inc();
        }
    }
}

/// The margin allows for clocks that run at different speeds.
fn safe_until(asked_at: Instant, ttl: Duration) -> Instant {
    asked_at + ttl.mul_f32(0.9)
}

impl Cluster {
    /// Renews a lease until it ends, and revokes it if a vital task fails first.
    async fn keep(self, lease: Arc<Lease>, store: Arc<dyn Store>, ttl: Duration) {
        let ending = lease.ended.clone().drop_guard();
        if let Some(Err(why)) = lease.ended.run_until_cancelled(self.renew(&lease, &*store, ttl)).await {
            tracing::error!("this conductor gives its lease up: {why}");
            lease.given_up.store(true, Ordering::Relaxed);
            // That ends its permits, so nobody has to wait for them. If the store does not answer, the lease expires.
            drop(ending);
            let _ = store.revoke_lease(lease.id).await;
        }
    }

    /// A lease whose renewals go unanswered is kept: etcd extends it when it comes back, and meanwhile
    /// `safe_until` stops the permits.
    async fn renew(&self, lease: &Lease, store: &dyn Store, ttl: Duration) -> Result<(), String> {
        let (period, renewals) = ((ttl / 5).min(LONGEST_RENEWAL_PERIOD), &self.0.metrics.renewals);
        let mut next = Instant::now() + period;
        loop {
            sleep_until(next).await;
            self.0.replica.fatal.get().cloned().map_or(Ok(()), Err)?;
            let asked_at = Instant::now();
            match store.renew_lease(lease.id).await {
                Ok(ttl) => {
                    *lease.safe_until.lock() = safe_until(asked_at, ttl);
                    renewals.with_label_values(&["done"]).inc();
                    next = asked_at + period;
                    lease.vitals.check(period)?;
                }
                Err(StoreError::LeaseGone) => return Ok(()),
                Err(error) => {
                    tracing::debug!(%error, "could not renew the lease");
                    renewals.with_label_values(&["failed"]).inc();
                    next = Instant::now() + RENEWAL_RETRY_PAUSE;
                }
            }
        }
    }
}
