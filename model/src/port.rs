//! A node's network ports.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::names::{MAX_NAME_CHARS, check_length, check_name, quoted};
use crate::node::Node;
use crate::{Draft, Id, Object, Record, Refusal, Tag, Timestamp, Unknown};

pub const MAX_PORTS_PER_NODE: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    pub id: Id<Port>,
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
    pub settings: PortSettings,
    #[serde(flatten)]
    unknown: Unknown,
}

/// What users set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortSettings {
    pub node: Id<Node>,
    /// Stored in lower case, with colons.
    pub address: String,
    pub name: Option<String>,
    pub description: Option<String>,
    pub vendor: Option<String>,
    pub category: Option<String>,
    pub physical_network: Option<String>,
    pub pxe_enabled: bool,
    pub local_link_connection: Object,
    pub extra: Object,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Record for Port {
    fn id(&self) -> Id<Self> {
        self.id
    }

    fn name(&self) -> Option<&str> {
        self.settings.name.as_deref()
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        vec![("address", self.settings.address.clone())]
    }

    fn tags(&self) -> Vec<Tag> {
        vec![Tag::PortOf(self.settings.node)]
    }

    fn summary(&self) -> Option<Value> {
        Some(json!({"uuid": self.id, "node": self.settings.node, "address": self.settings.address}))
    }

    fn touch(&mut self, now: Timestamp) {
        self.updated_at = Some(now);
    }
}

/// Takes colons, hyphens, Cisco's dots or no separator, in either case.
pub fn normalize_mac(address: &str) -> Result<String, Refusal> {
    let groups: Vec<_> = address.trim().split([':', '-', '.']).collect();
    let is_grouped =
        matches!(groups.len(), 1 | 3 | 6) && groups.iter().all(|group| group.len() == 12 / groups.len());
    match hex::decode(groups.concat()) {
        Ok(bytes) if is_grouped => {
            Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"))
        }
        _ => Err(Refusal::invalid(format!(
            "'{}' is not a MAC address. Write it like 52:54:00:12:34:56.",
            quoted(address)
        ))),
    }
}

impl PortSettings {
    fn checked(self) -> Result<Self, Refusal> {
        self.name.as_deref().map_or(Ok(()), |name| check_name("port name", name))?;
        check_length("description", self.description.as_deref(), MAX_NAME_CHARS)?;
        check_length("vendor", self.vendor.as_deref(), 32)?;
        check_length("category", self.category.as_deref(), 80)?;
        check_length("physical_network", self.physical_network.as_deref(), 64)?;
        Ok(Self { address: normalize_mac(&self.address)?, ..self })
    }
}

/// Rewrites the node, so that a deletion of it which did not see this port cannot commit.
fn attach(draft: &mut Draft, id: Id<Node>) -> Result<(), Refusal> {
    let node = draft.get(id).ok_or_else(|| Refusal::invalid(Refusal::not_found("Node", id).message))?;
    if draft.fleet.count(&Tag::PortOf(id)) >= MAX_PORTS_PER_NODE {
        return Err(Refusal::invalid(format!(
            "A node has at most {MAX_PORTS_PER_NODE} ports. Delete one first."
        )));
    }
    draft.put(node);
    Ok(())
}

pub fn create(draft: &mut Draft, id: Option<Id<Port>>, settings: PortSettings) -> Result<Port, Refusal> {
    let settings = settings.checked()?;
    attach(draft, settings.node)?;
    let id = id.unwrap_or_else(|| draft.new_id());
    draft.create(Port { id, created_at: draft.now, updated_at: None, settings, unknown: Unknown::new() })
}

pub fn update(draft: &mut Draft, port: Port, settings: PortSettings) -> Result<Port, Refusal> {
    let settings = PortSettings { unknown: port.settings.unknown.clone(), ..settings.checked()? };
    if settings.node != port.settings.node {
        attach(draft, settings.node)?;
    }
    Ok(draft.put_announced(Port { settings, ..port }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mac_addresses_read_as_people_write_them() {
        for written in ["52:54:00:AB:cd:EF", "52-54-00-ab-cd-ef", "5254.00ab.cdef", " 525400ABCDEF\r"] {
            assert_eq!(normalize_mac(written).unwrap(), "52:54:00:ab:cd:ef");
        }
        for junk in ["", "52:54:00:ab:cd", "52:54:00:ab:cd:eg", "5:254:00:ab:cd:ef", "é2:54:00:ab:cd:ef"] {
            assert!(normalize_mac(junk).is_err(), "{junk}");
        }
    }
}
