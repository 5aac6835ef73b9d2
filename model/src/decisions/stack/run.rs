//! How a stack's run passes from phase to phase. Each decision reads counts that the replica keeps,
//! so it costs the same for two resources as for two thousand.

use std::sync::Arc;

use ironlease_hot::{Blueprint, Kind};
use ironlease_types::{Evidence, Hint, Id, Timestamp};

use crate::cache::Fleet;
use crate::decisions::reconcile::{Ended, Next, Reconciled};
use crate::records::{
    Purpose, Resource, Run, RunPhase, Snapshot, Stack, StackAction, StackTag, Stage, Status, Subject, Tag,
    Template,
};
use crate::transaction::Draft;

/// What one commit takes on, well within a transaction's 64 writes and 1 MiB.
const RESOURCES_AT_ONCE: usize = 48;
const BYTES_AT_ONCE: usize = 128 * 1024;
const SNAPSHOTS_AT_ONCE: usize = 16;

/// Its effect is the loading of this template.
impl Reconciled for Stack {
    type Effect = Id<Template>;
    type Outcome = Arc<Blueprint>;
    const SUBJECT: fn(Id<Self>) -> Subject = Subject::Stack;

    fn next(&self, fleet: &Fleet, now: Timestamp) -> Next<Id<Template>> {
        let Some(run) = self.run else { return Next::Idle };
        let none = |tag| fleet.count(&self.tag(tag)) == 0;
        let has_ended = match run.phase {
            RunPhase::Assign(done) => {
                return Next::perform(self.id.uuid(), done, "load_template", self.template);
            }
            RunPhase::Enlist => true,
            RunPhase::Build => none(StackTag::Unsettled) || !none(StackTag::Failed),
            RunPhase::Halt => none(StackTag::Working),
            RunPhase::Clean(rank) => none(StackTag::Leftover(rank)) || !none(StackTag::Failed),
            RunPhase::Purge => {
                (none(StackTag::Snapshot) && none(StackTag::Rollout))
                    || self.snapshots(fleet).any(|snapshot| !snapshot.is_deleting())
            }
        };
        match run.deadline {
            _ if has_ended || is_overdue(run, now) => Next::Decide,
            Some(deadline) => Next::At(deadline),
            None => Next::Wait,
        }
    }

    fn step(mut self, draft: &mut Draft, ended: Option<Ended<Self>>) {
        let Some(run) = self.run else { return };
        let (fleet, action) = (draft.fleet, self.status.action);
        let failed = fleet.listed(&self.tag(StackTag::Failed)).next();
        let failure = failed.map(|Resource { path, status, .. }: &Resource| {
            let reason = format!("Resource {} failed: resources.{path}: {}", status.action, status.reason);
            Status { hint: status.hint.clone(), ..Status::new(action, Stage::Failed, reason) }
        });
        let is_built = fleet.count(&self.tag(StackTag::Unsettled)) == 0;
        match (run.phase, ended, failure) {
            (RunPhase::Assign(done), Some(Ok(blueprint)), _) => assign(draft, &mut self, &blueprint, done),
            (RunPhase::Assign(_), Some(Err(evidence)), _) => return self.give_up(draft, evidence),
            (RunPhase::Assign(_), ..) => {}
            (RunPhase::Enlist, ..) => enlist(draft, &mut self, run.purpose),
            (RunPhase::Build, _, Some(failure)) if self.will_roll_back() => self.fail(draft, failure),
            (RunPhase::Build, _, Some(_)) => self.enter(RunPhase::Halt),
            (RunPhase::Halt | RunPhase::Clean(_), _, Some(failure)) => self.end(draft, failure),
            (RunPhase::Build, _, None) if is_built => finish_building(draft, &mut self, run.purpose),
            (RunPhase::Build | RunPhase::Halt, _, None) => {
                self.fail(draft, Status::new(action, Stage::Failed, format!("Stack {action} timed out")))
            }
            (RunPhase::Clean(_), _, None) => clean_next_rank(draft, &mut self, run.purpose),
            (RunPhase::Purge, ..) => return purge(draft, self),
        }
        draft.put(self);
    }

    fn give_up(mut self, draft: &mut Draft, evidence: Evidence) {
        if self.is_running() {
            let hint = Hint::new(&evidence, None, draft.now);
            draft.publish(&hint);
            self.end(draft, Status::failed(self.status.action, Box::new(hint)));
            draft.put(self);
        }
    }

    fn is_at_work(&self) -> bool {
        self.is_running()
    }
}

fn is_overdue(run: Run, now: Timestamp) -> bool {
    run.deadline.is_some_and(|deadline| deadline <= now)
}

impl Stack {
    fn enter(&mut self, phase: RunPhase) {
        self.run = self.run.map(|run| Run { phase, ..run });
    }

