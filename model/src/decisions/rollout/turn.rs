//! One machine's turn in a rollout: a member's rebuild, or a runbook on a node.

use ironlease_types::{Cause, Evidence, Fault, Hint, Id, Refusal, State, Verb};
use uuid::Uuid;

use crate::cache::Fleet;
use crate::decisions::node::{Order, provision};
use crate::records::{
    Instance, Node, Occupancy, Occurrence, Payload, Record, Rollout, RolloutChange, Turn, TurnState, Work,
};
use crate::transaction::Draft;

const MAY_HAVE_SYSTEM: &str = "It is manageable and may have a system, being on or not yet cleaned. Provide it, or set include_tenants.";

/// For the commit in which a node's operation succeeds. Its state would not tell later, since the node may be in use again.
pub(crate) fn note_success(draft: &mut Draft, node: Id<Node>, operation: Id<Work>) {
    if let Some(turn) = draft.fleet.running_turn(node.uuid()).filter(|turn| turn.operation == Some(operation))
    {
        draft.put(Turn { operation: None, ..turn.clone() });
    }
}

impl Turn {
    fn skipped(self, reason: impl Into<String>) -> Self {
        Self { state: TurnState::Skipped, reason: Some(reason.into()), ..self }
    }

    fn ended(self) -> Self {
        Self { state: if self.hint.is_some() { TurnState::Failed } else { TurnState::Done }, ..self }
    }

    /// Keeps the first failure.
    fn note(&mut self, draft: &Draft, cause: Cause, detail: &str) {
        self.hint.get_or_insert_with(|| {
            Hint::new(&Evidence::new(cause, detail), self.node.map(Id::uuid), draft.now)
        });
    }

    /// Gives the node these verbs, and waits for the operation that the last one starts.
    fn start(&mut self, draft: &mut Draft, node: Node, verbs: &[Verb], order: &Order) -> Result<(), Refusal> {
        let started = draft.all_or_nothing(|draft| {
            verbs.iter().try_fold(node, |node, &verb| provision(draft, node, verb, order))
        });
        let mut node = started?;
        self.operation = node.work.as_ref().map(|work| work.id);
        // It was in the pool, so a repair is to put it back.
        if self.owes_provide {
            node.occupancy = Occupancy::Vacant;
            draft.put(node);
        }
        Ok(())
    }
}

