//! The store, and what conductors agree on through it: the replica and its read barrier, commits,
//! membership, permits and the event log.

pub mod backup;
mod barrier;
mod batcher;
mod commit;
mod documents;
mod environment;
mod events;
mod membership;
mod metrics;
mod replica;
mod rollback;
mod session;
pub mod store;
mod sweep;
pub mod traces;
mod unreadable;
mod vitals;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use ironlease_types::Policy;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::batcher::Lane;
pub use self::commit::Error;
pub use self::documents::Compiled;
pub use self::environment::Environment;
pub use self::events::{FollowError, Follower};
pub use self::membership::{Applicant, JoinError, Renewer};
pub use self::replica::Changed;
pub use self::rollback::{Past, Watermark};
pub use self::session::{PERMIT_LIFETIME, Permit, Session};
use self::store::Store;
pub use self::sweep::Retention;
pub use self::vitals::Pulse;

/// Every commit also puts this key, so its revision is that of the latest write.
const HEAD: &str = "head";
/// Where etcd's log stood when a conductor last joined.
const RAFT_POSITION: &str = "raft_position";

/// One conductor's view of the cluster. Clones share it.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    store: Arc<dyn Store>,
    policy: Policy,
    environment: Environment,
    replica: replica::Replica,
    batcher: batcher::Batcher,
    barrier: barrier::Barrier,
    templates: documents::Cache,
    listings: events::Listings,
    /// The places for followers with long backlogs.
    backlogs: Arc<Semaphore>,
    metrics: metrics::Metrics,
    /// Of the latest session.
    lease: Mutex<Weak<session::Lease>>,
    stopped: CancellationToken,
}

impl Cluster {
    /// Starts its tasks on the current runtime. Reads wait until the replica has loaded.
    pub fn start(
        store: Arc<dyn Store>,
        policy: Policy,
        environment: Environment,
        past: Past,
        registry: &Registry,
    ) -> Self {
        let metrics = metrics::Metrics::new(registry);
        let (batcher, batching) = batcher::Batcher::new(store.clone(), metrics.clone());
        let (barrier, checking) = barrier::Barrier::new(store.clone());
        let cluster = Self(Arc::new(Shared {
            replica: replica::Replica::new(&policy, past),
            store,
            policy,
            environment,
            batcher,
            barrier,
            templates: documents::Cache::default(),
            listings: events::Listings::default(),
            backlogs: Arc::new(Semaphore::new(events::LONG_BACKLOGS)),
            metrics,
            lease: Mutex::default(),
            stopped: CancellationToken::new(),
        }));
        cluster.spawn_vital("batcher", batching);
        cluster.spawn_vital("read barrier", checking);
        cluster.spawn_vital("replica", cluster.clone().follow_store());
        cluster
    }

    /// Ends its tasks and sessions without a word to the store, as a crash would.
    pub fn stop(&self) {
        self.0.stopped.cancel();
    }

    pub fn policy(&self) -> &Policy {
        &self.0.policy
    }

    pub fn environment(&self) -> &Environment {
        &self.0.environment
    }

    /// Whether this conductor holds a lease, and is not leaving.
    pub fn is_member(&self) -> bool {
        let lease = self.0.lease.lock().upgrade();
        lease.is_some_and(|lease| !lease.ended.is_cancelled() && !lease.permits_out.is_closed())
    }

    /// If the task ends, so does this conductor: see [`failure`](Self::failure).
    fn spawn_vital(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let cluster = self.clone();
        tokio::spawn(self.0.stopped.clone().run_until_cancelled_owned(async move {
            let _ = AssertUnwindSafe(task).catch_unwind().await;
            cluster.0.replica.fail(format!("its {name} has ended, which is a bug in Ironlease"));
        }));
    }
}
