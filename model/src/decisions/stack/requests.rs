//! What users ask of a stack. Each request starts a run, which the stack's owner carries out.

use std::time::Duration;

use ironlease_hot::Blueprint;
use ironlease_types::names::{MAX_NAME_CHARS, MAX_TEXT_CHARS, check_length, quoted};
use ironlease_types::{Cause, Evidence, Hint, Id, Refusal, RefusalKind, Timestamp, Unknown, after};

use super::{preflight, preview};
use crate::records::{
    Purpose, Run, RunPhase, Snapshot, Stack, StackAction, StackOptions, StackTag, Stage, Status, Template,
};
use crate::transaction::Draft;

pub const MAX_SNAPSHOTS: usize = 32;
const MAX_TAGS: usize = 50;

impl StackOptions {
    fn check(&self) -> Result<(), Refusal> {
        if self.tags.len() > MAX_TAGS {
            return Err(Refusal::invalid(format!("A stack has at most {MAX_TAGS} tags.")));
        }
        self.tags.iter().try_for_each(|tag| check_length("A tag", Some(tag), 80))
    }
}

impl Stack {
    /// Whatever run was under way is over: its resources stop at their next commit.
    pub(super) fn begin(
        &mut self,
        draft: &mut Draft,
        action: StackAction,
        purpose: Purpose,
        reason: Option<String>,
    ) {
        let phase =
            if matches!(purpose, Purpose::Converge { .. }) { RunPhase::Assign(0) } else { RunPhase::Enlist };
        let timeout = self.options.timeout_mins.filter(|_| matches!(purpose, Purpose::Converge { .. }));
        let deadline = timeout.map(|mins| after(draft.now, Duration::from_mins(mins.into())));
        self.runs += 1;
        self.run = Some(Run { purpose, phase, deadline });
        let reason = reason.unwrap_or_else(|| format!("Stack {action} started"));
        self.set_status(draft, Status::new(action, Stage::InProgress, reason));
    }

    pub(super) fn roll_back(&mut self, draft: &mut Draft, why: Status) {
        let purpose = match self.fallback.take() {
            Some(fallback) => {
                Template::discard(draft, std::mem::replace(&mut self.template, fallback));
                Purpose::Converge { restores: None }
            }
            None => Purpose::Empty,
        };
        self.begin(draft, StackAction::Rollback, purpose, Some(why.reason));
        self.status.hint = why.hint;
    }

    /// The failure of the update whose cancelling is being rolled back.
    pub(super) fn cancelled_update(&self) -> Option<Status> {
        let (status, update) = (&self.status, cancelled(StackAction::Update));
        ((status.action, status.stage) == (StackAction::Rollback, Stage::InProgress)
            && status.reason == update.reason)
            .then_some(update)
    }

    fn require_idle(&self) -> Result<(), Refusal> {
        if self.is_running() {
            let message = format!(
                "Stack {} already has an action ({}) in progress. Retry when it has ended.",
                self.name, self.status.action
            );
            return Err(Refusal::new(RefusalKind::Busy, message));
        }
        if self.status.action == StackAction::Delete {
            return Err(Refusal::invalid(format!("Stack {} is partly deleted. Delete it again.", self.name)));
        }
        Ok(())
    }

    fn converge_to(
        mut self,
        draft: &mut Draft,
        (template, blueprint): (&Template, &Blueprint),
        action: StackAction,
        restores: Option<Id<Snapshot>>,
    ) -> Result<(), Refusal> {
        let former = std::mem::replace(&mut self.template, template.store(draft)?);
        if std::mem::take(&mut self.is_built) {
            self.fallback = Some(former);
        } else {
            Template::discard(draft, former);
        }
        (self.description, self.updated_at) = (description(blueprint), Some(draft.now));
        self.begin(draft, action, Purpose::Converge { restores }, None);
        draft.put(self);
        Ok(())
    }
}

fn cancelled(action: StackAction) -> Status {
    Status::new(action, Stage::Failed, format!("Stack {action} cancelled"))
}

/// With the hint which shows that nothing is at fault.
fn aborted(action: StackAction, now: Timestamp) -> Status {
    let hint = Hint::new(&Evidence::new(Cause::Aborted, "It was cancelled."), None, now);
    Status { hint: Some(hint.into()), ..cancelled(action) }
}

fn description(blueprint: &Blueprint) -> String {
    blueprint.description.chars().take(MAX_TEXT_CHARS).collect()
}