impl Rollout {
    /// The member, if it is over a group, and the node.
    pub fn machine<'a>(&self, fleet: &'a Fleet, target: Uuid) -> (Option<&'a Instance>, Option<&'a Node>) {
        match self.group().map(|_| fleet.get::<Instance>(Id::new(target))) {
            Some(member) => (member, member.and_then(|member| fleet.get(member.node?))),
            None => (None, fleet.get(Id::new(target))),
        }
    }

    /// The node of its next target, while something else is working on that.
    pub(super) fn busy_target<'a>(&self, fleet: &'a Fleet) -> Option<&'a Node> {
        let target = *self.targets.get(self.next_place(fleet))?;
        let (member, node) = self.machine(fleet, target);
        node.filter(|node| {
            let instance = member.or_else(|| node.instance(fleet));
            let has_turn = |id| fleet.running_turn(id).is_some();
            let is_busy = node.require_idle(fleet).is_err()
                || !fleet.serves_group(&node.settings.conductor_group)
                || has_turn(node.id.uuid())
                || instance.is_some_and(|it| it.is_busy() || has_turn(it.id.uuid()));
            is_busy && self.reason_to_skip(node).is_none()
        })
    }

    /// What holds whether or not it is busy.
    fn reason_to_skip(&self, node: &Node) -> Option<&'static str> {
        let (spares_tenants, is_approved) = match &*self.change {
            RolloutChange::Runbook { includes_tenants, approving_traits, .. } => {
                (!includes_tenants, !approving_traits.is_disjoint(&node.settings.traits))
            }
            RolloutChange::Image { .. } | RolloutChange::Stack { .. } => (false, true),
        };
        let reasons = [
            (!is_approved, "The runbook is no longer approved for it."),
            (node.in_maintenance(), "It is in maintenance."),
            (node.is_observed(), "It is only observed."),
            (node.is_claimed() && spares_tenants, "It has a tenant, and include_tenants is not set."),
            (node.may_have_system() && spares_tenants, MAY_HAVE_SYSTEM),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    /// The next target's turn, which the caller writes.
    pub(super) fn begin(&self, draft: &mut Draft, is_canary: bool) -> Turn {
        let (fleet, place) = (draft.fleet, self.next_place(draft.fleet));
        let target = self.targets.get(place).copied().unwrap_or_default();
        let (member, node) = self.machine(fleet, target);
        let (rollout, state) = (self.id, TurnState::Running);
        let turn = Turn {
            rollout,
            place,
            target,
            node: node.map(|node| node.id),
            state,
            round: self.start.round,
            is_canary,
            ..Turn::default()
        };
        let Some(node) = node.and_then(|node| draft.get(node.id)) else {
            return match member.zip(self.payload()) {
                Some((member, image)) => rebuild(draft, turn, member.clone(), image),
                None if self.stack().is_some() => turn,
                None => turn.skipped("It has been deleted."),
            };
        };
        match (self.reason_to_skip(&node), &*self.change, member) {
            (Some(reason), ..) => turn.skipped(reason),
            (_, RolloutChange::Image { payload, .. }, Some(member)) => {
                rebuild(draft, turn, member.clone(), payload)
            }
            (_, RolloutChange::Runbook { steps, without_ramdisk, .. }, _) => {
                let order =
                    Order { steps: steps.clone(), without_ramdisk: *without_ramdisk, ..Order::default() };
                run(draft, turn, node, &order)
            }
            _ => turn.skipped("It has been deleted."),
        }
    }

    /// Whether what a running turn waits for has ended.
    pub(super) fn has_news(&self, fleet: &Fleet, turn: &Turn) -> bool {
        match self.machine(fleet, turn.target) {
            _ if self.stack().is_some() => turn.member_is_done(fleet),
            (Some(member), _) => !member.is_busy(),
            (None, Some(node)) if turn.operation.is_some() => {
                node.work.as_ref().map(|work| work.id) != turn.operation
            }
            (None, Some(node)) => !turn.owes_provide || node.require_idle(fleet).is_ok(),
            (None, None) => true,
        }
    }

    /// For a turn that has news. The caller writes it.
    pub(super) fn follow(&self, draft: &mut Draft, mut turn: Turn) -> Turn {
        draft.depend_on(turn.id());
        if self.stack().is_some() {
            return match turn.changed_at {
                Some(_) => Turn { changed_at: Some(draft.now), ..turn }.ended(),
                None => turn.skipped("The update leaves its servers as they are."),
            };
        }
        let (member, node) = self.machine(draft.fleet, turn.target);
        if let Some(member) = member {
            // One that runs elsewhere has still cost a machine, perhaps through the image.
            let moved = || member.attempts.iter().find_map(|attempt| attempt.hint.clone());
            let (node, hint) = (turn.node.or(member.node), member.hint.clone().or_else(moved));
            return Turn { node, hint, ..turn }.ended();
        }
        let Some(node) = node.and_then(|node| draft.get(node.id)) else {
            return turn.skipped("It was deleted during its turn.");
        };
        if turn.operation.take().is_some() {
            turn.hint = turn.hint.or_else(|| Some(node.failure.as_ref()?.hint.clone()));
            turn.note(draft, Cause::Aborted, "Its operation gave way to another.");
        }
        // A machine that is at fault, or whose operation somebody has aborted, is left as it is.
        let is_sound =
            turn.hint.as_ref().is_none_or(|hint| hint.fault == Fault::Client) && !node.in_maintenance();
        let verbs: &[_] = match node.state {
            _ if !std::mem::take(&mut turn.owes_provide) => return turn.ended(),
            state if !is_sound => {
                let is_left_out = state == State::Manageable;
                turn.reason =
                    is_left_out.then(|| "It was available, and is left manageable. Provide it.".into());
                return turn.ended();
            }
            State::Manageable => &[Verb::Provide],
            State::CleanFailed => &[Verb::Manage, Verb::Provide],
            _ => return turn.ended(),
        };
        match turn.start(draft, node, verbs, &Order::default()) {
            Ok(()) => turn,
            Err(refusal) => {
                turn.note(draft, Cause::Aborted, &format!("It could not be made available again. {refusal}"));
                turn.ended()
            }
        }
    }

    pub(super) fn is_unverified(&self, fleet: &Fleet, turn: &Turn) -> bool {
        let is_silent = |node: &Node| node.settings.driver.has_machine && !node.is_boot_verified;
        turn.state == TurnState::Done
            && matches!(self.machine(fleet, turn.target), (Some(_), Some(node)) if is_silent(node))
    }

    pub(super) fn save_turn(&self, draft: &mut Draft, turn: Turn) {
        let Turn { node, state, ref reason, ref hint, .. } = turn;
        if draft.fleet.get(turn.id()).is_none_or(|old| (old.state, old.round) != (state, turn.round)) {
            let (instance, reason) = (self.group().map(|_| Id::new(turn.target)), reason.as_deref());
            draft.emit(
                self.id,
                &Occurrence::Turn { uuid: self.id, node, instance, state, reason, hint: hint.as_ref() },
            );
        }
        draft.put(turn);
    }
}

fn rebuild(draft: &mut Draft, turn: Turn, mut member: Instance, image: &Payload) -> Turn {
    if let Err(refusal) = member.rebuild_with(draft, image.clone()) {
        return turn.skipped(refusal.message);
    }
    draft.put_announced(member);
    turn
}

fn run(draft: &mut Draft, mut turn: Turn, node: Node, order: &Order) -> Turn {
    turn.owes_provide = node.state == State::Available;
    let verbs: &[_] = match node.state {
        State::Active | State::ServiceFailed => &[Verb::Service],
        _ if node.is_claimed() => return turn.skipped("It is reserved for a tenant, and not active."),
        State::Available | State::CleanFailed => &[Verb::Manage, Verb::Clean],
        State::Manageable => &[Verb::Clean],
        state => return turn.skipped(format!("It is in the state {state}.")),
    };
    match turn.start(draft, node, verbs, order) {
        Ok(()) => turn,
        Err(refusal) => {
            turn.note(draft, Cause::StepInvalid, &refusal.message);
            turn.ended()
        }
    }
}
