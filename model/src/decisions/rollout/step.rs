//! Gives a rollout's machines their turns, a batch at a time, and stops it.
//!
//! Invariant: no more than a batch of turns is running, and a batch begins only when the one before has ended.

use std::convert::Infallible;

use ironlease_types::{Cause, Evidence, Fault, Hint, Id, Timestamp};

use crate::cache::Fleet;
use crate::decisions::reconcile::{Ended, Next, Reconciled};
use crate::records::{Group, Payload, Rollout, RolloutState, Subject, Tag, Turn, TurnState, Unverified};
use crate::transaction::Draft;

enum Move<'a> {
    Follow(&'a Turn),
    Begin,
    /// For its running turns, or for its next machine to be idle.
    Wait,
    Interrupt(RolloutState, &'static str),
    Rest,
}

impl Rollout {
    pub fn count_in(&self, fleet: &Fleet, state: TurnState) -> usize {
        match state {
            TurnState::Pending => self.targets.len().saturating_sub(self.reached(fleet)),
            _ => fleet.count(&Tag::TurnIn(self.id, state)),
        }
    }

    fn reached(&self, fleet: &Fleet) -> usize {
        fleet.count(&Tag::TurnOf(self.id))
    }

    pub(super) fn begun(&self, fleet: &Fleet) -> usize {
        self.reached(fleet) - self.count_in(fleet, TurnState::Skipped) - self.due_again(fleet).count()
    }

    pub(super) fn failed(&self, fleet: &Fleet) -> usize {
        self.count_in(fleet, TurnState::Failed) - self.due_again(fleet).count()
    }

    /// The turns that failed before it was resumed, through no fault of their machines.
    fn due_again<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Turn> + use<'a> {
        let round = self.start.round;
        let failed = fleet.listed::<Turn>(&Tag::TurnIn(self.id, TurnState::Failed));
        failed.filter(move |turn| {
            turn.round < round && turn.hint.as_ref().is_some_and(|hint| hint.fault != Fault::Host)
        })
    }

    /// Of the target whose turn is next.
    pub(super) fn next_place(&self, fleet: &Fleet) -> usize {
        self.due_again(fleet).map(|turn| turn.place).min().unwrap_or(self.reached(fleet))
    }

    /// How many turns it has begun since it last started with a canary.
    fn progress(&self, fleet: &Fleet) -> usize {
        self.begun(fleet).saturating_sub(self.start.begun)
    }

    /// The first machine goes alone, so that a mistake in the request reaches no other.
    fn has_room(&self, fleet: &Fleet) -> bool {
        let progress = self.progress(fleet);
        self.count_in(fleet, TurnState::Running) == 0
            || (progress > 1 && !progress.is_multiple_of(self.batch))
    }

    /// Whether its records are from before a restore, so that it may have done more than they say.
    fn may_be_outdated(&self, fleet: &Fleet) -> bool {
        self.stack().is_none() && fleet.was_restored_after(self.trusted_at)
    }

    fn next_move<'a>(&self, fleet: &'a Fleet, now: Timestamp) -> Move<'a> {
        let mut running = fleet.listed::<Turn>(&Tag::TurnIn(self.id, TurnState::Running)).peekable();
        let is_idle = running.peek().is_none();
        let goes_on = self.state == RolloutState::Running && self.hint.is_none();
        let has_lost_group = self.group().is_some_and(|id| fleet.get(id).is_none_or(Group::is_emptying));
        if goes_on && self.may_be_outdated(fleet) {
            Move::Interrupt(
                RolloutState::Paused,
                "Its records were restored, so it may do a machine twice if it is resumed.",
            )
        } else if goes_on && has_lost_group {
            Move::Interrupt(RolloutState::Cancelled, "Its group was deleted.")
        } else if let Some(turn) = running.find(|turn| self.has_news(fleet, turn)) {
            Move::Follow(turn)
        } else if goes_on && self.next_place(fleet) < self.targets.len() {
            let may_begin = self.has_room(fleet) && self.busy_target(fleet).is_none();
            if may_begin && self.has_leave_of_stack(fleet, now) { Move::Begin } else { Move::Wait }
        } else if is_idle {
            Move::Rest
        } else {
            Move::Wait
        }
    }

    /// Completes "It is waiting for".
    pub fn waiting_for(&self, fleet: &Fleet) -> Option<String> {
        if self.state == RolloutState::Paused && self.unverified == Unverified::Reported {
            return Some("a look at the member that was rebuilt last: neither its BMC nor a boot check shows that it has started. If it has, resume".into());
        }
        let obstacle = Subject::Rollout(self.id).obstacle(fleet).filter(|_| self.is_at_work);
        let is_due = self.state == RolloutState::Running && self.hint.is_none() && self.has_room(fleet);
        let busy = || is_due.then(|| self.busy_target(fleet)).flatten();
        obstacle
            .map(|it| it.to_string())
            .or_else(|| Some(format!("the node {}, which is busy", busy()?.label())))
    }

    /// Writes a turn, and has the rollout stop if that is one failure too many.
    fn record(mut self, draft: &mut Draft, turn: Turn) {
        let failures = (self.failed(draft.fleet) + 1).saturating_sub(self.start.failed);
        let hint = turn.hint.clone().filter(|_| turn.state == TurnState::Failed && self.hint.is_none());
        let why = match &hint {
            Some(hint) if hint.fault == Fault::Client => Some("No other machine would do better.".to_owned()),
            Some(_) if turn.is_canary => Some("That machine is of the first batch.".to_owned()),
            Some(_) if failures > self.max_failures => {
                Some(format!("That is failure {failures}, and max_failures is {}.", self.max_failures))
            }
            _ => None,
        };
        let is_unverified = self.is_unverified(draft.fleet, &turn) && self.unverified == Unverified::NotSeen;
        let has_more = self.next_place(draft.fleet) < self.targets.len() && self.hint.is_none();
        self.save_turn(draft, turn);
        if let Some((mut hint, why)) = hint.zip(why) {
            hint.message = format!("{} {why}", hint.message);
            self.hint = Some(hint);
            draft.put(self);
        } else if is_unverified && has_more && self.may_go_on() {
            draft.put(Self { state: RolloutState::Paused, unverified: Unverified::Reported, ..self });
        }
    }

    fn rest(mut self, draft: &mut Draft) {
        self.is_at_work = false;
        if self.state == RolloutState::Running {
            self.state = if self.hint.is_some() { RolloutState::Failed } else { RolloutState::Complete };
        }
        let has_done_all = self.count_in(draft.fleet, TurnState::Done) == self.targets.len();
        let group = self.group().filter(|_| has_done_all).and_then(|id| draft.get(id));
        if let Some((mut group, image)) = group.zip(self.payload()) {
            group.template.payload =
                Payload { guest_data: group.template.payload.guest_data.take(), ..image.clone() };
            draft.put(group);
        }
        draft.put(self);
    }
}

