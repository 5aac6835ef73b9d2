//! What users ask of a rollout.

mod stack;
mod step;
mod turn;

use ironlease_types::names::{check_name, quoted};
use ironlease_types::{Id, Refusal, Timestamp, Unknown};
use uuid::Uuid;

pub(crate) use self::turn::note_success;
use crate::decisions::instance::PayloadRequest;
use crate::decisions::node::{Deletion, NodeFilter};
use crate::records::{
    Group, InstanceState, Node, Payload, Rollout, RolloutChange, RolloutStart, RolloutState, Runbook, Tag,
    Turn, TurnState, Unverified,
};
use crate::transaction::Draft;

pub const MAX_TARGETS: usize = 10_000;
pub const MAX_BATCH: usize = 500;
/// A running turn takes two writes.
const DELETED_AT_ONCE: usize = 30;

pub enum RolloutRequest<'a> {
    Image { group: &'a str, image: PayloadRequest<'a> },
    Runbook { runbook: &'a str, nodes: &'a [(String, Vec<String>)], includes_tenants: bool },
}

pub fn create(
    draft: &mut Draft,
    name: &str,
    request: &RolloutRequest,
    (batch, max_failures): (usize, usize),
) -> Result<Id<Rollout>, Refusal> {
    check_name("rollout name", name)?;
    if !(1..=MAX_BATCH).contains(&batch) {
        return Err(Refusal::invalid(format!("batch must be from 1 to {MAX_BATCH}.")));
    }
    let (change, targets, owner) = match request {
        RolloutRequest::Image { group: ident, image } => {
            // Another project's rollout is refused at the commit, so this must say nothing of that project's group.
            let is_own = |group: &Group| {
                draft.project().is_none_or(|own| group.template.needs.owner.as_deref() == Some(own))
            };
            let group = draft
                .fleet
                .table::<Group>()
                .find(ident)
                .filter(|group| is_own(group))
                .and_then(|group| draft.get(group.id));
            let group = group.ok_or_else(|| Refusal::invalid(Refusal::not_found("Group", ident).message))?;
            require_free(draft, &group)?;
            let mut members = Vec::from_iter(group.members(draft.fleet));
            members.sort_by_key(|member| (member.name.len(), &member.name));
            let change =
                RolloutChange::Image { group: group.id, payload: Box::new(Payload::new(draft, image)?) };
            (change, members.iter().map(|member| member.id.uuid()).collect(), group.template.needs.owner)
        }
        RolloutRequest::Runbook { runbook, nodes, includes_tenants } => {
            let runbook =
                draft.require::<Runbook>(runbook).map_err(|missing| Refusal::invalid(missing.message))?;
            let targets = chosen_nodes(draft, nodes, &runbook)?;
            let (steps, without_ramdisk) = (runbook.ordered_steps(), runbook.settings.disable_ramdisk);
            let approving_traits = runbook.approving_traits();
            let (name, includes_tenants) = (runbook.settings.name, *includes_tenants);
            (
                RolloutChange::Runbook { name, steps, approving_traits, without_ramdisk, includes_tenants },
                targets,
                None,
            )
        }
    };
    let rollout = Rollout::new(draft.new_id(), name, change, targets, draft.now);
    Ok(draft.create(Rollout { batch, max_failures, owner, ..rollout })?.id)
}

impl Rollout {
    fn new(id: Id<Self>, name: &str, change: RolloutChange, targets: Vec<Uuid>, now: Timestamp) -> Self {
        Self {
            id,
            name: name.into(),
            state: RolloutState::Running,
            change: change.into(),
            targets: targets.into(),
            batch: 1,
            max_failures: 0,
            is_at_work: true,
            start: RolloutStart::default(),
            trusted_at: now,
            unverified: Unverified::NotSeen,
            hint: None,
            owner: None,
            created_at: now,
            updated_at: None,
            unknown: Unknown::new(),
        }
    }

