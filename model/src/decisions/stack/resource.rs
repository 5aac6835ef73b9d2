//! Gives a resource its goal in a run, and its turn to act.

use std::convert::Infallible;

use ironlease_hot::{Definition, DeletionPolicy, Kind as ResourceKind};
use ironlease_types::{Cause, Evidence, Hint, Id, Refusal, Sealed, Timestamp};

use super::{build, clean, snapshot};
use crate::cache::Fleet;
use crate::decisions::reconcile::{Ended, Next, Reconciled};
use crate::records::{
    Instance, InstanceState, KeyPair, Kind, Physical, Progress, Purpose, Record, Resource, RunPhase, Stack,
    StackAction, Stage, Status, Subject, Tag, Vif,
};
use crate::transaction::Draft;

impl Physical {
    pub(super) fn instance<'a>(&self, fleet: &'a Fleet) -> Option<&'a Instance> {
        fleet.get(Id::new(self.id)).filter(|_| self.kind == ResourceKind::Server)
    }

    pub(super) fn vif<'a>(&self, fleet: &'a Fleet) -> Option<&'a Vif> {
        fleet.get(Id::new(self.id)).filter(|_| self.kind == ResourceKind::Port)
    }

    /// What `get_resource` gives. Nova knows a key pair by its name.
    pub fn reference(&self, fleet: &Fleet) -> String {
        let pair = fleet.get::<KeyPair>(Id::new(self.id));
        pair.map_or_else(|| self.id.to_string(), |pair| pair.name.clone())
    }
}

impl Resource {
    pub(super) fn assigned(fleet: &Fleet, stack: &Stack, path: &str, definition: &Definition) -> Self {
        let mut resource = fleet.get(Self::id_for(stack.id, path)).cloned().unwrap_or_default();
        // A rollback does not wait for a server that it is only going to delete.
        let is_new =
            |pending: &mut Physical| resource.current.as_ref().is_none_or(|current| current.id != pending.id);
        if let Some(pending) = resource
            .pending
            .take_if(|pending| stack.status.action == StackAction::Rollback && is_new(pending))
        {
            resource.discard(pending);
        }
        // At once, so that it counts even if this run fails before the resource has its turn.
        for physical in resource.current.iter_mut().chain(&mut resource.pending) {
            physical.is_retained = definition.deletion_policy == DeletionPolicy::Retain;
        }
        Self {
            stack: stack.id,
            path: path.to_owned(),
            type_name: definition.type_name.clone(),
            definition: Some(Sealed::of(definition)),
            depends_on: definition.depends_on.iter().map(|path| Self::id_for(stack.id, path)).collect(),
            run: stack.runs,
            progress: Progress::Waiting,
            ..resource
        }
    }

    pub(super) fn enlisted(mut self, run: u64, is_kept: bool) -> Self {
        (self.run, self.gates) = (run, Vec::new());
        self.progress = if is_kept && self.current.is_some() { Progress::Waiting } else { Progress::Done };
        if !is_kept {
            (self.definition, self.depends_on) = (None, Vec::new());
            for physical in self.current.take().into_iter().chain(self.pending.take()) {
                self.retire(physical);
            }
        }
        self
    }

    /// A rollback only ever wants the oldest leftover back, so the others keep no bulk.
    pub(super) fn retire(&mut self, mut physical: Physical) {
        self.leftovers.retain(|leftover| leftover.id != physical.id);
        if self.leftovers.iter().any(|leftover| leftover.properties.is_some()) {
            (physical.properties, physical.attributes) = (None, None);
        }
        self.leftovers.push(physical);
    }

    /// For a server that never stood for its resource, which is therefore not worth retaining.
    pub(super) fn discard(&mut self, unfinished: Physical) {
        self.retire(Physical { properties: None, is_retained: false, ..unfinished });
    }

    /// A resource that is not wanted and has nothing left is deleted.
    pub(super) fn save(self, draft: &mut Draft) {
        if self.definition.is_none() && self.leftovers.is_empty() {
            draft.delete(self.id())
        } else {
            draft.put(self)
        }
    }

    pub(super) fn stored_bytes(&self) -> usize {
        let sealed = self
            .physicals()
            .flat_map(|physical| [&physical.properties, &physical.attributes])
            .chain([&self.definition]);
        sealed.flatten().map(|sealed| sealed.expose().len()).sum::<usize>() + 40 * self.depends_on.len()
    }

    pub(super) fn enter(&mut self, draft: &mut Draft, stack: &Stack, action: StackAction, stage: Stage) {
        self.report(draft, stack, Status::new(action, stage, "state changed"));
    }

    pub(super) fn report(&mut self, draft: &mut Draft, stack: &Stack, status: Status) {
        (self.status, self.updated_at) = (status, Some(draft.now));
        let is_name_public = || self.definition().is_some_and(|it| it.hidden.is_empty());
        let physical_id = match self.shown_physical() {
            Some(pair) if pair.kind == ResourceKind::KeyPair && !is_name_public() => pair.id.to_string(),
            physical => physical.map(|physical| physical.reference(draft.fleet)).unwrap_or_default(),
        };
        stack.announce(draft, Some(self), &physical_id, &self.status);
    }

