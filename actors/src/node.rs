//! The actor of one node. It holds the node's reservation, drives its BMC and its agent through the steps of an
//! operation, and polls its power. A node that has nothing to do has no actor.

mod effects;
mod recorder;
mod waits;
mod wiring;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use ironlease_cluster::Error;
use ironlease_drivers::{DriverError, Terms};
use ironlease_model::node::{self, Effect, Outcome};
use ironlease_model::reconcile::{Ended, Task};
use ironlease_model::{Fleet, Node, Revision};
use ironlease_types::Timestamp;
use ironlease_types::hardware::Action;
use tracing::Span;

use self::recorder::Recorder;
use crate::faults::{FaultSupervisor, PollAnswered, PollFailed, ReviewDue};
use crate::metrics::outcome_label;
use crate::reconcile::{Reconciler, RecordActor, Situation, pause_after, record_actor};

/// How often a node is polled while a former owner's late command is feared.
const GUARD_POLL_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct NodeActor {
    reconciler: Rc<Reconciler<Node>>,
    faults: Addr<FaultSupervisor>,
    poll_is_due: Rc<Cell<bool>>,
    /// The last effect was the submission of a BMC job, whose request may have gone out.
    has_submitted: Rc<Cell<bool>>,
    recorder: Rc<RefCell<Option<Recorder>>>,
}

/// Asks for a read of the machine's power, once no operation is under way.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Poll;

record_actor!(NodeActor);

impl Handler<Poll> for NodeActor {
    type Result = ();

    fn handle(&mut self, _: Poll, _: &mut Context<Self>) {
        self.poll_is_due.set(true);
        self.reconciler.wake();
    }
}

impl RecordActor for NodeActor {
    type Record = Node;

    fn reconciler(&self) -> &Reconciler<Node> {
        &self.reconciler
    }

    async fn perform(&self, task: &Task<Effect>, token: Revision) -> Option<Ended<Node>> {
        self.record_console(task.operation, token);
        // A job's own owner repeats its submission as a successor would, after an edit or a commit that failed.
        let resumed = resumed_submission(&task.effect);
        let had_submitted = self.has_submitted.replace(resumed.is_some());
        let effect = resumed.as_deref().filter(|_| had_submitted).unwrap_or(&task.effect);
        match self.run_effect(effect, task.operation, token).await? {
            Ok(outcome) => Some(Ok(outcome)),
            Err(DriverError::Failed(evidence))
                if self.node_is(|node, fleet, _| node.hands_step_on(fleet, evidence.cause)) =>
            {
                tracing::warn!(%evidence, "handing the node on, so that a second conductor tries");
                let (shared, id) = (&self.reconciler.shared, self.reconciler.id);
                let is_blind = evidence.cause.is_out_of_reach() && shared.shared_silence(id).await.is_some();
                Some(Ok(Outcome::Unreached { evidence, is_blind }))
            }
            Err(DriverError::Failed(evidence)) => Some(Err(evidence)),
            Err(DriverError::NoPermit(_)) => {
                self.has_submitted.set(had_submitted);
                None
            }
        }
    }

    async fn decide(&self, situation: &Situation<Effect>) {
        if self.node_is(|node, fleet, now| node.needs_review(fleet, now)) {
            self.report(ReviewDue { node: self.reconciler.id, span: self.reconciler.log_span("review") })
                .await;
        } else {
            self.reconciler.step(situation, &[]).await;
        }
    }

    async fn rest(&self, situation: &Situation<Effect>) -> bool {
        let is_asked = self
            .node_is(|node, _, _| node.awaits_second_opinion() && node.is_polled() && node.work.is_none());
        if self.poll_is_due.take() || is_asked {
            if self.reconciler.run_effect(situation, Box::pin(self.poll())).await.is_some() {
                self.reconciler.note_progress();
            }
        } else if self.reconciler.shared.conductor.fabric.is_some()
            && self.node_is(|node, _, _| node.needs_rewiring())
        {
            self.reconciler.run_effect(situation, Box::pin(self.rewire())).await;
        } else if !self.node_is(|node, _, now| node.guards_power(now)) {
            return false;
        } else if !self.reconciler.is_woken_within(GUARD_POLL_PERIOD).await {
            self.poll_is_due.set(true);
        }
        true
    }
}

impl NodeActor {
    pub fn new(reconciler: Rc<Reconciler<Node>>, faults: Addr<FaultSupervisor>) -> Self {
        Self {
            reconciler,
            faults,
            poll_is_due: Rc::default(),
            has_submitted: Rc::default(),
            recorder: Rc::default(),
        }
    }

    fn node_is(&self, holds: impl Fn(&Node, &Fleet, Timestamp) -> bool) -> bool {
        let Reconciler { shared, id, .. } = &*self.reconciler;
        shared.cluster().peek(|fleet| fleet.get(*id).is_some_and(|node| holds(node, fleet, shared.now())))
    }

    /// Tells the fault supervisor, and waits for its commit. If that keeps failing it counts as a panic of this
    /// actor, so that one node's record cannot stop the supervisor of all.
    async fn report<M>(&self, message: M)
    where
        M: Message<Result = Result<(), Error>> + Send + 'static,
        FaultSupervisor: Handler<M>,
    {
        match self.faults.send(message).await {
            Ok(Ok(())) => {}
            Err(_) if !self.faults.connected() => std::future::pending().await,
            Err(_) | Ok(Err(Error::TooLarge)) => {
                std::panic::resume_unwind(Box::new("its failure cannot be judged"))
            }
            Ok(Err(error)) => pause_after(&error).await,
        }
    }

    /// A poll takes no reservation, so it never makes a request wait or fail.
    async fn poll(&self) {
        let (shared, id) = (&self.reconciler.shared, self.reconciler.id);
        let _slot = shared.poll_slots.acquire().await;
        let stored = shared.cluster().peek(|fleet| fleet.table().stored(id).cloned());
        let Some(stored) = stored.filter(|stored| stored.record.is_polled()) else { return };
        let (terms, read_at) = (Terms::one_read(shared.conductor.timeouts.bmc_request), stored.modified);
        let polled =
            shared.conductor.hardware.perform(&stored.record.bmc(), &Action::ReadPower, &terms).await;
        shared.metrics.polls.with_label_values(&[outcome_label(polled.is_ok())]).inc();
        match polled {
            Ok(seen) => {
                self.faults.do_send(PollAnswered { node: id });
                if let Err(error) =
                    shared.commit(id, |draft| node::record_poll(draft, id, read_at, seen.clone())).await
                {
                    pause_after(&error).await;
                }
            }
            Err(DriverError::Failed(evidence)) => {
                tracing::debug!(%evidence, "a power poll failed");
                self.report(PollFailed { node: id, read_at, evidence, span: Span::current() }).await;
            }
            Err(DriverError::NoPermit(_)) => {}
        }
    }
}

fn resumed_submission(effect: &Effect) -> Option<Box<Effect>> {
    let is_submission = matches!(effect, Effect::Act { action: Action::SubmitJob { .. }, .. });
    let mut effect = is_submission.then(|| Box::new(effect.clone()))?;
    if let Effect::Act { action: Action::SubmitJob { resumed, .. }, .. } = &mut *effect {
        *resumed = true;
    }
    Some(effect)
}
