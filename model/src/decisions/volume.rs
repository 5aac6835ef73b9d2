//! The rules for volume connectors and targets.

use ironlease_types::hardware::Power;
use ironlease_types::names::{MAX_NAME_CHARS, check_length};
use ironlease_types::{Id, Refusal, State};

use crate::decisions::plain::{Settings, join_node};
use crate::records::{ConnectorSettings, Node, Plain, Tag, TargetSettings, VolumeConnector, VolumeTarget};
use crate::transaction::Draft;

// Clients match the start of these refusals, so that is Ironic's.

fn require_off(node: &Node, action: &str) -> Result<(), Refusal> {
    if node.power == Some(Power::Off) || node.idle_agent.is_some() {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "The requested action \"{action}\" can not be performed on node \"{}\", which may be using its \
         volumes. Power it off first.",
        node.label()
    )))
}

fn require_unused(draft: &Draft, node: Id<Node>, action: &str) -> Result<(), Refusal> {
    let may_run =
        |node: &&Node| !matches!(node.state, State::Enroll | State::Manageable | State::AdoptFailed);
    draft.peek(node).filter(may_run).map_or(Ok(()), |node| require_off(node, action))
}

fn require_unique<S: Settings>(
    draft: &Draft,
    new: &S,
    old: Option<&Plain<S>>,
    what: &str,
) -> Result<(), Refusal> {
    let holder = |(field, value): &(&str, String)| draft.fleet.table::<Plain<S>>().with(field, value);
    match new.unique_values().iter().filter_map(holder).find(|other| old.is_none_or(|old| old.id != other.id))
    {
        Some(other) => Err(Refusal::conflict(format!(
            "A volume {what} already exists: {}. Change or delete that one.",
            other.id
        ))),
        None => Ok(()),
    }
}

impl Settings for ConnectorSettings {
    fn admitted(self, draft: &mut Draft, old: Option<&VolumeConnector>) -> Result<Self, Refusal> {
        check_length("type", Some(&self.connector_type), 32)?;
        check_length("connector_id", Some(&self.connector_id), MAX_NAME_CHARS)?;
        require_unique(draft, &self, old, "connector with this type and connector_id")?;
        join_node(draft, &self, old, Tag::ConnectorOf).map(|()| self)
    }

    fn permit_change(&self, _: &Self, node: &Node) -> Result<(), Refusal> {
        require_off(node, "volume connector update")
    }

    fn permit_deletion(connector: &VolumeConnector, draft: &Draft) -> Result<(), Refusal> {
        require_unused(draft, connector.settings.node, "volume connector deletion")
    }
}

impl Settings for TargetSettings {
    fn admitted(self, draft: &mut Draft, old: Option<&VolumeTarget>) -> Result<Self, Refusal> {
        check_length("volume_type", Some(&self.volume_type), 64)?;
        check_length("volume_id", Some(&self.volume_id), MAX_NAME_CHARS)?;
        require_unique(draft, &self, old, &format!("target with the boot index '{}'", self.boot_index))?;
        join_node(draft, &self, old, Tag::TargetOf).map(|()| self)
    }

    fn permit_change(&self, _: &Self, node: &Node) -> Result<(), Refusal> {
        require_off(node, "volume target update")
    }

    fn permit_deletion(target: &VolumeTarget, draft: &Draft) -> Result<(), Refusal> {
        require_unused(draft, target.settings.node, "volume target deletion")
    }
}
