//! Performs a record's task, and any that may follow it without a commit in between.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::maybe_done;
use ironlease_cluster::traces::mark_failed;
use ironlease_drivers::Precedence;
use ironlease_model::reconcile::{self, Done, Ended, Next, Task};
use ironlease_model::{Origin, Revision};
use ironlease_types::{Cause, Evidence};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::Span;

use super::{Effect, RecordActor, Situation};
use crate::metrics::outcome_label;

const INTERRUPTED_PAUSE: Duration = Duration::from_millis(200);
/// How long a record may go on naming a step that has ended.
const LONGEST_LAG: Duration = Duration::from_secs(2);

struct Run<'a, A: RecordActor> {
    actor: &'a A,
    /// That of the record as it is stored.
    situation: Situation<Effect<A>>,
    token: Revision,
    unrecorded: Vec<Done<A::Record>>,
    record_by: Instant,
}

pub(super) async fn perform<A: RecordActor>(actor: &A, situation: Situation<Effect<A>>, token: Revision) {
    let Next::Perform(first) = &situation.next else { return };
    let mut next = Some(first.clone());
    let mut run = Run { actor, situation, token, unrecorded: Vec::new(), record_by: Instant::now() };
    while let Some(task) = next {
        next = actor.reconciler().traced(task.step, run.take(task)).await;
    }
}

impl<A: RecordActor> Run<'_, A> {
    /// Returns the task that follows, if this one's outcome has not been committed.
    async fn take(&mut self, task: Box<Task<Effect<A>>>) -> Option<Box<Task<Effect<A>>>> {
        let (this, began) = (self.actor.reconciler(), Instant::now());
        tracing::debug!(step = task.step, "starting a step");
        let ended = match this.recurring_panic.take() {
            Some(_) => {
                Err(Evidence::new(Cause::InternalError, format!("The step {} keeps crashing.", task.step)))
            }
            None => self.effect_of(&task).await?,
        };
        if let Err(evidence) = &ended {
            mark_failed(&Span::current(), evidence.cause.into());
        }
        let seconds =
            this.shared.metrics.step_seconds.with_label_values(&[task.step, outcome_label(ended.is_ok())]);
        seconds.observe(began.elapsed().as_secs_f64());

        if self.unrecorded.is_empty() {
            self.record_by = Instant::now() + LONGEST_LAG;
        }
        self.unrecorded.push(Done { task, ended });
        let (cluster, origin) = (this.shared.cluster(), Origin::default());
        let next = cluster.peek(|fleet| {
            reconcile::task_after(fleet, || cluster.draft(fleet, &origin), this.id, &self.unrecorded)
        });
        match next {
            Some(_) => this.precedence.set(Precedence::Following),
            None => this.step(&self.situation, &self.unrecorded).await,
        }
        next
    }

    /// `None` if the loop is to look at the record again. What is unrecorded then is repeated, as after a crash.
    async fn effect_of(&mut self, task: &Task<Effect<A>>) -> Option<Ended<A::Record>> {
        let (actor, this) = (self.actor, self.actor.reconciler());
        let mut effect = pin!(maybe_done(Box::pin(actor.perform(task, self.token))));
        if !self.unrecorded.is_empty()
            && this.run_effect(&self.situation, timeout_at(self.record_by, &mut effect)).await?.is_err()
        {
            // The effect goes on meanwhile, since no command is to be cut short for this.
            let done = std::mem::take(&mut self.unrecorded);
            {
                let mut recording = pin!(this.step(&self.situation, &done));
                tokio::select! {
                    biased;
                    () = &mut recording => {}
                    () = &mut effect => recording.await,
                }
            }
            self.situation =
                this.look().filter(|now| now.token == Some(self.token) && now.next.is_to(task))?;
        }
        this.run_effect(&self.situation, &mut effect).await?;
        let ended = effect.take_output().flatten();
        if ended.is_none() {
            // Nobody's fault. The step starts again, with a fresh deadline, if it is still ours.
            this.unless_overtaken(&self.situation, sleep(INTERRUPTED_PAUSE)).await;
        }
        ended
    }
}
