//! The actor of one subject: a node, an instance, a stack or the like.
//!
//! Invariant: an effect follows a confirmed commit of the record that calls for it. In the other
//! order a crash between the two would hide the effect from the next owner. Starting, restarting and
//! taking over are all the same thing: look at the record, and do what it says.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use ironlease_cluster::{Error, Lane, PERMIT_LIFETIME};
use ironlease_model::subject::{Effect, Next, Outcome, Task};
use ironlease_model::{Draft, Fleet, Revision, Subject};
use ironlease_types::hardware::Action;
use ironlease_types::{Cause, Evidence, Hint, Timestamp};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use crate::conductor::Crew;
use crate::metrics::{Ending, outcome_label};
use crate::supervisor::{Ended, Supervisor};

const NO_PERMIT_PAUSE: Duration = Duration::from_millis(200);
const REFUSED_COMMIT_PAUSE: Duration = Duration::from_secs(5);
/// A timer is checked this often, in case the wall clock has jumped.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);
/// How often a node is polled while a former owner's late command is feared.
const GUARD_POLL_PERIOD: Duration = Duration::from_secs(5);

pub(crate) enum Signal {
    /// Its record, or something that it waits for, may have changed.
    Changed,
    Poll,
}

impl Message for Signal {
    type Result = ();
}

pub(crate) struct Worker {
    job: Rc<Job>,
    finished: bool,
}

pub(crate) struct Job {
    pub crew: Rc<Crew>,
    pub subject: Subject,
    pub supervisor: Addr<Supervisor>,
    is_poisoned: Cell<bool>,
    has_progressed: Cell<bool>,
    signalled: Notify,
    poll_is_due: Cell<bool>,
    /// The last effect was the submission of a BMC job, whose request may have gone out.
    has_submitted: Cell<bool>,
}

/// All that the loop goes by. Whatever it does is void once this has changed.
#[derive(PartialEq)]
struct Situation {
    next: Next,
    /// Of our reservation, if we hold it.
    token: Option<Revision>,
    handed_over_at: Option<Revision>,
}

impl Worker {
    pub fn start(
        crew: Rc<Crew>,
        subject: Subject,
        supervisor: Addr<Supervisor>,
        is_poisoned: bool,
    ) -> Addr<Self> {
        let (is_poisoned, poll_is_due) = (Cell::new(is_poisoned), Cell::new(false));
        let job = Job {
            crew,
            subject,
            supervisor,
            is_poisoned,
            has_progressed: Cell::new(false),
            signalled: Notify::new(),
            poll_is_due,
            has_submitted: Cell::new(false),
        };
        Actor::start(Self { job: Rc::new(job), finished: false })
    }
}

impl Actor for Worker {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let job = self.job.clone();
        let span = tracing::error_span!("actor", subject = %job.subject);
        // Spawned on the context, so that a BMC call cannot outlive the actor.
        let running = async move { job.crew.session.while_member(job.run()).await }.instrument(span);
        ctx.spawn(running.into_actor(self).map(|_, this, ctx| {
            this.finished = true;
            ctx.stop();
        }));
    }
}

impl Handler<Signal> for Worker {
    type Result = ();

    fn handle(&mut self, signal: Signal, _: &mut Context<Self>) {
        if let Signal::Poll = signal {
            self.job.poll_is_due.set(true);
        }
        self.job.signalled.notify_one();
    }
}

/// actix does not restart an actor that panicked, but it does drop it.
impl Drop for Worker {
    fn drop(&mut self) {
        self.job.supervisor.do_send(Ended {
            subject: self.job.subject,
            panicked: !self.finished,
            progressed: self.job.has_progressed.get(),
        });
    }
}

/// A job's submission as a successor would make it. Its own owner repeats it so too, after an edit of the
/// node or a commit that failed.
fn resumed_submission(effect: &Effect) -> Option<Box<Effect>> {
    let is_submission = matches!(effect, Effect::Act { action: Action::SubmitJob { .. }, .. });
    let mut effect = is_submission.then(|| Box::new(effect.clone()))?;
    if let Effect::Act { action: Action::SubmitJob { resumed, .. }, .. } = &mut *effect {
        *resumed = true;
    }
    Some(effect)
}

impl Job {
    async fn run(&self) {
        while let Some(situation) = self.look() {
            match (&situation.next, situation.token) {
                (_, None) if situation.handed_over_at.is_some() => {
                    if self.unless_overtaken(&situation, sleep(PERMIT_LIFETIME)).await.is_some() {
                        self.traced("claim", self.claim(&situation)).await;
                    }
                }
                (Next::Perform(_), None) => self.traced("claim", self.claim(&situation)).await,
                (Next::Perform(task), Some(token)) => {
                    self.traced(task.step, self.perform(&situation, task, token)).await
                }
                (Next::Decide, _) => self.traced("decide", self.step(&situation, None)).await,
                (Next::Wait, _) => self.signalled.notified().await,
                (Next::Idle | Next::At(_), Some(_)) => {
                    _ = self.commit(&situation, |draft| self.subject.release(draft)).await
                }
                (_, None) if self.poll_is_due.take() => {
                    if self.unless_overtaken(&situation, self.poll()).await.is_some() {
                        self.is_poisoned.set(false);
                        self.has_progressed.set(true);
                    }
                }
                (_, None) if self.guards_power() => {
                    if timeout(GUARD_POLL_PERIOD, self.signalled.notified()).await.is_err() {
                        self.poll_is_due.set(true);
                    }
                }
                (Next::At(time), None) => {
                    let left = time.duration_since(self.now()).try_into().unwrap_or(Duration::ZERO);
                    let _ = timeout(left.min(LONGEST_SLEEP), self.signalled.notified()).await;
                }
                (Next::Idle, None) => return,
            }
        }
    }

