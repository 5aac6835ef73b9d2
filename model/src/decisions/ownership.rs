//! Takes work away from a conductor: one operation, or all.

use ironlease_types::fleet::DepartureReason;
use ironlease_types::{Id, Refusal};
use uuid::Uuid;

use super::departure;
use crate::records::{Custody, Member, Node, Occurrence, Subject};
use crate::transaction::Draft;

/// What the caller has seen of a node, and means to break. What is `None` may be anything.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub operation: Option<Uuid>,
    pub holder: Option<&'a str>,
}

/// Takes a node's operation away from its owner. With no operation there is nothing to break.
pub fn break_reservation(
    draft: &mut Draft,
    ident: &str,
    seen: Seen,
    abort: bool,
) -> Result<Id<Node>, Refusal> {
    let mut node = draft.require::<Node>(ident)?;
    let (id, subject) = (node.id, Subject::Node(node.id));
    let reservation = draft.get(subject.reservation_id());
    let is_over = seen.operation.is_some_and(|it| node.work.as_ref().is_none_or(|work| work.id.uuid() != it))
        || seen.holder.is_some_and(|it| reservation.as_ref().is_none_or(|held| held.holder != it));
    if is_over {
        return Err(Refusal::conflict(format!(
            "That reservation of node {} has already ended, so nothing was changed. Look at the node again.",
            node.label()
        )));
    }
    let Some(work) = &mut node.work else { return Ok(id) };
    if abort {
        work.abort();
    }
    if reservation.is_some() {
        work.custody = Custody::HandedOver;
        draft.delete(subject.reservation_id());
    }
    // An owner that froze before it could claim is barred too.
    let owner = draft.fleet.owner(subject);
    if let Some(owner) = owner {
        node.bar(draft.fleet, owner.incarnation);
    }
    let holder = owner.map(|owner| owner.name.as_str());
    draft.emit(id, &Occurrence::ReservationBroken { uuid: id, holder, abort });
    draft.put(node);
    Ok(id)
}

/// The first half of an eviction: from this commit on the member that has `lease` is fenced.
pub fn mark_evicted(draft: &mut Draft, name: &str, lease: i64) -> Result<(), Refusal> {
    let member = draft.get(Member::id_for(name)).filter(|member| member.lease == lease);
    let member = member.ok_or_else(|| Refusal::not_found("Conductor", name))?;
    departure::depart(draft, member.incarnation, DepartureReason::Evicted);
    draft.put_announced(Member { evicted: true, ..member });
    Ok(())
}
