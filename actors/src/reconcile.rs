//! The loop that the actor of every record runs: look at the record, and do what it says.
//!
//! Invariant: an effect follows a confirmed commit of the record that calls for it. In the other order a crash
//! between the two would hide the effect from the next owner. Starting, restarting and taking over are then
//! all the same thing. A record may call for a few effects in a row, if all of them can be repeated in that order.

mod tasks;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use ironlease_cluster::traces::{EXPORTED, TraceParent};
use ironlease_cluster::{Error, Lane, PERMIT_LIFETIME};
use ironlease_drivers::Precedence;
use ironlease_model::reconcile::{self, Done, Ended, Next, Reconciled, Task};
use ironlease_model::{Custody, Draft, Fleet, Revision, Subject};
use ironlease_types::{Cause, Evidence, Id, Timestamp};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::{Instrument, Span, error_span, info_span};

use self::tasks::perform;
use crate::conductor::Shared;
use crate::supervisor::{Exit, Panic, Stopped, Supervisor};

const REFUSED_COMMIT_PAUSE: Duration = Duration::from_secs(5);
/// A timer is checked this often, in case the wall clock has jumped.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);

/// Tells an actor that its record, or something that it waits for, may have changed.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Changed;

/// Makes an actor of a [`RecordActor`]: it runs the loop from its start, and a change wakes that.
macro_rules! record_actor {
    ($actor:ty $(where $record:ident: $bound:path)?) => {
        impl$(<$record: $bound>)? actix::Actor for $actor {
            type Context = actix::Context<Self>;

            fn started(&mut self, ctx: &mut Self::Context) {
                self.reconcile(ctx);
            }
        }

        impl$(<$record: $bound>)? actix::Handler<$crate::reconcile::Changed> for $actor {
            type Result = ();

            fn handle(&mut self, _: $crate::reconcile::Changed, _: &mut Self::Context) {
                self.reconciler().note_change();
            }
        }
    };
}

pub(crate) use record_actor;

/// An actor that works on one record. Its clones share its state.
pub(crate) trait RecordActor: Actor<Context = Context<Self>> + Handler<Changed> + Clone {
    type Record: Reconciled;

    fn reconciler(&self) -> &Reconciler<Self::Record>;

    /// Performs an effect under the reservation that has this fencing token. `None` if there is nothing to record,
    /// as for want of a permit: the loop then looks again.
    async fn perform(&self, task: &Task<Effect<Self>>, token: Revision) -> Option<Ended<Self::Record>>;

    async fn decide(&self, situation: &Situation<Effect<Self>>) {
        self.reconciler().step(situation, &[]).await;
    }

    /// Does what needs no reservation, while the record calls for nothing. Returns whether there was anything.
    async fn rest(&self, _situation: &Situation<Effect<Self>>) -> bool {
        false
    }

    /// Runs the loop on the actor's context, so that no effect outlives the actor. The actor stops with it.
    fn reconcile(&self, ctx: &mut Context<Self>) {
        let actor = self.clone();
        let span = error_span!("actor", subject = %actor.reconciler().subject());
        let running = async move { actor.reconciler().shared.session.while_member(run(&actor)).await };
        ctx.spawn(running.instrument(span).into_actor(self).map(|_, actor, ctx| {
            let reconciler = actor.reconciler();
            reconciler.seen_at_end.set(Some(reconciler.changes.get()));
            ctx.stop();
        }));
    }
}

type Effect<A> = <<A as RecordActor>::Record as Reconciled>::Effect;

/// All that the loop goes by. Whatever it does is void once this has changed.
#[derive(PartialEq)]
pub(crate) struct Situation<E> {
    next: Next<E>,
    /// The fencing token of our reservation, if we hold it.
    token: Option<Revision>,
    /// The record's revision, while a former holder may still have a permit.
    handed_over_at: Option<Revision>,
}

