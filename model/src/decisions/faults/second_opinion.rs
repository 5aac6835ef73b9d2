//! A second conductor is asked before a BMC or an agent is blamed for being out of reach.
//!
//! Conductors share nothing but the store, so the first hands the node on, and the second simply tries.

use ironlease_types::{Cause, Evidence};

use crate::cache::Fleet;
use crate::records::{Common, Node, Occurrence, Subject, Unreached};
use crate::transaction::Draft;

impl Node {
    /// Whether its owner may be the one at fault, and has a peer that could tell.
    pub fn needs_second_opinion(&self, fleet: &Fleet, cause: Cause) -> bool {
        let owner = fleet.owner(Subject::Node(self.id)).map(|owner| owner.incarnation);
        (cause.is_out_of_reach() || matches!(cause, Cause::ConductorFailed | Cause::AgentLost))
            && self.unreached.is_none()
            && self.ongoing_incident(fleet, cause).is_none()
            && fleet
                .seeing_members(&self.settings.conductor_group)
                .any(|peer| Some(peer.incarnation) != owner)
    }

    /// Whether a second conductor is being asked. One failed try is then enough.
    pub fn awaits_second_opinion(&self) -> bool {
        self.unreached.is_some()
    }

    /// `is_blind` if its owner cannot reach its neighbours either.
    pub(crate) fn hand_on(&mut self, draft: &Draft, evidence: Evidence, is_blind: bool) {
        let Some(owner) = draft.fleet.owner(Subject::Node(self.id)) else { return };
        let is_blind = is_blind || evidence.cause == Cause::ConductorFailed;
        let (conductor, incarnation) = (owner.name.clone(), owner.incarnation);
        self.unreached = Some(Box::new(Unreached { conductor, incarnation, evidence, is_blind }));
        self.bar(draft.fleet, incarnation);
    }

    /// Makes a member the last choice for its owner.
    pub(crate) fn bar(&mut self, fleet: &Fleet, member: ironlease_types::Id<crate::records::Incarnation>) {
        self.barred.retain(|&bar| bar != member && fleet.incarnation(bar).is_some());
        self.barred.push(member);
    }

    /// For a node whose BMC or agent has answered. Returns whether that was the second opinion.
    pub(crate) fn note_reached(&mut self, draft: &mut Draft) -> bool {
        let Some(unreached) = self.unreached.take() else { return false };
        let Unreached { conductor, incarnation, evidence, is_blind } = *unreached;
        let owner = draft.fleet.owner(Subject::Node(self.id));
        if owner.is_some_and(|owner| owner.incarnation != incarnation) {
            let to = owner.map(|owner| owner.name.as_str());
            draft.emit(self.id, &Occurrence::HandedOn { uuid: self.id, from: &conductor, to });
            if is_blind && draft.fleet.incarnation(incarnation).is_some() && draft.fleet.is_read_by_all(3) {
                let shared = Common::Conductor { name: conductor, incarnation };
                self.open_incident(draft, evidence.cause, shared.clone(), &shared.explain(&evidence));
            }
        }
        true
    }
}