    /// Its turns go with it, some at a time. Meanwhile it is cancelled, so that it cannot go on without them.
    fn dissolve(self, draft: &mut Draft) -> Deletion {
        let turns = Vec::from_iter(draft.fleet.tagged::<Turn>(&Tag::TurnOf(self.id)).take(DELETED_AT_ONCE));
        if turns.is_empty() {
            draft.delete(self.id);
            return Deletion::Done;
        }
        turns.into_iter().for_each(|turn| draft.delete(turn));
        if self.may_go_on() {
            draft.put(Self { state: RolloutState::Cancelled, ..self });
        }
        Deletion::Begun
    }
}

fn require_free(draft: &Draft, group: &Group) -> Result<(), Refusal> {
    match draft.fleet.table::<Rollout>().with("group", &group.id.to_string()) {
        Some(other) => Err(Refusal::conflict(format!(
            "The rollout {} of that group is {}. See it to its end, or cancel it.",
            other.name, other.state
        ))),
        None if group.state == InstanceState::Active => Ok(()),
        None => {
            Err(Refusal::conflict(format!("The group is in the state {}, and must be active.", group.state)))
        }
    }
}

/// In the order of their names.
fn chosen_nodes(
    draft: &Draft,
    filters: &[(String, Vec<String>)],
    runbook: &Runbook,
) -> Result<Vec<Uuid>, Refusal> {
    if filters.is_empty() {
        return Err(Refusal::invalid(r#"nodes needs a filter. For the whole fleet, give {"uuid": "*"}."#));
    }
    let filter = NodeFilter::parse(draft.fleet, filters)?;
    let mut nodes = Vec::from_iter(draft.fleet.table::<Node>().iter().filter(|node| filter.matches(node)));
    if !(1..=MAX_TARGETS).contains(&nodes.len()) {
        return Err(Refusal::invalid(format!(
            "The filter matches {} nodes, and a rollout takes from 1 to {MAX_TARGETS}. Try it with `ironlease node list`.",
            nodes.len()
        )));
    }
    nodes.sort_by_key(|node| (&node.settings.name, node.id));
    let approving = runbook.approving_traits();
    let mut unapproved = nodes.iter().filter(|node| approving.is_disjoint(&node.settings.traits));
    match unapproved.next() {
        Some(first) => Err(Refusal::invalid(format!(
            "The runbook {} is not approved for {} of the nodes, such as {}. Give them the trait {}, or filter by that.",
            quoted(&runbook.settings.name),
            unapproved.count() + 1,
            first.label(),
            quoted(&Vec::from_iter(approving.iter().map(String::as_str)).join(" or "))
        ))),
        None => Ok(nodes.iter().map(|node| node.id.uuid()).collect()),
    }
}

/// To `paused`, `running` or `cancelled`. The machines that it is working on are seen through.
pub fn steer(draft: &mut Draft, ident: &str, to: RolloutState) -> Result<Rollout, Refusal> {
    use RolloutState::*;
    let mut rollout = draft.require::<Rollout>(ident)?;
    match (rollout.state, to) {
        (from, to) if from == to => return Ok(rollout),
        (Running | Paused | Failed, Cancelled) | (Running, Paused) => {
            rollout.is_at_work |= rollout.count_in(draft.fleet, TurnState::Running) > 0;
        }
        (Paused | Failed, Running) => {
            if rollout.hint.take().is_some() {
                rollout.start.round += 1;
                (rollout.start.begun, rollout.start.failed) =
                    (rollout.begun(draft.fleet), rollout.failed(draft.fleet));
            }
            if rollout.unverified == Unverified::Reported {
                rollout.unverified = Unverified::Accepted;
            }
            rollout.is_at_work = true;
        }
        (from, _) => {
            return Err(Refusal::conflict(format!(
                "The rollout is {from}, so it cannot become {to}. Create another."
            )));
        }
    }
    Ok(draft.put_announced(Rollout { state: to, ..rollout }))
}

pub fn delete(draft: &mut Draft, id: Id<Rollout>) -> Result<Deletion, Refusal> {
    let Some(rollout) = draft.get(id) else { return Ok(Deletion::Done) };
    if rollout.is_at_work {
        return Err(Refusal::conflict(
            "The rollout is still at work. Cancel it, and let its machines finish.",
        ));
    }
    Ok(rollout.dissolve(draft))
}