async fn run<A: RecordActor>(actor: &A) {
    let this = actor.reconciler();
    if this.recurring_panic.get() == Some(Panic::InDecision) {
        this.recurring_panic.set(None);
        this.give_up("A decision keeps crashing.", |_| true).await;
    }
    while let Some(situation) = this.look() {
        match (&situation.next, situation.token) {
            (_, None) if situation.handed_over_at.is_some() => {
                if this.unless_overtaken(&situation, sleep(PERMIT_LIFETIME)).await.is_some() {
                    this.traced("claim", this.claim(&situation)).await;
                }
            }
            (Next::Perform(_), None) => this.traced("claim", this.claim(&situation)).await,
            (Next::Perform(_), Some(token)) => Box::pin(perform(actor, situation, token)).await,
            (Next::Decide, _) => this.traced("decide", actor.decide(&situation)).await,
            (Next::Wait, _) => this.woken.notified().await,
            (Next::Idle | Next::At(_), Some(_)) => {
                this.commit(&situation, |draft| draft.delete(this.subject().reservation_id())).await;
            }
            (_, None) if actor.rest(&situation).await => {}
            (Next::At(time), None) => {
                let left = time.duration_since(this.shared.now()).try_into().unwrap_or(Duration::ZERO);
                this.is_woken_within(left.min(LONGEST_SLEEP)).await;
            }
            (Next::Idle, None) => return,
        }
    }
}

/// The state of the loop for one record.
pub(crate) struct Reconciler<R: Reconciled> {
    pub shared: Rc<Shared>,
    pub id: Id<R>,
    supervisor: Addr<Supervisor>,
    /// Where its predecessors kept panicking. That work is failed, and not tried again.
    recurring_panic: Cell<Option<Panic>>,
    /// Where a panic would be at present.
    place: Cell<Panic>,
    has_progressed: Cell<bool>,
    /// Whether its commits and its next action on a machine go before those of other records.
    pub precedence: Cell<Precedence>,
    woken: Notify,
    /// How many [`Changed`] it has had, and how many when the loop ended.
    changes: Cell<u64>,
    seen_at_end: Cell<Option<u64>>,
}

/// actix does not restart an actor that panicked, but it does drop it.
impl<R: Reconciled> Drop for Reconciler<R> {
    fn drop(&mut self) {
        let exit = match self.seen_at_end.get() {
            Some(changes_seen) => Exit::Finished { changes_seen },
            None => Exit::Panicked { place: self.place.get(), after_progress: self.has_progressed.get() },
        };
        self.supervisor.do_send(Stopped { subject: self.subject(), exit });
    }
}

impl<R: Reconciled> Reconciler<R> {
    pub fn new(
        shared: Rc<Shared>,
        id: Id<R>,
        supervisor: Addr<Supervisor>,
        recurring_panic: Option<Panic>,
    ) -> Rc<Self> {
        Rc::new(Self {
            shared,
            id,
            supervisor,
            recurring_panic: Cell::new(recurring_panic),
            place: Cell::new(Panic::InDecision),
            has_progressed: Cell::new(false),
            precedence: Cell::default(),
            woken: Notify::new(),
            changes: Cell::new(0),
            seen_at_end: Cell::new(None),
        })
    }

    pub fn subject(&self) -> Subject {
        R::SUBJECT(self.id)
    }

    pub fn note_change(&self) {
        self.changes.set(self.changes.get() + 1);
        self.wake();
    }

    pub fn wake(&self) {
        self.woken.notify_one();
    }

    pub async fn is_woken_within(&self, time: Duration) -> bool {
        timeout(time, self.woken.notified()).await.is_ok()
    }

    /// A panic after this is not in a row with those before.
    pub fn note_progress(&self) {
        self.recurring_panic.set(None);
        self.has_progressed.set(true);
    }

    /// `None` if the record is not ours.
    fn situation(&self, fleet: &Fleet, now: Timestamp) -> Option<Situation<R::Effect>> {
        let (session, subject) = (&self.shared.session, self.subject());
        let stored = fleet.table().stored(self.id);
        session.owns(fleet, subject).then(|| Situation {
            next: reconcile::next(fleet, self.id, now),
            token: session.token(fleet, subject),
            handed_over_at: stored
                .filter(|it| it.record.custody() == Custody::HandedOver)
                .map(|it| it.modified),
        })
    }

    fn look(&self) -> Option<Situation<R::Effect>> {
        self.shared.cluster().peek(|fleet| self.situation(fleet, self.shared.now()))
    }

    /// Like [`unless_overtaken`](Self::unless_overtaken), for what reaches outside the store.
    pub async fn run_effect<T>(
        &self,
        situation: &Situation<R::Effect>,
        effect: impl Future<Output = T>,
    ) -> Option<T> {
        self.place.set(Panic::InEffect);
        let value = self.unless_overtaken(situation, effect).await;
        self.place.set(Panic::InDecision);
        value
    }

