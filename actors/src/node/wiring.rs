//! Has the network service follow a node.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ironlease_cluster::{PERMIT_LIFETIME, Session};
use ironlease_drivers::{DriverError, Fabric, NoPermit, Permit, Permits, Terms};
use ironlease_model::{Fleet, Node, Revision, Subject, node};
use ironlease_types::fabric::Wish;
use ironlease_types::{Cause, Evidence, Id};
use tokio::time::Instant;

use super::NodeActor;
use crate::Conductor;
use crate::reconcile::pause_after;

const RETRY_PAUSE: Duration = Duration::from_secs(10);

impl Conductor {
    pub(crate) fn fabric(&self) -> Result<&dyn Fabric, Evidence> {
        let detail = "This needs a network service, and this conductor has none.";
        self.fabric.as_deref().ok_or_else(|| Evidence::new(Cause::NetworkServiceFailed, detail))
    }

    pub(super) async fn connect(&self, wish: &Wish, terms: &Terms) -> Result<Vec<String>, DriverError> {
        self.fabric()?.fulfil(wish, terms).await
    }
}

impl NodeActor {
    /// For an idle node. Like a poll it takes no reservation, so it never makes a request wait or fail.
    pub(super) async fn rewire(&self) {
        let (shared, id) = (&self.reconciler.shared, self.reconciler.id);
        let read = |fleet: &Fleet| {
            let node = fleet.get(id).filter(|node| node.needs_rewiring())?;
            Some((node.wish(fleet), fleet.table().revision(id)))
        };
        let Some((wish, read_at)) = shared.cluster().peek(read) else { return };
        let timeouts = shared.conductor.timeouts;
        let terms = Terms {
            permits: Some(Arc::new(Unchanged { session: shared.session.clone(), id, read_at })),
            settle_for: timeouts.power,
            ..Terms::one_read(timeouts.bmc_request)
        };
        match shared.conductor.connect(&wish, &terms).await {
            Ok(_) => {
                if let Err(error) = shared.commit(id, |draft| node::record_rewiring(draft, id, read_at)).await
                {
                    pause_after(&error).await;
                }
            }
            Err(error) => {
                if let DriverError::Failed(evidence) = error {
                    tracing::warn!(%evidence, "the network service has yet to follow this node; trying again");
                }
                if shared.cluster().peek(|fleet| fleet.table().revision(id) == read_at) {
                    let pause = shared.cluster().environment().back_off(1, RETRY_PAUSE, RETRY_PAUSE);
                    tokio::time::sleep(pause).await;
                }
            }
        }
    }
}

/// Grants permits for as long as the node is this conductor's, and has this revision.
struct Unchanged {
    session: Session,
    id: Id<Node>,
    read_at: Revision,
}

struct Until(Instant);

#[async_trait]
impl Permits for Unchanged {
    async fn grant(&self) -> Result<Arc<dyn Permit>, NoPermit> {
        let until = Until(Instant::now() + PERMIT_LIFETIME);
        let holds = |fleet: &Fleet| {
            fleet.table().revision(self.id) == self.read_at
                && self.session.owns(fleet, Subject::Node(self.id))
        };
        if self.session.cluster().read(holds).await == Ok(true) { Ok(Arc::new(until)) } else { Err(NoPermit) }
    }
}

impl Permit for Until {
    fn is_live(&self) -> bool {
        Instant::now() < self.0
    }
}
