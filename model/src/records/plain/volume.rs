//! What a node presents to remote storage, and the volumes that it is to use. They are records for whoever
//! attaches the volumes; nothing here does.

use ironlease_types::{Guarded, Id, Object, Unknown};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::records::{Fields, Node, Summary, Tag};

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

impl Fields for ConnectorSettings {
    fn summary(&self, uuid: Uuid) -> Summary<'_> {
        Summary::VolumeConnector {
            uuid,
            node: self.node,
            r#type: &self.connector_type,
            connector_id: &self.connector_id,
        }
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

impl Fields for TargetSettings {
    fn summary(&self, uuid: Uuid) -> Summary<'_> {
        Summary::VolumeTarget {
            uuid,
            node: self.node,
            volume_id: &self.volume_id,
            boot_index: self.boot_index,
        }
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
}
