//! Ironic's allocations: a node set aside for a client that then deploys it itself.

use std::convert::Infallible;

use ironlease_types::names::check_name;
use ironlease_types::{Cause, Evidence, Hint, Id, Object, Refusal, State, Timestamp};

use crate::cache::Fleet;
use crate::decisions::placement::{Search, place};
use crate::decisions::reconcile::{Ended, Next, Reconciled};
use crate::records::{Allocation, AllocationState, Claim, Needs, Node, Subject};
use crate::transaction::Draft;

impl Allocation {
    fn take(&mut self, node: &mut Node) {
        self.node = Some(node.id);
        node.set_claim(Some(Claim::Allocation(self.id)));
        node.settings.set_instance_traits(Some(&self.needs.traits));
    }
}

pub fn create(
    draft: &mut Draft,
    id: Option<Id<Allocation>>,
    name: Option<String>,
    needs: Needs,
    extra: Object,
) -> Result<Allocation, Refusal> {
    let id = id.unwrap_or_else(|| draft.new_id());
    if let Some(taken) = uuid_taken(draft, id) {
        return Err(Refusal::conflict(taken));
    }
    record(draft, Allocation { id, name, needs, extra, ..Allocation::default() })
}

/// Makes an allocation for a node that is deployed already. It takes the node's `instance_uuid`, if there is one.
pub fn backfill(
    draft: &mut Draft,
    id: Option<Id<Allocation>>,
    name: Option<String>,
    mut needs: Needs,
    extra: Object,
    mut node: Node,
) -> Result<Allocation, Refusal> {
    node.require_idle(draft.fleet)?;
    let (settings, label) = (&node.settings, node.label());
    needs.resource_class = needs.resource_class.or_else(|| settings.resource_class.clone());
    let mismatches = [
        (node.state != State::Active, "it is not active"),
        (needs.resource_class != settings.resource_class, "it has another resource class"),
        (!needs.traits.is_subset(&settings.traits), "it lacks one of the traits"),
        (
            !needs.candidate_nodes.is_empty() && !needs.candidate_nodes.contains(&node.id),
            "it is no candidate",
        ),
    ];
    if let Some((_, why)) = mismatches.into_iter().find(|(holds, _)| *holds) {
        return Err(Refusal::invalid(format!("Node {label} cannot be given this allocation: {why}.")));
    }
    let id = id.or(settings.instance_uuid.map(Id::new)).unwrap_or_else(|| draft.new_id());
    if let Some(instance) = settings.instance_uuid.filter(|&uuid| node.claim.is_some() || uuid != id.uuid()) {
        return Err(Refusal::conflict(format!("Node {label} is associated with {instance} already.")));
    }
    let mut allocation = record(draft, Allocation { id, name, needs, extra, ..Allocation::default() })?;
    allocation.take(&mut node);
    draft.put_announced(node);
    Ok(draft.put_announced(allocation))
}

pub fn update(
    draft: &mut Draft,
    allocation: Allocation,
    name: Option<String>,
    extra: Object,
) -> Result<Allocation, Refusal> {
    name.as_deref().map_or(Ok(()), |name| check_name("allocation name", name))?;
    Ok(draft.put_announced(Allocation { name, extra, ..allocation }))
}

pub(crate) fn record(draft: &mut Draft, asked: Allocation) -> Result<Allocation, Refusal> {
    asked.name.as_deref().map_or(Ok(()), |name| check_name("allocation name", name))?;
    asked.needs.check(draft.policy)?;
    draft.create(Allocation { created_at: draft.now, ..asked })
}

/// An allocation's UUID becomes its node's `instance_uuid`, which no two nodes share.
fn uuid_taken(draft: &Draft, id: Id<Allocation>) -> Option<String> {
    let node = draft.fleet.table::<Node>().with("instance_uuid", &id.to_string())?;
    Some(format!("The UUID {id} is already the instance_uuid of node {}. Choose another.", node.label()))
}

pub fn delete(draft: &mut Draft, ident: &str) -> Result<(), Refusal> {
    let allocation = draft.require::<Allocation>(ident)?;
    if let Some(mut node) = allocation.node.and_then(|id| draft.get(id)) {
        node.require_idle(draft.fleet)?;
        node.require_releasable()?;
        node.set_claim(None);
        node.settings.set_instance_traits(None);
        draft.put(node);
    }
    draft.delete(allocation.id);
    Ok(())
}

/// A node that has the allocation's name comes first.
fn choose(draft: &mut Draft, Allocation { name, needs, .. }: &Allocation) -> Result<Id<Node>, Evidence> {
    let namesake =
        name.as_deref().and_then(|name| draft.fleet.table::<Node>().find(name)).map(|node| node.id);
    let mut search = |needs: &Needs| {
        place(draft, &Search { needs_known_power: true, ..Search::new(needs) }).map(|(node, _)| node)
    };
    let preferred = namesake
        .filter(|node| needs.candidate_nodes.is_empty() || needs.candidate_nodes.contains(node))
        .and_then(|node| search(&Needs { candidate_nodes: vec![node], ..needs.clone() }).ok());
    preferred.map_or_else(|| search(needs), Ok)
}

impl Reconciled for Allocation {
    type Effect = Infallible;
    type Outcome = Infallible;
    const SUBJECT: fn(Id<Self>) -> Subject = Subject::Allocation;

    fn next(&self, _: &Fleet, _: Timestamp) -> Next<Infallible> {
        if self.state() == AllocationState::Allocating { Next::Decide } else { Next::Idle }
    }

    fn step(mut self, draft: &mut Draft, _: Option<Ended<Self>>) {
        let placed = match uuid_taken(draft, self.id) {
            Some(taken) => Err(Evidence::new(Cause::NoMatchingNode, taken).in_field("uuid")),
            None => choose(draft, &self),
        };
        match placed.map(|node| draft.get(node)) {
            Ok(None) => {}
            Ok(Some(mut node)) => {
                self.take(&mut node);
                draft.put(node);
                draft.put(self);
            }
            Err(evidence) => self.give_up(draft, evidence),
        }
    }

    fn give_up(self, draft: &mut Draft, evidence: Evidence) {
        if self.state() == AllocationState::Allocating {
            let hint = Hint::new(&evidence, None, draft.now);
            draft.publish(&hint);
            draft.put(Self { hint: Some(hint), ..self });
        }
    }
}
