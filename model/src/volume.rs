//! What a node presents to remote storage, and the volumes that it is to use. They are records for whoever
//! attaches the volumes; nothing here does.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::hardware::Power;
use crate::names::{MAX_NAME_CHARS, check_length};
use crate::node::{Node, State};
use crate::plain::{Plain, Settings, join_node};
use crate::secret::Guarded;
use crate::{Draft, Id, Object, Record, Refusal, Tag, Unknown};

pub type VolumeConnector = Plain<ConnectorSettings>;
pub type VolumeTarget = Plain<TargetSettings>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectorSettings {
    pub node: Id<Node>,
    /// Such as `iqn` or `wwpn`.
    pub connector_type: String,
    pub connector_id: String,
    pub extra: Object,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetSettings {
    pub node: Id<Node>,
    pub volume_type: String,
    pub volume_id: String,
    pub boot_index: i64,
    pub properties: Guarded,
    pub extra: Object,
    #[serde(flatten)]
    pub unknown: Unknown,
}

// Clients match the start of these refusals, so that is Ironic's.

fn require_off(node: &Node, action: &str) -> Result<(), Refusal> {
    if node.power == Some(Power::Off) {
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
) -> Result<(), Refusal>
where
    Plain<S>: Record,
{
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
    fn unknown(&mut self) -> &mut Unknown {
        &mut self.unknown
    }

    fn summary(&self) -> Value {
        json!({"node": self.node, "type": self.connector_type, "connector_id": self.connector_id})
    }

    fn admitted(self, draft: &mut Draft, old: Option<&VolumeConnector>) -> Result<Self, Refusal> {
        check_length("type", Some(&self.connector_type), 32)?;
        check_length("connector_id", Some(&self.connector_id), MAX_NAME_CHARS)?;
        require_unique(draft, &self, old, "connector with this type and connector_id")?;
        join_node(draft, &self, old, Tag::ConnectorOf).map(|()| self)
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        vec![("connector_id", json!([self.connector_type, self.connector_id]).to_string())]
    }

    fn tags(&self) -> Vec<Tag> {
        vec![Tag::ConnectorOf(self.node)]
    }

    fn node(&self) -> Option<Id<Node>> {
        Some(self.node)
    }

    fn permit_change(&self, _: &Self, node: &Node) -> Result<(), Refusal> {
        require_off(node, "volume connector update")
    }

    fn permit_deletion(connector: &VolumeConnector, draft: &Draft) -> Result<(), Refusal> {
        require_unused(draft, connector.settings.node, "volume connector deletion")
    }
}

impl Settings for TargetSettings {
    fn unknown(&mut self) -> &mut Unknown {
        &mut self.unknown
    }

    fn summary(&self) -> Value {
        json!({"node": self.node, "volume_id": self.volume_id, "boot_index": self.boot_index})
    }

    fn admitted(self, draft: &mut Draft, old: Option<&VolumeTarget>) -> Result<Self, Refusal> {
        check_length("volume_type", Some(&self.volume_type), 64)?;
        check_length("volume_id", Some(&self.volume_id), MAX_NAME_CHARS)?;
        require_unique(draft, &self, old, &format!("target with the boot index '{}'", self.boot_index))?;
        join_node(draft, &self, old, Tag::TargetOf).map(|()| self)
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        vec![("boot_index", format!("{}/{}", self.node, self.boot_index))]
    }

    fn tags(&self) -> Vec<Tag> {
        vec![Tag::TargetOf(self.node)]
    }

    fn node(&self) -> Option<Id<Node>> {
        Some(self.node)
    }

    fn permit_change(&self, _: &Self, node: &Node) -> Result<(), Refusal> {
        require_off(node, "volume target update")
    }

    fn permit_deletion(target: &VolumeTarget, draft: &Draft) -> Result<(), Refusal> {
        require_unused(draft, target.settings.node, "volume target deletion")
    }
}
