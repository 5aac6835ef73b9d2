//! The actor of a VIF that stands for a port in the network service. It has that port made, and deleted.

use std::collections::BTreeSet;
use std::rc::Rc;

use ironlease_drivers::{DriverError, Terms};
use ironlease_model::network::PortChange;
use ironlease_model::reconcile::{Ended, Task};
use ironlease_model::{Revision, Vif};
use ironlease_types::fabric::OrderedPort;

use crate::Conductor;
use crate::reconcile::{Reconciler, RecordActor, record_actor};

#[derive(Clone)]
pub(crate) struct VifActor(pub Rc<Reconciler<Vif>>);

record_actor!(VifActor);

impl RecordActor for VifActor {
    type Record = Vif;

    fn reconciler(&self) -> &Reconciler<Vif> {
        &self.0
    }

    async fn perform(&self, task: &Task<PortChange>, token: Revision) -> Option<Ended<Vif>> {
        match self.0.shared.conductor.change_port(&task.effect, &self.0.terms(token)).await {
            Ok(made) => Some(Ok(made)),
            Err(DriverError::Failed(evidence)) => Some(Err(evidence)),
            Err(DriverError::NoPermit(_)) => None,
        }
    }
}

impl Conductor {
    /// A deletion is one try: the record keeps its failure in sight, and says when to try again.
    async fn change_port(
        &self,
        change: &PortChange,
        terms: &Terms,
    ) -> Result<Option<OrderedPort>, DriverError> {
        let fabric = self.fabric()?;
        match change {
            PortChange::Make(order) => fabric.make_port(order, terms).await.map(Some),
            PortChange::Delete { cluster, vif, known } => {
                let found = fabric.made_ports(*cluster, Some(*vif)).await?.into_iter().map(|port| port.id);
                for id in BTreeSet::from_iter(found.chain(known.clone())) {
                    fabric.delete_port(&id).await?;
                }
                Ok(None)
            }
        }
    }
}