/// The template's context gives the stack's id, name and project.
pub fn create(
    draft: &mut Draft,
    template: &Template,
    blueprint: &Blueprint,
    options: StackOptions,
) -> Result<Id<Stack>, Refusal> {
    let (name, project) = (&template.context.stack_name, &template.context.project_id);
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        && name.len() <= MAX_NAME_CHARS
        && name != "detail"
        && name != "preview"
        && name.parse::<uuid::Uuid>().is_err();
    if !is_name {
        return Err(Refusal::invalid(format!(
            "The stack name '{}' is invalid. Start with a letter, and use up to {MAX_NAME_CHARS} letters, digits and '_-.'.",
            quoted(name)
        )));
    }
    if Stack::find(draft.fleet, project, name).is_ok() {
        return Err(Refusal::conflict(format!(
            "The Stack ({name}) already exists. Update it, or choose another name."
        )));
    }
    options.check()?;
    preflight(draft.fleet, blueprint, None)?;
    let id =
        template.context.stack_id.parse().map_err(|_| Refusal::invalid("A stack's id must be a UUID."))?;
    let mut stack = Stack {
        id: Id::new(id),
        project: project.clone(),
        name: name.clone(),
        description: description(blueprint),
        options,
        template: template.store(draft)?,
        created_at: draft.now,
        ..Stack::default()
    };
    stack.begin(draft, StackAction::Create, Purpose::Converge { restores: None }, None);
    Ok(draft.create(stack)?.id)
}

/// `former` is the blueprint of the stack's present template.
pub fn update(
    draft: &mut Draft,
    stack: Stack,
    (template, blueprint): (&Template, &Blueprint),
    former: &Blueprint,
    options: StackOptions,
) -> Result<(), Refusal> {
    stack.require_idle()?;
    options.check()?;
    preflight(draft.fleet, blueprint, Some((&stack, former)))?;
    preview(draft.fleet, stack.id, blueprint)?;
    Stack { options, ..stack }.converge_to(draft, (template, blueprint), StackAction::Update, None)
}

/// Accepted at any moment.
pub fn delete(draft: &mut Draft, mut stack: Stack) {
    match stack.run.map(|run| run.purpose) {
        Some(Purpose::Delete) => return,
        Some(Purpose::Snapshot(snapshot)) => {
            let status = Status::new(StackAction::Snapshot, Stage::Failed, "The stack was deleted.");
            Snapshot::finish(draft, snapshot, status);
        }
        // Clients that wait for it stop only at such an event.
        Some(_) => stack
            .announce_own(draft, &stack.cancelled_update().unwrap_or_else(|| cancelled(stack.status.action))),
        None => {}
    }
    stack.begin(draft, StackAction::Delete, Purpose::Delete, None);
    draft.put(stack);
}

pub fn cancel(draft: &mut Draft, mut stack: Stack, rolls_back: bool) -> Result<(), Refusal> {
    let is_building = stack.run.is_some_and(|run| {
        matches!(run.phase, RunPhase::Assign(_) | RunPhase::Enlist | RunPhase::Build | RunPhase::Halt)
    });
    let action = stack.status.action;
    if !is_building || !(action == StackAction::Update || (action == StackAction::Create && !rolls_back)) {
        return Err(Refusal::invalid(format!(
            "Stack {} is {}. Only an update that is still building can be cancelled, or a create without rollback.",
            stack.name, stack.status
        )));
    }
    if rolls_back {
        stack.roll_back(draft, cancelled(action));
    } else {
        stack.end(draft, aborted(action, draft.now));
    }
    draft.put(stack);
    Ok(())
}

/// `template` is the stack's present one. The snapshot gets a copy.
pub fn take_snapshot(
    draft: &mut Draft,
    mut stack: Stack,
    name: Option<String>,
    template: &Template,
) -> Result<Id<Snapshot>, Refusal> {
    stack.require_idle()?;
    check_length("The snapshot's name", name.as_deref(), MAX_NAME_CHARS)?;
    if !stack.is_built {
        return Err(Refusal::invalid(format!(
            "Stack {} is {}, so it is not whole. Update it first.",
            stack.name, stack.status
        )));
    }
    if draft.fleet.count(&stack.tag(StackTag::Snapshot)) >= MAX_SNAPSHOTS {
        return Err(Refusal::invalid(format!(
            "A stack has at most {MAX_SNAPSHOTS} snapshots. Delete one first."
        )));
    }
    let template = template.store(draft)?;
    let status = Status::new(StackAction::Snapshot, Stage::InProgress, "Stack SNAPSHOT started");
    let (id, created_at) = (draft.new_id(), draft.now);
    let snapshot =
        Snapshot { id, stack: stack.id, name, template, status, created_at, unknown: Unknown::new() };
    draft.put_announced(snapshot);
    stack.begin(draft, StackAction::Snapshot, Purpose::Snapshot(id), None);
    draft.put(stack);
    Ok(id)
}

/// `template` is the snapshot's. The stack gets a copy.
pub fn restore(
    draft: &mut Draft,
    stack: Stack,
    snapshot: &Snapshot,
    (template, blueprint): (&Template, &Blueprint),
) -> Result<(), Refusal> {
    stack.require_idle()?;
    draft.depend_on(snapshot.id);
    if (snapshot.status.action, snapshot.status.stage) != (StackAction::Snapshot, Stage::Complete) {
        return Err(Refusal::invalid(format!(
            "The snapshot is {}. Only a complete one can be restored.",
            snapshot.status
        )));
    }
    stack.converge_to(draft, (template, blueprint), StackAction::Restore, Some(snapshot.id))
}
