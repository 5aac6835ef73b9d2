//! The cap on automatic holds, which keeps one shared cause from draining a fleet.

use ironlease_types::{Cause, Evidence, Hint, Id, Unknown};

use crate::records::{Common, Incident, Node, Quarantine, Record, Tag, Ticket};
use crate::transaction::Draft;

impl Quarantine {
    /// A generation that no cap has.
    pub(super) const UNCOUNTED: u64 = u64::MAX;

    fn load(draft: &mut Draft, group: &str) -> Self {
        let fresh =
            || Self { conductor_group: group.into(), generation: 0, ticket: None, unknown: Unknown::new() };
        draft.get(Self::id_for(group)).unwrap_or_else(fresh)
    }

    /// Takes a place for one more hold and returns its generation, or says why there is none.
    pub(super) fn admit(draft: &mut Draft, group: &str) -> Result<u64, Evidence> {
        let quarantine = Self::load(draft, group);
        let (id, generation) = (quarantine.id(), quarantine.generation);
        let nodes = draft.fleet.count(&Tag::InGroup(id));
        let held = draft.fleet.count(&Tag::Counted(id, generation));
        // The small addition keeps 0.29 x 100 from rounding down to 28.
        let cap = draft.policy.min_nodes.max((draft.policy.max_share * nodes as f64 + 1e-9) as usize);
        if held < cap {
            draft.put(quarantine);
            return Ok(generation);
        }
        let detail = format!(
            "Automation already holds {held} of the {nodes} nodes in this conductor group, its limit."
        );
        let cool_off = u32::try_from(draft.policy.cool_off.as_secs()).unwrap_or(u32::MAX);
        Err(Evidence::new(Cause::ManyHostsFailing, detail).retry_after(cool_off))
    }

    /// Keeps two conductors from both taking the last turn at the remedies.
    pub(super) fn take_turn(draft: &mut Draft, group: &str) {
        let quarantine = Self::load(draft, group);
        draft.put(quarantine);
    }

    /// Returns the group's ticket for a node that the cap spares, and opens it if need be.
    pub(super) fn report_full(
        draft: &mut Draft,
        node: &Node,
        cause: Cause,
        evidence: &Evidence,
    ) -> Id<Ticket> {
        let group = &node.settings.conductor_group;
        let quarantine = Self::load(draft, group);
        if let Some(ticket) = quarantine.ticket.and_then(|id| draft.get(id)).filter(Ticket::is_open) {
            return ticket.id;
        }
        let incident = Incident {
            shared: Common::Cap,
            cause,
            witness: node.id,
            probe_at: None,
            has_recovered: false,
            unknown: Unknown::new(),
        };
        let ticket = Ticket::open_for_incident(
            draft,
            group,
            incident,
            Hint::new(evidence, None, draft.now),
            evidence.clone(),
        );
        draft.put(Self { ticket: Some(ticket), ..quarantine });
        ticket
    }

    /// The standing holds stay, and no longer count.
    pub(super) fn accept_holds(draft: &mut Draft, group: &str) {
        let quarantine = Self::load(draft, group);
        draft.put(Self { generation: quarantine.generation + 1, ticket: None, ..quarantine });
    }
}