    /// Drops `work` as soon as the situation is no longer the one that called for it.
    async fn unless_overtaken<T>(
        &self,
        situation: &Situation<R::Effect>,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let overtaken = async {
            loop {
                self.woken.notified().await;
                if self.look().as_ref() != Some(situation) {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            () = overtaken => None,
            value = work => Some(value),
        }
    }

    async fn claim(&self, situation: &Situation<R::Effect>) {
        let claim = |draft: &mut Draft| {
            reconcile::claim(draft, self.id, self.shared.session.member());
            let Subject::Node(node) = self.subject() else { return None };
            let operation = draft.fleet.get(node)?.work.as_ref()?.goal.name();
            Some((operation, draft.fleet.get(self.id)?.custody()))
        };
        match self.commit(situation, claim).await.flatten() {
            Some((operation, Custody::Unclaimed)) => tracing::info!(operation, "an operation has begun"),
            Some((operation, _)) => {
                tracing::info!(operation, "took over an operation");
                self.shared.metrics.takeovers.inc();
            }
            None => {}
        }
    }

    /// Records how these tasks have ended or, with none, takes a step that is only a decision.
    pub async fn step(&self, situation: &Situation<R::Effect>, done: &[Done<R>]) {
        if self.commit(situation, |draft| reconcile::advance(draft, self.id, done)).await.is_some() {
            self.has_progressed.set(true);
        }
    }

    /// Commits only if the situation still holds. If the record or its reservation changes meanwhile, the
    /// transaction is stale and this is asked again.
    async fn commit<T>(
        &self,
        situation: &Situation<R::Effect>,
        mut decide: impl FnMut(&mut Draft) -> T,
    ) -> Option<T> {
        let holds = |draft: &Draft| self.situation(draft.fleet, draft.now).as_ref() == Some(situation);
        let was_begun =
            |fleet: &Fleet| fleet.get(self.id).is_some_and(|it| it.custody() != Custody::Unclaimed);
        if situation.token.is_none() && self.shared.cluster().peek(was_begun) {
            self.precedence.set(Precedence::Resumed);
        }
        let lane = if self.precedence.get() == Precedence::Resumed { Lane::Takeovers } else { Lane::Steps };
        match self.shared.commit_in(lane, self.id, |draft| holds(draft).then(|| decide(draft))).await {
            Ok(value) => value.flatten(),
            Err(error) => {
                let why = format!("A step cannot be recorded: {error}.");
                if error != Error::TooLarge || !self.give_up(&why, holds).await {
                    pause_after(&error).await;
                }
                None
            }
        }
    }

    /// Fails the record's work, if it `is_meant`. Returns whether that changed anything.
    async fn give_up(&self, why: &str, is_meant: impl Fn(&Draft) -> bool) -> bool {
        let give_up = |draft: &mut Draft| {
            if is_meant(draft) {
                let evidence = Evidence::new(Cause::InternalError, why);
                reconcile::step(draft, self.id, |record, draft| record.give_up(draft, evidence));
            }
            draft.has_written()
        };
        let has_changed = self.shared.commit(self.id, give_up).await == Ok(Some(true));
        self.has_progressed.set(self.has_progressed.get() || has_changed);
        has_changed
    }

    fn trace_parent(&self) -> Option<TraceParent> {
        self.shared.cluster().peek(|fleet| fleet.trace(self.id).and_then(TraceParent::parse))
    }

    /// Gives a step's log lines their ids. It is at the highest level, so that they are there whichever lines are logged.
    pub fn log_span(&self, step: &'static str) -> Span {
        let subject = self.subject();
        let node = matches!(subject, Subject::Node(_)).then(|| tracing::field::display(subject.uuid()));
        let trace_id = self.trace_parent().as_ref().map(TraceParent::trace_id);
        error_span!("step", %subject, node, step, trace_id)
    }

    /// Runs one step in the trace that its record names. It is boxed, or every actor would be as large as the largest.
    fn traced<F: Future>(&self, step: &'static str, work: F) -> impl Future<Output = F::Output> {
        let (subject, parent, logged) = (self.subject(), self.trace_parent(), self.log_span(step));
        let exported = parent.map_or_else(Span::none, |parent| {
            let name = format!("{} {step}", R::KIND.word());
            let span = info_span!(target: EXPORTED, "step", otel.name = name, ironlease.subject = %subject);
            parent.adopt(&span);
            span
        });
        Box::pin(work).instrument(exported).instrument(logged)
    }
}

/// For a commit that failed, and would fail again at once.
pub(crate) async fn pause_after(error: &Error) {
    if *error != Error::Fenced {
        tracing::error!(%error, "a decision could not be committed");
    }
    sleep(REFUSED_COMMIT_PAUSE).await;
}
