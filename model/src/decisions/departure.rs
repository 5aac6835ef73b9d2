//! Records each conductor's stay, so that its end is known after its lease has gone.

use ironlease_types::fleet::DepartureReason;
use ironlease_types::{Id, Refusal, Unknown};

use crate::cache::Fleet;
use crate::records::{Departure, Incarnation, Member, Membership, Occurrence, Record, Tag};
use crate::transaction::Draft;

/// Each takes three writes, and a commit has 64.
const AT_ONCE: usize = 16;

impl Membership {
    fn is_unsettled(&self) -> bool {
        self.departure.is_some_and(|it| it.reason != DepartureReason::Stopped && !it.is_settled)
    }

    /// One that has come back on an older release has settled nothing.
    pub fn is_missing(&self, fleet: &Fleet) -> bool {
        self.is_unsettled() && fleet.live_members().all(|member| member.name != self.name)
    }
}

/// For the commit in which `member` joins. That settles its earlier departures.
pub fn arrive(draft: &mut Draft, member: &Member) {
    let fleet = draft.fleet;
    let earlier = fleet.table::<Membership>().iter().filter(|it| it.name == member.name);
    for stay in earlier.filter(|it| it.departure.is_none() || it.is_unsettled()).take(AT_ONCE) {
        depart(draft, stay.incarnation, DepartureReason::LeaseLost);
        settle(draft, stay.incarnation);
    }
    draft.put(Membership {
        incarnation: member.incarnation,
        name: member.name.clone(),
        conductor_group: member.conductor_group.clone(),
        joined_at: member.joined_at,
        departure: None,
        unknown: Unknown::new(),
    });
}

/// The first reason that is given stands.
pub fn depart(draft: &mut Draft, incarnation: Id<Incarnation>, reason: DepartureReason) {
    let Some(mut stay) = draft.get(Membership::id_for(incarnation, false)) else { return };
    draft.delete(stay.id());
    stay.departure = Some(Departure { at: draft.now, reason, is_settled: false });
    let (name, conductor_group) = (&stay.name, &stay.conductor_group);
    draft.emit(Member::id_for(name), &Occurrence::MemberLeft { name, conductor_group, reason });
    draft.put(stay);
}

/// The stays whose member has gone without a word.
pub fn unrecorded(fleet: &Fleet) -> impl Iterator<Item = &Membership> {
    fleet.listed::<Membership>(&Tag::Present).filter(|stay| fleet.incarnation(stay.incarnation).is_none())
}

pub fn record_unannounced(draft: &mut Draft) {
    for stay in unrecorded(draft.fleet).take(AT_ONCE) {
        let is_evicted = draft.fleet.member(&stay.name).is_some_and(|it| it.incarnation == stay.incarnation);
        let reason = if is_evicted { DepartureReason::Evicted } else { DepartureReason::LeaseLost };
        depart(draft, stay.incarnation, reason);
    }
}

/// For an admin who knows that a conductor is gone for good.
pub fn acknowledge(draft: &mut Draft, ident: &str) -> Result<(), Refusal> {
    let stay = draft.require::<Membership>(ident)?;
    stay.departure.ok_or_else(|| Refusal::not_found("Departure", ident))?;
    settle(draft, stay.incarnation);
    Ok(())
}

fn settle(draft: &mut Draft, incarnation: Id<Incarnation>) {
    if let Some(mut stay) = draft.get(Membership::id_for(incarnation, true)) {
        stay.departure.iter_mut().for_each(|departure| departure.is_settled = true);
        draft.put(stay);
    }
}
