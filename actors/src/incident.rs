//! The actor of an incident's ticket. It probes until the shared cause has gone, and closes the ticket.

use std::rc::Rc;

use ironlease_model::faults::IncidentProbe;
use ironlease_model::reconcile::{Ended, Task};
use ironlease_model::{Revision, Ticket};

use crate::reconcile::{Reconciler, RecordActor, record_actor};

#[derive(Clone)]
pub(crate) struct IncidentActor(pub Rc<Reconciler<Ticket>>);

record_actor!(IncidentActor);

impl RecordActor for IncidentActor {
    type Record = Ticket;

    fn reconciler(&self) -> &Reconciler<Ticket> {
        &self.0
    }

    async fn perform(&self, task: &Task<IncidentProbe>, _: Revision) -> Option<Ended<Ticket>> {
        Some(Ok(match task.effect {
            IncidentProbe::Neighbours(node) => self.0.shared.survey(node).await.is_none(),
            IncidentProbe::AgentImage(node) => self.0.shared.check_agent_image(node).await.is_ok(),
        }))
    }
}
