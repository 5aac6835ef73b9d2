//! A conductor's life: take a lease, run the actors, and take another if that is lost.
//! The lease itself is in `cluster/src/membership.rs`.

use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use ironlease_cluster::{Applicant, Cluster, Error, JoinError, Lane, Pulse, Retention, Session};
use ironlease_drivers::objects::ImageStore;
use ironlease_drivers::{Fabric, Hardware, ImageChecker, Transport};
use ironlease_model::Draft;
use ironlease_model::reconcile::Reconciled;
use ironlease_types::{Id, Timestamp};
use prometheus::Registry;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::auditor::Auditor;
use crate::duties::Sweeper;
use crate::faults::FaultSupervisor;
use crate::metrics::{Ending, Metrics};
use crate::supervisor::Supervisor;
use crate::webhooks::{Webhook, WebhookSender};

/// When a management network goes dark every poll hangs, and each holds a socket.
const MAX_POLLS_IN_FLIGHT: usize = 1024;
/// Each recording of a serial console holds a socket, and the operations themselves must not lack one.
const MAX_RECORDINGS: usize = 1024;
/// A lease that is given up after this long is not in a row with those before.
const STEADY_SESSION: Duration = Duration::from_mins(10);
const JOIN_RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// For one request.
    pub bmc_request: Duration,
    /// How long a failing BMC is tried before the step fails.
    pub bmc_retry: Duration,
    /// How long a machine may take to reach a power state.
    pub power: Duration,
    /// How long a machine that reports its progress may take to start an operating system.
    pub boot: Duration,
    /// How long a failing image store is tried.
    pub image_retry: Duration,
    /// From power on to an agent's first call.
    pub agent_boot: Duration,
    /// For one of an agent's steps, such as erasing the disks.
    pub agent_step: Duration,
    /// For a BIOS, RAID or firmware job.
    pub job: Duration,
}

/// Everything that the actors are handed.
pub struct Conductor {
    pub cluster: Cluster,
    pub hardware: Arc<dyn Hardware>,
    pub fabric: Option<Arc<dyn Fabric>>,
    pub images: ImageChecker,
    /// Where snapshots' images are kept. Every conductor of a cluster must have the same one.
    pub image_store: Option<Arc<dyn ImageStore>>,
    /// For webhooks and agents.
    pub transport: Arc<dyn Transport>,
    pub timeouts: Timeouts,
    /// Each node is polled once in this time. Zero turns polls off.
    pub poll_interval: Duration,
    /// Zero turns the periodic audit off.
    pub audit_interval: Duration,
    pub webhooks: Vec<Webhook>,
    pub retention: Retention,
}

/// What the actors of one session share.
pub(crate) struct Shared {
    pub conductor: Rc<Conductor>,
    pub metrics: Rc<Metrics>,
    pub session: Session,
    pub poll_slots: Semaphore,
    pub recorder_slots: Semaphore,
    /// Held while the neighbours of a silent BMC are read.
    pub surveys: tokio::sync::Mutex<()>,
}