    /// A refusal that has no hint yet is the template's fault.
    pub(super) fn fail(&mut self, draft: &mut Draft, stack: &Stack, action: StackAction, refusal: Refusal) {
        let refusal = self.without_secrets(draft.fleet, refusal);
        let hint = refusal.hint.unwrap_or_else(|| {
            let evidence = Evidence::new(Cause::ResourceRefused, refusal.message)
                .in_field(format!("resources.{}", self.path));
            Box::new(Hint::new(&evidence, None, draft.now))
        });
        self.fail_with(draft, stack, action, hint);
    }

    fn fail_with(&mut self, draft: &mut Draft, stack: &Stack, action: StackAction, hint: Box<Hint>) {
        if hint.node.is_none() && hint.instance.is_none() {
            draft.publish(&hint);
        }
        self.progress = Progress::Failed;
        self.report(draft, stack, Status::failed(action, hint));
    }

    /// The stack, if it is in a phase that lets this resource act.
    fn turn<'a>(&self, fleet: &'a Fleet) -> Option<(&'a Stack, Purpose, RunPhase)> {
        let stack = fleet.get(self.stack).filter(|stack| stack.runs == self.run)?;
        let run = stack.run?;
        let may_act = match (run.phase, self.progress) {
            (RunPhase::Build, Progress::Waiting) | (RunPhase::Build | RunPhase::Halt, Progress::Working) => {
                true
            }
            (RunPhase::Clean(rank), Progress::Done) => {
                self.leftovers.iter().any(|leftover| leftover.rank == rank)
            }
            _ => false,
        };
        may_act.then_some((stack, run.purpose, run.phase))
    }
}

impl Reconciled for Resource {
    type Effect = Infallible;
    type Outcome = Infallible;
    const SUBJECT: fn(Id<Self>) -> Subject = Subject::Resource;

    /// It never waits as an actor: whatever it follows starts one again.
    fn next(&self, fleet: &Fleet, _: Timestamp) -> Next<Infallible> {
        let is_under_way = |pending: &Physical| {
            pending.instance(fleet).is_some_and(|instance| instance.state == InstanceState::Building)
                || pending.vif(fleet).is_some_and(Vif::awaits_port)
        };
        let is_done =
            |&id: &Id<Self>| fleet.get(id).is_some_and(|dependency| dependency.progress == Progress::Done);
        let is_ready = match self.turn(fleet) {
            None => false,
            Some((_, _, RunPhase::Clean(rank))) => clean::next_leftover(self, fleet, rank).is_some(),
            Some((_, Purpose::Snapshot(_), _)) => !snapshot::node_is_busy(self, fleet),
            Some(_) => {
                !self.pending.iter().any(is_under_way)
                    && self.depends_on.iter().all(is_done)
                    && !self.awaits_its_turn(fleet)
            }
        };
        if is_ready { Next::Decide } else { Next::Idle }
    }

    /// The commit depends on the stack, so a new run stops the old one's resources at once.
    fn step(mut self, draft: &mut Draft, _: Option<Ended<Self>>) {
        let Some((stack, purpose, phase)) = self.turn(draft.fleet) else { return };
        draft.depend_on(stack.id);
        match (purpose, phase) {
            (_, RunPhase::Clean(rank)) => clean::step(draft, stack, &mut self, rank),
            (Purpose::Snapshot(snapshot), _) => snapshot::save(draft, stack, &mut self, snapshot),
            (Purpose::Converge { restores }, _) => build::step(draft, stack, &mut self, restores),
            (Purpose::Empty | Purpose::Delete, _) => {}
        }
        self.save(draft);
    }

    fn give_up(mut self, draft: &mut Draft, evidence: Evidence) {
        let Some((stack, ..)) = self.turn(draft.fleet) else { return };
        draft.depend_on(stack.id);
        self.fail_with(draft, stack, stack.status.action, Box::new(Hint::new(&evidence, None, draft.now)));
        draft.put(self);
    }
}

impl Stack {
    /// Why a network service has yet to delete a port that its run waits for.
    pub fn port_trouble<'a>(&self, fleet: &'a Fleet) -> Option<&'a Evidence> {
        let is_possible = self.is_running() && fleet.count(&Tag::Pending(Kind::Vif)) > 0;
        let resources = is_possible.then(|| self.resources(fleet)).into_iter().flatten();
        resources.flat_map(|resource| &resource.leftovers).find_map(|leftover| {
            let of_server = leftover.instance(fleet).into_iter().flat_map(|it| it.leaving_vifs(fleet));
            of_server.chain(leftover.vif(fleet)).find_map(Vif::trouble)
        })
    }
}
