//! Who owns what: members, reservations, and the hash that shares out the rest.

use ironlease_types::Id;
use uuid::Uuid;

use super::Fleet;
use crate::records::{Incarnation, Member, Reservation, Subject, Tag, Ticket};

impl Fleet {
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.get(Member::id_for(name))
    }

    pub fn live_members(&self) -> impl Iterator<Item = &Member> {
        self.table::<Member>().iter().filter(|member| !member.evicted)
    }

    pub fn reservation(&self, subject: Subject) -> Option<&Reservation> {
        self.get(subject.reservation_id())
    }

    /// The holder of its reservation or, with none, the winner of the rendezvous hash.
    pub fn owner(&self, subject: Subject) -> Option<&Member> {
        if let Some(reservation) = self.reservation(subject) {
            return self.member(&reservation.holder);
        }
        let (group, barred) = match subject {
            Subject::Node(id) => {
                self.get(id).map(|node| (&node.settings.conductor_group, &node.barred[..]))?
            }
            Subject::Ticket(id) => {
                let ticket = self.get(id)?;
                // Only it can tell when it sees again.
                if let Some(blind) = ticket.blind_conductor().and_then(|id| self.incarnation(id)) {
                    return Some(blind);
                }
                (&ticket.conductor_group, &[][..])
            }
            _ => return rendezvous(self.live_members(), subject.uuid(), &[]),
        };
        rendezvous(self.seeing_members(group), subject.uuid(), barred)
            .or_else(|| rendezvous(self.members_of(group), subject.uuid(), barred))
    }

    pub(crate) fn incarnation(&self, id: Id<Incarnation>) -> Option<&Member> {
        self.live_members().find(|member| member.incarnation == id)
    }

    pub(crate) fn members_of<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Member> {
        self.live_members().filter(move |member| member.conductor_group == group)
    }

    /// Those that have not been found blind to the BMCs.
    pub(crate) fn seeing_members<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Member> {
        let blind: Vec<_> = self.listed(&Tag::Blind).filter_map(Ticket::blind_conductor).collect();
        self.members_of(group).filter(move |member| !blind.contains(&member.incarnation))
    }

    pub(crate) fn is_served_at(&self, url: &str) -> bool {
        self.live_members().any(|member| member.public_url == url)
    }

    /// False during an upgrade from a release that lacks this format.
    pub(crate) fn is_read_by_all(&self, format: u32) -> bool {
        self.live_members().all(|member| member.format >= format)
    }

    /// While every lease has lapsed nobody can tell, so the group has the benefit of the doubt.
    pub fn serves_group(&self, group: &str) -> bool {
        self.live_members().next().is_none()
            || self.live_members().any(|member| member.conductor_group == group)
    }
}

/// A barred member wins only if all are barred, and then the one that was barred longest ago.
pub fn rendezvous<'a>(
    members: impl Iterator<Item = &'a Member>,
    subject: Uuid,
    barred: &[Id<Incarnation>],
) -> Option<&'a Member> {
    members.min_by_key(|member| {
        (barred.iter().position(|&bar| bar == member.incarnation), weight(&member.name, subject))
    })
}

/// Releases that run side by side must agree on this, so it must never change.
fn weight(name: &str, subject: Uuid) -> u64 {
    // The finaliser of SplitMix64.
    let mix = |x: u64| {
        let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ (x >> 31)
    };
    let (high, low) = subject.as_u64_pair();
    name.bytes().fold(mix(mix(high) ^ low), |hash, byte| mix(hash ^ u64::from(byte)))
}