    pub(super) fn end(&mut self, draft: &mut Draft, status: Status) {
        if let Some(Purpose::Snapshot(snapshot)) = self.run.take().map(|run| run.purpose) {
            Snapshot::finish(draft, snapshot, status.clone());
        }
        let cancelled = self.cancelled_update();
        self.set_status(draft, status);
        // A client that waits for a cancel stops at the first event that ends anything, and one that waits
        // for the update only at the update's. The last event is the stack's status, as always.
        if let Some(cancelled) = cancelled {
            self.announce_own(draft, &cancelled);
            self.announce_own(draft, &self.status);
        }
    }

    fn succeed(&mut self, draft: &mut Draft) {
        let action = self.status.action;
        let done = format!("Stack {action} completed successfully");
        // A rollback goes on saying why there was one.
        let reason = if action == StackAction::Rollback {
            format!("{done}, after: {}", self.status.reason)
        } else {
            done
        };
        let hint = self.status.hint.take();
        self.end(draft, Status { hint, ..Status::new(action, Stage::Complete, reason) });
    }

    fn will_roll_back(&self) -> bool {
        self.options.rolls_back && matches!(self.status.action, StackAction::Create | StackAction::Update)
    }

    /// Before a rollback the failure is only an event, which is what clients that wait look for.
    fn fail(&mut self, draft: &mut Draft, failure: Status) {
        if !self.will_roll_back() {
            return self.end(draft, failure);
        }
        self.announce_own(draft, &failure);
        self.roll_back(draft, failure);
    }
}

/// Writes resources until the commit is full. Returns how many it wrote.
fn write_some(draft: &mut Draft, mut resources: impl Iterator<Item = Resource>) -> usize {
    let (mut count, mut bytes) = (0, 0);
    while count < RESOURCES_AT_ONCE && bytes < BYTES_AT_ONCE {
        let Some(resource) = resources.next() else { break };
        (count, bytes) = (count + 1, bytes + resource.stored_bytes());
        resource.save(draft);
    }
    count
}

fn assign(draft: &mut Draft, stack: &mut Stack, blueprint: &Blueprint, done: usize) {
    let (fleet, rest) = (draft.fleet, blueprint.resources.iter().skip(done));
    // A commit has room for one rollout, which its first resource may bring.
    let rollout = rest.clone().next().and_then(|(path, group)| stack.rollout_for(draft, path, group));
    rollout.into_iter().for_each(|rollout| draft.put(rollout));
    let rest =
        rest.enumerate().take_while(|(place, (_, definition))| *place == 0 || definition.pacing.is_none());
    let assigned = rest.map(|(_, (path, definition))| Resource {
        gates: if definition.kind == Kind::Server { stack.gates_for(blueprint, path) } else { Vec::new() },
        ..Resource::assigned(fleet, stack, path, definition)
    });
    let done = done + write_some(draft, assigned);
    stack.enter(if done < blueprint.resources.len() { RunPhase::Assign(done) } else { RunPhase::Enlist });
}

/// The resources that the run has not reached are saved by a snapshot, and otherwise unwanted.
fn enlist(draft: &mut Draft, stack: &mut Stack, purpose: Purpose) {
    let is_snapshot = matches!(purpose, Purpose::Snapshot(_));
    let behind = stack.resources(draft.fleet).filter(|resource| resource.run != stack.runs).cloned();
    if write_some(draft, behind.map(|resource| resource.enlisted(stack.runs, is_snapshot))) == 0 {
        stack.enter(RunPhase::Build);
    }
}

fn finish_building(draft: &mut Draft, stack: &mut Stack, purpose: Purpose) {
    match purpose {
        Purpose::Snapshot(_) => return stack.succeed(draft),
        Purpose::Converge { .. } => {
            stack.is_built = true;
            stack.fallback.take().into_iter().for_each(|fallback| Template::discard(draft, fallback));
        }
        Purpose::Empty | Purpose::Delete => stack.is_built = false,
    }
    stack.run = stack.run.map(|run| Run { deadline: None, ..run });
    clean_next_rank(draft, stack, purpose);
}

fn clean_next_rank(draft: &mut Draft, stack: &mut Stack, purpose: Purpose) {
    let leftovers = stack.tag(StackTag::Leftover(0))..=stack.tag(StackTag::Leftover(u32::MAX));
    match draft.fleet.last_tag(leftovers) {
        Some(&Tag::Stack(_, StackTag::Leftover(rank))) => stack.enter(RunPhase::Clean(rank)),
        _ if purpose == Purpose::Delete => stack.enter(RunPhase::Purge),
        _ => stack.succeed(draft),
    }
}

/// The stack's record goes last, so a delete never reports success while anything of it remains.
fn purge(draft: &mut Draft, mut stack: Stack) {
    let snapshots: Vec<_> = stack.snapshots(draft.fleet).collect();
    if snapshots.is_empty() {
        stack.templates().for_each(|template| Template::discard(draft, template));
        stack.succeed(draft);
        return draft.delete(stack.id);
    }
    for snapshot in snapshots.into_iter().filter(|snapshot| !snapshot.is_deleting()).take(SNAPSHOTS_AT_ONCE) {
        snapshot.clone().begin_deleting(draft);
    }
}
