//! Other machines that may be using an instance's addresses. It starts only when each is known to be off.
//!
//! A stack's new server may have the addresses of one that it supersedes. That one is shut down, and is
//! started again if the new one fails.

use std::collections::BTreeSet;

use ironlease_types::hardware::Power;
use ironlease_types::{Cause, Evidence, Hint, Id, State};

use crate::cache::Fleet;
use crate::decisions::stack;
use crate::records::{Goal, Instance, InstanceState, Node, Step, Vif};
use crate::transaction::Draft;

impl Instance {
    pub(crate) fn rivals(&self, fleet: &Fleet) -> BTreeSet<Id<Node>> {
        let mut nodes = BTreeSet::new();
        for vif in self.vifs(fleet) {
            nodes.extend(vif.node(fleet).map(|node| node.id));
            for fixed in &vif.addresses {
                nodes.extend(Vif::lingering_nodes(fleet, vif.network, fixed.address));
            }
        }
        nodes.retain(|&node| Some(node) != self.node);
        nodes
    }

    /// Whether something is under way that may stop a rival, or start one.
    pub(super) fn waits_for_rival(&self, fleet: &Fleet) -> bool {
        let is_changing = |rival: &Instance| rival.state == InstanceState::Deleting || rival.is_deploying();
        self.rivals(fleet).into_iter().filter_map(|id| fleet.get(id)).any(|node| {
            node.work.is_some()
                || node.should_return_to_pool()
                || node.instance(fleet).is_some_and(is_changing)
        })
    }

    fn has_made_way(&self) -> bool {
        self.state == InstanceState::Error
            && self.hint.as_ref().is_some_and(|hint| hint.code == Cause::Aborted && hint.node.is_none())
    }
}

/// Returns whether the instance may start. If not, a rival is being shut down.
pub(super) fn make_way(draft: &mut Draft, instance: &Instance) -> Result<bool, Evidence> {
    let fleet = draft.fleet;
    instance.vifs(fleet).for_each(|vif| draft.depend_on(vif.id));
    let mut running = Vec::new();
    for id in instance.rivals(fleet) {
        let node = draft.get(id);
        if node.as_ref().is_some_and(Node::is_known_off) {
            continue;
        }
        let may_stop = |node: &Node| {
            let keeps_running = node.settings.protected || node.settings.disable_power_off;
            !keeps_running && !node.in_maintenance() && node.require_ready(draft).is_ok()
        };
        let node = node.filter(may_stop);
        // One that has made way and is not off could not be shut down.
        let rival = node.as_ref().and_then(|node| node.instance(fleet)).filter(|it| !it.has_made_way());
        let Some(pair) = node.zip(rival.filter(|rival| stack::supersedes(draft, instance, rival))) else {
            let detail = "Another machine may still be using one of its addresses, and could not be shut down. \
                          GET /fleet/v1/vifs shows what has each address.";
            return Err(Evidence::new(Cause::Aborted, detail));
        };
        running.push(pair);
    }
    let is_clear = running.is_empty();
    for (mut node, rival) in running {
        if rival.state == InstanceState::Active {
            node.forget_refused_rebuild(draft);
        }
        node.start(draft, Goal::Power(Power::Off), &[Step::CheckBmc, Step::TryShutDown, Step::PowerOff]);
        draft.put(node);
        let detail = format!("It was shut down so that the instance {} can have its address.", instance.id);
        let mut hint = Hint::new(&Evidence::new(Cause::Aborted, detail), None, draft.now);
        hint.instance = Some(rival.id.uuid());
        draft.put(Instance { state: InstanceState::Error, hint: Some(hint), ..rival.clone() });
    }
    Ok(is_clear)
}

/// Has those started again that made way for an instance which has failed.
pub(super) fn bring_back(draft: &mut Draft, failed: &Instance) {
    let fleet = draft.fleet;
    for id in failed.rivals(fleet) {
        let Some(node) = draft.get(id).filter(|node| node.state == State::Active) else { continue };
        let Some(mut rival) = node.instance(fleet).filter(|it| it.has_made_way()).cloned() else { continue };
        if node.work.is_none() && node.power == Some(Power::On) {
            (rival.state, rival.hint) = (InstanceState::Active, None);
        } else {
            rival.state = InstanceState::Building;
        }
        draft.put(rival);
    }
}
