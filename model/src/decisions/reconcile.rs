//! The decisions behind an actor's loop: ask [`next`], perform the effect, commit [`step`].
//!
//! The next effect depends on the record alone, so a new owner needs nothing else to carry on.

use std::time::Duration;

use ironlease_types::{Evidence, Id, Timestamp, after};
use uuid::Uuid;

use crate::cache::Fleet;
use crate::records::{Custody, Member, Record, Reservation, Subject};
use crate::transaction::Draft;

/// What a record calls for.
#[derive(Clone, Debug, PartialEq)]
pub enum Next<E> {
    Idle,
    /// Another subject is working for this one.
    Wait,
    /// Ask again then.
    At(Timestamp),
    /// Step at once: nothing outside the store is needed.
    Decide,
    /// Needs the reservation.
    Perform(Box<Task<E>>),
}

/// An effect to perform. Two tasks are equal only if they are the same step of the same operation.
#[derive(Clone, Debug, PartialEq)]
pub struct Task<E> {
    pub operation: Uuid,
    pub steps_left: usize,
    /// For logs and metrics.
    pub step: &'static str,
    pub effect: E,
}

impl<E: PartialEq> Next<E> {
    pub fn is_to(&self, task: &Task<E>) -> bool {
        matches!(self, Self::Perform(own) if **own == *task)
    }

    pub(crate) fn perform(operation: Uuid, steps_left: usize, step: &'static str, effect: E) -> Self {
        Self::Perform(Box::new(Task { operation, steps_left, step, effect }))
    }

    /// For what no change of a record announces. It counts from a whole second, so that an actor which asks
    /// twice gets one answer.
    pub(crate) fn look_again_soon(now: Timestamp) -> Self {
        Self::At(after(Timestamp::from_second(now.as_second()).unwrap_or(now), Duration::from_secs(1)))
    }
}

/// How the effect of a record of kind `R` ended.
pub type Ended<R> = Result<<R as Reconciled>::Outcome, Evidence>;

/// A task that has been performed.
pub struct Done<R: Reconciled> {
    pub task: Box<Task<R::Effect>>,
    pub ended: Ended<R>,
}

/// A kind of record that an actor works on.
pub trait Reconciled: Record {
    type Effect: Clone + PartialEq;
    type Outcome: Clone;
    const SUBJECT: fn(Id<Self>) -> Subject;

    fn next(&self, fleet: &Fleet, now: Timestamp) -> Next<Self::Effect>;

    /// `ended` is about the task that `next` gave, and `None` after [`Next::Decide`].
    fn step(self, draft: &mut Draft, ended: Option<Ended<Self>>);

    /// Ends the work whose next step keeps panicking, or is too large to commit. It must stay small and simple.
    fn give_up(self, draft: &mut Draft, evidence: Evidence);

    /// Whether it keeps its reservation for the steps to come.
    fn is_at_work(&self) -> bool {
        false
    }

    fn custody(&self) -> Custody {
        Custody::Unclaimed
    }

    /// Whether it may stay as it is stored while the task of its `later` self is performed. A successor would
    /// then repeat the steps in between, and nobody else would notice.
    fn may_lag_behind(&self, _later: &Self) -> bool {
        false
    }

    /// Called in the commit that reserves it.
    fn on_claim(self, _draft: &mut Draft) {}
}

pub fn next<R: Reconciled>(fleet: &Fleet, id: Id<R>, now: Timestamp) -> Next<R::Effect> {
    match fleet.get(id).map_or(Next::Idle, |record| record.next(fleet, now)) {
        Next::Idle => Next::Idle,
        _ if R::SUBJECT(id).obstacle(fleet).is_some() => Next::look_again_soon(now),
        next => next,
    }
}

pub fn claim<R: Reconciled>(draft: &mut Draft, id: Id<R>, member: &Member) {
    let (holder, incarnation) = (member.name.clone(), member.incarnation);
    draft.put(Reservation { subject: R::SUBJECT(id), holder, incarnation, since: draft.now });
    if let Some(record) = draft.get(id) {
        record.on_claim(draft);
    }
}

/// Runs one of a record's decisions. The commit compares its reservation, and gives that up if the work has ended.
pub fn step<R: Reconciled>(draft: &mut Draft, id: Id<R>, decide: impl FnOnce(R, &mut Draft)) {
    if let Some(record) = draft.get(id) {
        decide(record, draft);
    }
    let reservation = R::SUBJECT(id).reservation_id();
    if draft.get(reservation).is_some() && !draft.peek(id).is_some_and(R::is_at_work) {
        draft.delete(reservation);
    }
}

/// Records how these tasks have ended or, with none, takes a step that is only a decision. The first must be the
/// record's own. Any other counts only if the record has come to call for it.
pub fn advance<R: Reconciled>(draft: &mut Draft, id: Id<R>, done: &[Done<R>]) {
    step(draft, id, |record, draft| {
        record.step(draft, done.first().map(|first| first.ended.clone()));
        for Done { task, ended } in done.iter().skip(1) {
            let Some(record) = draft.get(id).filter(|it| it.next(draft.fleet, draft.now).is_to(task)) else {
                break;
            };
            record.step(draft, Some(ended.clone()));
        }
    });
}

/// The task that follows those which are `done`, if it may be performed before they are recorded. The draft is not to
/// be committed.
pub fn task_after<'a, R: Reconciled>(
    fleet: &'a Fleet,
    draft: impl FnOnce() -> Draft<'a>,
    id: Id<R>,
    done: &[Done<R>],
) -> Option<Box<Task<R::Effect>>> {
    let stored = fleet.get(id).filter(|it| it.may_lag_behind(it))?;
    let (draft, first, last) = (&mut draft(), done.first()?, done.last()?);
    next(fleet, id, draft.now).is_to(&first.task).then_some(())?;
    advance(draft, id, done);
    let later =
        draft.peek(id).filter(|later| draft.written_keys().count() == 1 && stored.may_lag_behind(later))?;
    match later.next(fleet, draft.now) {
        Next::Perform(task) if task.steps_left < last.task.steps_left => Some(task),
        _ => None,
    }
}