    pub fn now(&self) -> Timestamp {
        self.crew.cluster().environment().now()
    }

    /// `None` if the subject is not ours.
    fn situation(&self, fleet: &Fleet, now: Timestamp) -> Option<Situation> {
        let (session, subject) = (&self.crew.session, self.subject);
        session.owns(fleet, subject).then(|| Situation {
            next: subject.next(fleet, now),
            token: session.token(fleet, subject),
            handed_over_at: subject.handed_over_at(fleet),
        })
    }

    fn look(&self) -> Option<Situation> {
        self.crew.cluster().peek(|fleet| self.situation(fleet, self.now()))
    }

    /// Drops `work` as soon as the situation is no longer the one that called for it.
    async fn unless_overtaken<T>(&self, situation: &Situation, work: impl Future<Output = T>) -> Option<T> {
        let overtaken = async {
            loop {
                self.signalled.notified().await;
                if self.look().as_ref() != Some(situation) {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            () = overtaken => None,
            // Boxed, or every waiting actor would be as large as the largest effect.
            value = Box::pin(work) => Some(value),
        }
    }

    async fn claim(&self, situation: &Situation) {
        if self.commit(situation, |draft| self.subject.claim(draft, self.crew.session.member())).await
            == Some(true)
        {
            tracing::info!("took over an operation");
            self.crew.metrics.takeovers.inc();
        }
    }

    async fn perform(&self, situation: &Situation, task: &Task, token: Revision) {
        if self.is_poisoned.take() {
            let evidence =
                Evidence::new(Cause::InternalError, format!("The step {} keeps crashing.", task.step));
            return self.step(situation, Some(Outcome::Failed(evidence))).await;
        }
        let began = Instant::now();
        tracing::debug!(step = task.step, "starting a step");
        let resumed = resumed_submission(&task.effect);
        let had_submitted = self.has_submitted.replace(resumed.is_some());
        let effect = resumed.as_deref().filter(|_| had_submitted).unwrap_or(&task.effect);
        match self.unless_overtaken(situation, self.run_effect(effect, token)).await {
            None => {}
            // Nobody's fault. The step starts again, with a fresh deadline, if it is still ours.
            Some(None) => {
                self.has_submitted.set(had_submitted);
                sleep(NO_PERMIT_PAUSE).await
            }
            Some(Some(outcome)) => {
                crate::traces::note_outcome(&outcome);
                let labels = [task.step, outcome_label(!matches!(outcome, Outcome::Failed(_)))];
                self.crew
                    .metrics
                    .step_seconds
                    .with_label_values(&labels)
                    .observe(began.elapsed().as_secs_f64());
                self.step(situation, Some(outcome)).await;
                self.has_progressed.set(true);
            }
        }
    }

    async fn step(&self, situation: &Situation, outcome: Option<Outcome>) {
        self.commit(situation, |draft| self.subject.step(draft, outcome.clone())).await;
    }

    /// Commits only if the situation still holds. If the subject's record or reservation changes
    /// meanwhile the transaction is stale, and this is asked again.
    async fn commit<T>(&self, situation: &Situation, mut decide: impl FnMut(&mut Draft) -> T) -> Option<T> {
        let holds = |draft: &Draft| self.situation(draft.fleet, draft.now).as_ref() == Some(situation);
        let committed = self.try_commit(|draft| holds(draft).then(|| decide(draft))).await;
        if let Err(error @ Error::TooLarge) = &committed {
            let evidence =
                Evidence::new(Cause::InternalError, format!("A step cannot be recorded: {error}."));
            let give_up =
                |draft: &mut Draft| holds(draft).then(|| self.subject.give_up(draft, evidence.clone()));
            if self.try_commit(give_up).await.is_ok() {
                return None;
            }
        }
        Self::pause_if_refused(committed).await.flatten()
    }

    pub async fn commit_as_owner<T>(&self, decide: impl FnMut(&mut Draft) -> T) -> Option<T> {
        Self::pause_if_refused(self.try_commit(decide).await).await
    }

    async fn pause_if_refused<T>(committed: Result<Option<T>, Error>) -> Option<T> {
        if let Err(error) = &committed {
            if *error != Error::Fenced {
                tracing::error!(%error, "a decision could not be committed");
            }
            sleep(REFUSED_COMMIT_PAUSE).await;
        }
        committed.ok().flatten()
    }

    /// `None` if the subject is no longer ours.
    async fn try_commit<T>(&self, mut decide: impl FnMut(&mut Draft) -> T) -> Result<Option<T>, Error> {
        let session = &self.crew.session;
        let takes_over =
            |fleet: &Fleet| self.subject.was_claimed(fleet) && session.token(fleet, self.subject).is_none();
        let lane = if session.cluster().peek(takes_over) { Lane::Takeovers } else { Lane::Steps };
        let committing = session.commit(lane, |draft| {
            draft.trace = self.subject.trace(draft.fleet).map(Into::into);
            session
                .owns(draft.fleet, self.subject)
                .then(|| (decide(draft), draft.hints().to_vec(), Ending::in_draft(draft, self.subject)))
        });
        Ok(Box::pin(committing).await?.map(|(value, hints, ending)| {
            self.crew.metrics.count_ending(ending);
            hints.iter().for_each(|hint| self.report(hint));
            value
        }))
    }

    fn report(&self, hint: &Hint) {
        tracing::warn!(fault = %hint.fault, code = %hint.code, certainty = %hint.certainty, "{}", hint.message);
        self.crew.metrics.hints.with_label_values::<&str>(&[hint.fault.into(), hint.code.into()]).inc();
    }
}
