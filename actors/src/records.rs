//! The actor of a record that needs decisions and no effects: an allocation, a rollout, a stack's resource or a snapshot.

use std::convert::Infallible;
use std::rc::Rc;

use ironlease_model::Revision;
use ironlease_model::reconcile::{Ended, Reconciled, Task};

use crate::reconcile::{Reconciler, RecordActor, record_actor};

#[derive(Clone)]
pub(crate) struct DecidingActor<R: Reconciled>(pub Rc<Reconciler<R>>);

record_actor!(DecidingActor<R> where R: Reconciled<Effect = Infallible>);

impl<R: Reconciled<Effect = Infallible>> RecordActor for DecidingActor<R> {
    type Record = R;

    fn reconciler(&self) -> &Reconciler<R> {
        &self.0
    }

    async fn perform(&self, task: &Task<Infallible>, _: Revision) -> Option<Ended<R>> {
        match task.effect {}
    }
}
