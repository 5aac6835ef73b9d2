//! Deletes a resource's leftovers, or hands them over.

use ironlease_hot::Kind;
use ironlease_types::{Id, Refusal};

use crate::cache::Fleet;
use crate::decisions::instance;
use crate::decisions::node::Deletion;
use crate::records::{
    Instance, InstanceState, KeyPair, Network, Physical, Record, Resource, Stack, StackAction, Stage, Status,
    Subnet, Vif,
};
use crate::transaction::Draft;

/// The place of a leftover of this rank that is not already on its way out.
pub(super) fn next_leftover(resource: &Resource, fleet: &Fleet, rank: u32) -> Option<usize> {
    let is_going = |leftover: &Physical| {
        let is_deleting = leftover.instance(fleet).is_some_and(|it| it.state == InstanceState::Deleting);
        !leftover.is_external && (is_deleting || leftover.vif(fleet).is_some_and(Vif::is_leaving))
    };
    resource.leftovers.iter().position(|leftover| leftover.rank == rank && !is_going(leftover))
}

pub(super) fn step(draft: &mut Draft, stack: &Stack, resource: &mut Resource, rank: u32) {
    let Some(place) = next_leftover(resource, draft.fleet, rank) else { return };
    let leftover = resource.leftovers[place].clone();
    // While the resource has a current one, its status is about that.
    let speaks = resource.current.is_none();
    match draft.all_or_nothing(|draft| delete(draft, &leftover)) {
        Err(refusal) => resource.fail(draft, stack, StackAction::Delete, refusal),
        Ok(Deletion::Begun)
            if speaks
                && (resource.status.action, resource.status.stage)
                    != (StackAction::Delete, Stage::InProgress) =>
        {
            resource.enter(draft, stack, StackAction::Delete, Stage::InProgress);
        }
        Ok(Deletion::Begun) => {}
        Ok(Deletion::Done) => {
            if speaks && resource.leftovers.len() == 1 {
                let reason = if leftover.is_external || leftover.is_retained {
                    "left as it is"
                } else {
                    "state changed"
                };
                resource.report(draft, stack, Status::new(StackAction::Delete, Stage::Complete, reason));
            }
            resource.leftovers.remove(place);
        }
    }
}

/// One that is already gone counts as deleted.
fn delete(draft: &mut Draft, leftover: &Physical) -> Result<Deletion, Refusal> {
    fn hand_over<T: Record>(draft: &mut Draft, id: Id<T>, owner: fn(&mut T) -> &mut Option<Id<Stack>>) {
        if let Some(mut record) = draft.get(id) {
            *owner(&mut record) = None;
            draft.put_announced(record);
        }
    }
    let id = leftover.id;
    match (leftover.kind, leftover.is_retained) {
        _ if leftover.is_external => {}
        (Kind::Server, true) => hand_over(draft, Id::<Instance>::new(id), |instance| &mut instance.stack),
        (Kind::Port, true) => hand_over(draft, Id::<Vif>::new(id), |vif| &mut vif.stack),
        (Kind::Subnet, true) => hand_over(draft, Id::<Subnet>::new(id), |subnet| &mut subnet.stack),
        (Kind::Net, true) => hand_over(draft, Id::<Network>::new(id), |network| &mut network.stack),
        (Kind::KeyPair, true) => hand_over(draft, Id::<KeyPair>::new(id), |pair| &mut pair.stack),
        (Kind::Server, false) if leftover.instance(draft.fleet).is_some() => {
            return instance::delete(draft, &id.to_string()).map(|_| Deletion::Begun);
        }
        (Kind::Port, false) => {
            Vif::delete(draft, Id::new(id));
            if draft.peek(Id::new(id)).is_some_and(Vif::is_leaving) {
                return Ok(Deletion::Begun);
            }
        }
        (Kind::Subnet, false) => return Subnet::delete(draft, Id::new(id)),
        (Kind::Net, false) => {
            // This stack's own subnets have gone before it, so one that is left is somebody else's.
            if let Some(subnet) =
                draft.get(Id::<Network>::new(id)).and_then(|network| network.subnets(draft.fleet).pop())
            {
                return Err(Refusal::conflict(format!(
                    "The network still has the subnet {}, which is not this stack's.",
                    subnet.settings.cidr
                )));
            }
            return Network::delete(draft, Id::new(id));
        }
        (Kind::KeyPair, false) => {
            draft.get(Id::<KeyPair>::new(id)).into_iter().for_each(|pair| draft.delete(pair.id))
        }
        _ => {}
    }
    Ok(Deletion::Done)
}
