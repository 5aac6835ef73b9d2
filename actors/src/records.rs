//! The actor of a record that needs decisions and no effects: an allocation, a stack's resource or a snapshot.

use std::convert::Infallible;
use std::rc::Rc;

use actix::prelude::*;
use ironlease_model::Revision;
use ironlease_model::reconcile::{Ended, Reconciled, Task};

use crate::reconcile::{Changed, Reconciler, RecordActor};

#[derive(Clone)]
pub(crate) struct DecidingActor<R: Reconciled>(pub Rc<Reconciler<R>>);

impl<R: Reconciled<Effect = Infallible>> Actor for DecidingActor<R> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.reconcile(ctx);
    }
}

impl<R: Reconciled<Effect = Infallible>> Handler<Changed> for DecidingActor<R> {
    type Result = ();

    fn handle(&mut self, _: Changed, _: &mut Context<Self>) {
        self.0.note_change();
    }
}

impl<R: Reconciled<Effect = Infallible>> RecordActor for DecidingActor<R> {
    type Record = R;

    fn reconciler(&self) -> &Reconciler<R> {
        &self.0
    }

    async fn perform(&self, task: &Task<Infallible>, _: Revision) -> Option<Ended<R>> {
        match task.effect {}
    }
}