impl Conductor {
    /// Runs until `stop`, then hands its work over. It fails only if its name is taken at the start.
    pub async fn run(
        self,
        mut applicant: Applicant,
        registry: &Registry,
        stop: CancellationToken,
    ) -> Result<(), JoinError> {
        let (conductor, metrics) = (Rc::new(self), Rc::new(Metrics::new(registry)));
        let (mut has_joined, mut given_up) = (false, 0_u32);
        while let Some(joined) = stop.run_until_cancelled(conductor.cluster.join(&mut applicant)).await {
            let session = match joined {
                Ok(session) => session,
                Err(error @ JoinError::NameTaken(_)) if !has_joined => return Err(error),
                Err(error) => {
                    tracing::warn!(%error, "cannot join the cluster; trying again");
                    stop.run_until_cancelled(sleep(JOIN_RETRY_PAUSE)).await;
                    continue;
                }
            };
            has_joined = true;
            let joined_at = Instant::now();
            tracing::info!(name = applicant.name, "joined the cluster");
            let poll_slots = Semaphore::new(MAX_POLLS_IN_FLIGHT);
            start_actors(Rc::new(Shared {
                conductor: conductor.clone(),
                metrics: metrics.clone(),
                session: session.clone(),
                poll_slots,
                recorder_slots: Semaphore::new(MAX_RECORDINGS),
                surveys: Default::default(),
            }));

            if stop.run_until_cancelled(session.while_member(pending::<()>())).await.is_none() {
                session.leave().await;
            } else if session.was_given_up() {
                // What failed may fail again, and each stay holds up a share of the fleet's work.
                given_up = if joined_at.elapsed() > STEADY_SESSION { 1 } else { given_up.saturating_add(1) };
                let pause = conductor.cluster.environment().back_off(
                    given_up,
                    Duration::from_secs(1),
                    Duration::from_mins(1),
                );
                stop.run_until_cancelled(sleep(pause)).await;
            } else {
                tracing::warn!(
                    "this conductor lost its lease or was evicted; its work has stopped, and it joins again"
                );
            }
        }
        conductor.hardware.close().await;
        Ok(())
    }
}

fn start_actors(shared: Rc<Shared>) {
    let faults = FaultSupervisor::new(shared.clone()).start();
    let webhooks = shared.conductor.webhooks.iter().cloned();
    let webhooks = webhooks.map(|webhook| WebhookSender::new(shared.clone(), webhook).start()).collect();
    Supervisor::new(shared.clone(), faults, webhooks).start();
    Auditor(shared.clone()).start();
    Sweeper(shared).start();
}

impl Shared {
    pub fn cluster(&self) -> &Cluster {
        self.session.cluster()
    }

    pub fn now(&self) -> Timestamp {
        self.cluster().environment().now()
    }

    pub fn stop_with_session<A: Actor<Context = Context<A>>>(&self, ctx: &mut Context<A>) {
        let session = self.session.clone();
        let ended = async move { session.while_member(pending::<()>()).await };
        ctx.spawn(fut::wrap_future(ended).map(|_, _, ctx: &mut Context<A>| ctx.stop()));
    }

    /// From now on the lease is given up if this actor ends, or its thread stalls.
    pub fn make_vital<A: Actor<Context = Context<A>>>(&self, name: &'static str, ctx: &mut Context<A>) {
        let pulse = self.session.pulse(name);
        ctx.run_interval(Pulse::PERIOD, move |_, _| pulse.beat());
        self.stop_with_session(ctx);
    }

    /// Returns how long to wait before the restart, after this many panics in a row.
    pub fn count_panic(&self, panics: u32) -> Duration {
        self.metrics.panics.inc();
        self.cluster().environment().back_off(panics, Duration::from_millis(100), Duration::from_mins(1))
    }

    /// Commits a decision about a record, fenced by this session's membership. `None` if the record is not ours.
    pub async fn commit<R: Reconciled, T>(
        &self,
        id: Id<R>,
        decide: impl FnMut(&mut Draft) -> T,
    ) -> Result<Option<T>, Error> {
        self.commit_in(Lane::Steps, id, decide).await
    }

    pub async fn commit_in<R: Reconciled, T>(
        &self,
        lane: Lane,
        id: Id<R>,
        mut decide: impl FnMut(&mut Draft) -> T,
    ) -> Result<Option<T>, Error> {
        let (session, subject) = (&self.session, R::SUBJECT(id));
        let committing = session.commit(lane, |draft| {
            draft.trace = draft.fleet.trace(id).map(Into::into);
            session
                .owns(draft.fleet, subject)
                .then(|| (decide(draft), draft.hints().to_vec(), Ending::in_draft(draft, subject)))
        });
        Ok(Box::pin(committing).await?.map(|(value, hints, ending)| {
            self.metrics.report_ending(ending);
            for hint in hints {
                tracing::warn!(fault = %hint.fault, code = %hint.code, certainty = %hint.certainty, "{}", hint.message);
                self.metrics.hints.with_label_values::<&str>(&[hint.fault.into(), hint.code.into()]).inc();
            }
            value
        }))
    }
}
