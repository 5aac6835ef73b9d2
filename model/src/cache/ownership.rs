//! Who owns what: members, reservations, and the hash that shares out the rest.

use ironlease_types::Id;
use uuid::Uuid;

use super::Fleet;
use crate::records::{Incarnation, Member, Reservation, Subject};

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
        let Subject::Node(id) = subject else { return rendezvous(self.live_members(), subject.uuid(), &[]) };
        let node = self.get(id)?;
        let group =
            self.live_members().filter(|member| member.conductor_group == node.settings.conductor_group);
        rendezvous(group, id.uuid(), &node.barred)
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
