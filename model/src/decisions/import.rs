//! Records that come from elsewhere.
//!
//! Invariant: an import writes only nodes that are observed, and only a cutover ends that.

mod batch;

use std::collections::BTreeSet;

use ironlease_types::fleet::{ImportedAllocation, ImportedStatus, ImportedTimes};
use ironlease_types::hardware::{BootOverride, Interface, Power};
use ironlease_types::names::{MAX_NAME_CHARS, MAX_TEXT_CHARS};
use ironlease_types::{Cause, Evidence, Hint, Id, Object, Refusal, State};
use serde_json::Value;
use uuid::Uuid;

pub use self::batch::{attempt, changed_fields};
use crate::decisions::plain::{self, Settings};
use crate::decisions::{allocation, node};
use crate::records::{
    Allocation, Claim, Control, HoldKind, Needs, Node, NodeSettings, Occupancy, Plain, Port, PortGroup,
    Record, Tag, VolumeConnector, VolumeTarget,
};
use crate::transaction::Draft;

/// Each takes up to four writes, and a transaction has room for 64.
const PRUNED_AT_ONCE: usize = 12;
const OUT_OF_DATE: &str = "The last import could not carry this node, so its record is out of date.";

impl Node {
    /// An observed node may come from a backup, or hold an instance or an operation, which no source knows of.
    pub fn follows_imports(&self) -> bool {
        self.control == Control::Observed
            && self.work.is_none()
            && !matches!(self.claim, Some(Claim::Instance(_)))
    }
}

fn cut(text: Option<String>, max_chars: usize) -> Option<String> {
    text.map(|text| text.chars().take(max_chars).collect())
}

/// Creates an observed node, or makes one that [follows imports](Node::follows_imports) equal to its source.
pub fn node(
    draft: &mut Draft,
    id: Id<Node>,
    mut settings: NodeSettings,
    status: ImportedStatus,
    times: ImportedTimes,
) -> Result<Node, Refusal> {
    use State::*;
    let state = status.provision_state;
    if state.on_failure() != state || status.target_power_state.is_some() {
        return Err(Refusal::conflict(format!(
            "It is {state}, and in the middle of an operation. Import again when that has ended."
        )));
    }
    draft.keep_times();
    // Ironic names every interface. Only the way to deploy could follow something other than the driver.
    let driver = settings.driver;
    settings
        .interfaces
        .retain(|&part, name| part == Interface::Deploy || name != part.implementation(driver));
    let old = draft.get(id);
    let settings = node::admitted(draft, id, old.as_ref().map(|old| &*old.settings), settings)?;
    let mut node = old.unwrap_or_else(|| Node::new(id, settings.clone(), state, times.created_at));
    if let Some(Claim::Allocation(gone)) = node
        .claim
        .filter(|claim| Some(*claim) != status.allocation_uuid.map(|id| Claim::Allocation(Id::new(id))))
    {
        draft.delete(gone);
        node.claim = None;
    }
    node.is_leased_to_tenant = status.is_leased_to_tenant() && settings.lessee.is_some();
    let is_tenants = || {
        settings.instance_info.shown().to_map().get("project_id").and_then(Value::as_str)
            == settings.lessee.as_deref()
    };
    node.lessee_has_deployed = node.is_leased_to_tenant && !is_tenants();
    node.forgotten_boot =
        status.forgotten_boot_device().map(|device| BootOverride { device, persistent: true });
    if status.maintenance == Some(true) {
        node.set_operator_hold(cut(status.maintenance_reason, MAX_TEXT_CHARS), draft.now);
    } else {
        node.holds.retain(|hold| hold.kind() != HoldKind::Operator);
    }
    (node.control, *node.settings, node.created_at, node.updated_at) =
        (Control::Observed, settings, times.created_at, times.updated_at);
    (node.state, node.state_changed_at) = (state, status.provision_updated_at);
    let has_tenant = matches!(state, Active | Rescue | RescueFailed | UnrescueFailed | ServiceFailed);
    node.occupancy.end(Occupancy::Occupied);
    if has_tenant {
        node.occupancy = Occupancy::Occupied;
    }
    node.disk_is_written = node.is_occupied() || matches!(state, DeployFailed | CleanFailed | Error);
    node.imported_error = cut(status.last_error, MAX_TEXT_CHARS);
    node.raid_config = Object::new("raid_config", &status.raid_config.unwrap_or_default())?;
    (node.inspection_started_at, node.inspection_finished_at) =
        (status.inspection_started_at, status.inspection_finished_at);
    // Our own polls may know what the source does not.
    let power = status
        .power_state
        .and_then(|word| [Power::On, Power::Off].into_iter().find(|power| power.to_string() == word));
    (node.power, node.intended_power) = (power.or(node.power), power);
    node.boot_mode = status.boot_mode.or(node.boot_mode);
    node.secure_boot = status.secure_boot.or(node.secure_boot);
    node.health = cut(status.health, MAX_NAME_CHARS).or(node.health);
    Ok(draft.put_announced(node))
}

