//! A conductor's life: join, run the actors, and join again if the lease is lost.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::Actor;
use futures_util::future::{join_all, join3};
use ironlease_cluster::{Applicant, Cluster, JoinError, Retention, Session};
use ironlease_drivers::objects::ImageStore;
use ironlease_drivers::{Hardware, ImageChecker, Transport};
use prometheus::Registry;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::metrics::Metrics;
use crate::polls::{MAX_POLLS_IN_FLIGHT, PollFailures};
use crate::supervisor::Supervisor;
use crate::webhooks::{Courier, Webhook};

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
    /// Kept true while this conductor is a member.
    pub is_member: Arc<AtomicBool>,
}

/// What the actors of one session share.
pub(crate) struct Crew {
    pub conductor: Rc<Conductor>,
    pub metrics: Rc<Metrics>,
    pub session: Session,
    pub poll_failures: PollFailures,
    pub poll_slots: Semaphore,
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
        let mut has_joined = false;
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
            tracing::info!(name = applicant.name, "joined the cluster");
            let poll_failures = PollFailures::default();
            let crew = Rc::new(Crew {
                conductor: conductor.clone(),
                metrics: metrics.clone(),
                session,
                poll_failures,
                poll_slots: Semaphore::new(MAX_POLLS_IN_FLIGHT),
            });
            Supervisor::new(crew.clone()).start();

            conductor.is_member.store(true, Ordering::Relaxed);
            stop.run_until_cancelled(crew.run_jobs()).await;
            conductor.is_member.store(false, Ordering::Relaxed);
            if stop.is_cancelled() {
                crew.session.leave().await;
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

impl Crew {
    pub fn cluster(&self) -> &Cluster {
        self.session.cluster()
    }

    /// The jobs that one member does for all. Returns when the session has ended.
    async fn run_jobs(&self) {
        let couriers = self.conductor.webhooks.iter().map(|webhook| Courier::new(self, webhook).run());
        let sweeping = self.session.clone().keep_sweeping(self.conductor.retention);
        let jobs = join3(sweeping, self.keep_auditing(self.conductor.audit_interval), join_all(couriers));
        self.session.while_member(jobs).await;
    }
}
