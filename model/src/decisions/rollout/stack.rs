//! A stack's `update_policy` as a rollout. The stack's own resources make the change, each when its member has its turn.

use std::collections::BTreeMap;
use std::time::Duration;

use ironlease_hot::{Blueprint, Definition, Kind, Pace};
use ironlease_types::{Cause, Evidence, Hint, Id, Refusal, Timestamp, after, is_from_the_future};

use crate::cache::Fleet;
use crate::records::{
    Gate, Instance, InstanceState, Progress, Resource, Rollout, RolloutChange, RunPhase, Stack, StackAction,
    StackTag, Tag, Turn, TurnState,
};
use crate::transaction::Draft;

impl Stack {
    fn pace_of(&self, group: &Definition) -> Option<Pace> {
        let pacing = group.pacing.as_ref().filter(|pacing| !pacing.members.is_empty())?;
        match self.status.action {
            StackAction::Create => pacing.create,
            _ => pacing.update,
        }
    }

    fn rollout_id(&self, group: &str) -> Id<Rollout> {
        Id::derived(&[self.id.uuid().as_bytes(), &self.runs.to_be_bytes(), group.as_bytes()])
    }

    /// The rollout of a group that this run is to pace.
    pub(crate) fn rollout_for(&self, draft: &Draft, path: &str, group: &Definition) -> Option<Rollout> {
        let (Pace { batch, pause_secs, keeps_all_in_service }, id) =
            (self.pace_of(group)?, self.rollout_id(path));
        let members = group.pacing.iter().flat_map(|pacing| &pacing.members);
        // Those that are new or down come first, since `min_in_service` counts on them.
        let (mut members, mut in_service) = (Vec::from_iter(members), BTreeMap::new());
        for server in
            self.resources(draft.fleet).filter(|it| it.current.iter().any(|it| it.kind == Kind::Server))
        {
            let member =
                server.path.strip_prefix(path).and_then(|rest| rest.strip_prefix('/')?.split('/').next());
            let instance = server.current.as_ref().and_then(|it| draft.fleet.get::<Instance>(Id::new(it.id)));
            *in_service.entry(member).or_insert(true) &=
                instance.is_some_and(|it| it.state == InstanceState::Active);
        }
        members.sort_by_key(|name| in_service.get(&Some(name.as_str())) == Some(&true));
        let targets =
            members.iter().map(|name| Resource::id_for(self.id, &format!("{path}/{name}")).uuid()).collect();
        let name = format!("{:.200}-{:08x}", self.name, id.uuid().as_fields().0);
        let change =
            RolloutChange::Stack { stack: self.id, run: self.runs, pause_secs, keeps_all_in_service };
        let owner = draft.fleet.creator(self.id).map(Into::into);
        Some(Rollout { batch, owner, ..Rollout::new(id, &name, change, targets, draft.now) })
    }

    /// One for each paced group that the resource at `path` is in.
    pub(crate) fn gates_for(&self, blueprint: &Blueprint, path: &str) -> Vec<Gate> {
        let gate = |(at, _)| {
            self.pace_of(blueprint.resources.get(&path[..at])?)?;
            let end = path[at + 1..].find('/').map_or(path.len(), |length| at + 1 + length);
            Some(Gate {
                rollout: self.rollout_id(&path[..at]),
                member: Resource::id_for(self.id, &path[..end]),
            })
        };
        path.match_indices('/').filter_map(gate).collect()
    }
}

impl Gate {
    fn turn(self, fleet: &Fleet) -> Option<&Turn> {
        fleet.running_turn(self.member.uuid()).filter(|turn| turn.rollout == self.rollout)
    }
}

impl Resource {
    pub(crate) fn awaits_its_turn(&self, fleet: &Fleet) -> bool {
        let is_shut = |gate: &Gate| gate.turn(fleet).is_none() && fleet.get(gate.rollout).is_some();
        self.progress == Progress::Waiting && self.gates.iter().any(is_shut)
    }

    /// For a server that begins to be built, rebuilt or started.
    pub(crate) fn pass_gates(&self, draft: &mut Draft, is_rebuilt: bool) -> Result<(), Refusal> {
        let fleet = draft.fleet;
        for gate in &self.gates {
            let Some((rollout, turn)) = fleet.get(gate.rollout).zip(gate.turn(fleet)) else {
                let cancelled = Evidence::new(Cause::Aborted, "The rollout of its group was cancelled.");
                return Err(Hint::new(&cancelled, None, draft.now).into());
            };
            if is_rebuilt
                && matches!(*rollout.change, RolloutChange::Stack { keeps_all_in_service: true, .. })
            {
                return Err(Refusal::invalid(
                    "A rebuild would leave fewer members than min_in_service. Lower that, or have the server replaced.",
                ));
            }
            draft.put(Turn { changed_at: Some(draft.now), ..turn.clone() });
        }
        Ok(())
    }
}

impl Rollout {
    /// How far the stack's run that it paces has got. `None` once that has ended.
    pub(super) fn phase_of_run(&self, fleet: &Fleet) -> Option<RunPhase> {
        let RolloutChange::Stack { stack, run, .. } = *self.change else { return None };
        Some(fleet.get(stack).filter(|stack| stack.runs == run)?.run?.phase)
    }

    /// Whether it is a stack's, and has nothing left to pace.
    pub(super) fn is_spent(&self, fleet: &Fleet) -> bool {
        let is_needed = matches!(
            self.phase_of_run(fleet),
            Some(RunPhase::Assign(_) | RunPhase::Enlist | RunPhase::Build)
        );
        self.stack().is_some() && !(is_needed && self.may_go_on() && self.hint.is_none())
    }

    /// Whether its stack lets the next member begin.
    pub(super) fn has_leave_of_stack(&self, fleet: &Fleet, now: Timestamp) -> bool {
        let RolloutChange::Stack { stack, pause_secs, .. } = *self.change else { return true };
        let is_recent =
            |at| after(at, Duration::from_secs(pause_secs.into())) > now && !is_from_the_future(at, now);
        let pauses = pause_secs > 0
            && self.count_in(fleet, TurnState::Running) == 0
            && fleet
                .listed::<Turn>(&Tag::TurnIn(self.id, TurnState::Done))
                .filter_map(|it| it.changed_at)
                .any(is_recent);
        // The rollout of an earlier run may have yet to go.
        let is_taken =
            self.targets.get(self.next_place(fleet)).is_some_and(|&it| fleet.running_turn(it).is_some());
        // A rollback begins while the last batch of the update may still be under way.
        let is_still_built = |server: &Resource| {
            server.gates.iter().any(|gate| gate.rollout == self.id)
                && server
                    .physicals()
                    .filter_map(|it| fleet.get::<Instance>(Id::new(it.id)))
                    .any(Instance::is_busy)
        };
        let is_early = fleet.count(&Tag::TurnOf(self.id)) == 0
            && fleet.listed(&Tag::Stack(stack, StackTag::Resource)).any(is_still_built);
        self.phase_of_run(fleet) == Some(RunPhase::Build) && !pauses && !is_taken && !is_early
    }
}

impl Turn {
    /// One that fails ends its stack's run, and with it the rollout.
    pub(super) fn member_is_done(&self, fleet: &Fleet) -> bool {
        fleet.get::<Resource>(Id::new(self.target)).is_none_or(|member| member.progress == Progress::Done)
    }
}