impl Reconciled for Rollout {
    type Effect = Infallible;
    type Outcome = Infallible;
    const SUBJECT: fn(Id<Self>) -> Subject = Subject::Rollout;

    fn next(&self, fleet: &Fleet, now: Timestamp) -> Next<Infallible> {
        match self.is_at_work.then(|| self.next_move(fleet, now)) {
            _ if self.is_spent(fleet) => Next::Decide,
            None => Next::Idle,
            // Only the machines that have a turn wake it.
            Some(Move::Wait) => Next::look_again_soon(now),
            Some(_) => Next::Decide,
        }
    }

    fn step(mut self, draft: &mut Draft, _: Option<Ended<Self>>) {
        if self.is_spent(draft.fleet) {
            self.dissolve(draft);
            return;
        }
        match self.next_move(draft.fleet, draft.now) {
            Move::Follow(turn) => {
                let turn = self.follow(draft, turn.clone());
                self.record(draft, turn);
            }
            Move::Begin => {
                let turn = self.begin(draft, self.progress(draft.fleet) < self.batch);
                self.record(draft, turn);
            }
            Move::Interrupt(state, why) => {
                self.trusted_at = draft.now;
                (self.state, self.hint) =
                    (state, Some(Hint::new(&Evidence::new(Cause::Aborted, why), None, draft.now)));
                draft.put(self);
            }
            Move::Rest => self.rest(draft),
            Move::Wait => {}
        }
    }

    /// It first tries to see its running turns through, since they keep other rollouts off their machines.
    fn give_up(mut self, draft: &mut Draft, evidence: Evidence) {
        if self.hint.is_some() {
            return self.rest(draft);
        }
        self.hint = Some(Hint::new(&evidence, None, draft.now));
        draft.put(self);
    }
}