/// Keeps a node from being handed out on the strength of a copy that the source has moved on from.
pub fn mark_out_of_date(draft: &mut Draft, id: Id<Node>) {
    if let Some(mut node) = draft.get(id).filter(|node| node.follows_imports() && !node.in_maintenance()) {
        node.set_operator_hold(Some(OUT_OF_DATE.into()), draft.now);
        draft.put_announced(node);
    }
}

fn require_following(draft: &mut Draft, id: Option<Id<Node>>) -> Result<(), Refusal> {
    match id.and_then(|id| draft.get(id)).filter(|node| !node.follows_imports()) {
        Some(node) => Err(Refusal::conflict(format!(
            "Here it belongs to the node {}, which has been cut over. Delete it there, or at the source.",
            node.label()
        ))),
        None => Ok(()),
    }
}

/// A port, a chassis, a runbook or the like.
pub fn plain<S: Settings>(
    draft: &mut Draft,
    id: Id<Plain<S>>,
    settings: S,
    times: ImportedTimes,
) -> Result<Plain<S>, Refusal> {
    draft.keep_times();
    let old = draft.get(id);
    require_following(draft, settings.node())?;
    require_following(draft, old.as_ref().and_then(|old| old.settings.node()))?;
    let mut record = match old {
        Some(old) => plain::update(draft, old, settings)?,
        None => plain::create(draft, Some(id), settings)?,
    };
    (record.created_at, record.updated_at) = (times.created_at, times.updated_at);
    Ok(draft.put_announced(record))
}

pub fn allocation(
    draft: &mut Draft,
    shown: ImportedAllocation,
    times: ImportedTimes,
) -> Result<Allocation, Refusal> {
    let ImportedAllocation { name, resource_class, owner, .. } = shown;
    let (id, node_uuid) = (Id::<Allocation>::new(shown.uuid), shown.node_uuid.map(Id::<Node>::new));
    draft.keep_times();
    let (old, extra) = (draft.get(id), Object::new("extra", &shown.extra.unwrap_or_default())?);
    require_following(draft, node_uuid)?;
    if old.as_ref().is_some_and(|old| old.node != node_uuid) {
        return Err(Refusal::conflict("Here an allocation with this UUID has another node. Delete that."));
    }
    let (traits, candidate_nodes) = (
        shown.traits.unwrap_or_default(),
        shown.candidate_nodes.into_iter().flatten().map(Id::new).collect(),
    );
    let needs = Needs { resource_class, traits, candidate_nodes, owner, ..Needs::default() };
    let mut allocation = match old {
        Some(old) => allocation::update(draft, old, name, extra)?,
        None => allocation::record(draft, Allocation { id, name, needs, extra, ..Allocation::default() })?,
    };
    match (node_uuid.and_then(|node| draft.get(node)), cut(shown.last_error, MAX_TEXT_CHARS)) {
        (Some(mut node), _) if node.settings.instance_uuid == Some(id.uuid()) => {
            (allocation.node, node.claim) = (Some(node.id), Some(Claim::Allocation(id)));
            draft.put(node);
        }
        (None, Some(error)) => {
            let evidence = Evidence::new(Cause::NoMatchingNode, error);
            allocation.hint = Some(Hint::new(&evidence, None, times.created_at));
        }
        _ => return Err(Refusal::conflict("The source is still changing it. Import again.")),
    }
    (allocation.created_at, allocation.updated_at) = (times.created_at, times.updated_at);
    Ok(draft.put_announced(allocation))
}

/// Deletes some of a node's parts that are not `listed`, and says how many. Call it until that is none.
pub fn prune(draft: &mut Draft, node: Id<Node>, listed: &BTreeSet<Uuid>) -> usize {
    fn clear<T: Record>(draft: &mut Draft, index: Tag, listed: &BTreeSet<Uuid>, room: &mut usize) {
        for id in draft.fleet.tagged::<T>(&index).filter(|id| !listed.contains(&id.uuid())).take(*room) {
            draft.delete(id);
            *room -= 1;
        }
    }
    let mut room = PRUNED_AT_ONCE;
    if draft.get(node).is_some_and(|node| node.follows_imports()) {
        clear::<Port>(draft, Tag::PortOf(node), listed, &mut room);
        clear::<PortGroup>(draft, Tag::PortGroupOf(node), listed, &mut room);
        clear::<VolumeConnector>(draft, Tag::ConnectorOf(node), listed, &mut room);
        clear::<VolumeTarget>(draft, Tag::TargetOf(node), listed, &mut room);
    }
    PRUNED_AT_ONCE - room
}
