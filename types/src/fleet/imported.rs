//! What an import reads of the records that Ironic shows.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::hardware::{BootDevice, BootMode};
use crate::{State, Timestamp};

#[derive(Clone, Copy, Deserialize)]
pub struct ImportedTimes {
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
}

/// What Ironic shows of a node beyond its settings.
#[derive(Deserialize)]
pub struct ImportedStatus {
    pub provision_state: State,
    pub provision_updated_at: Option<Timestamp>,
    /// Text, since Ironic also has `error` for it.
    pub power_state: Option<String>,
    pub target_power_state: Option<String>,
    pub maintenance: Option<bool>,
    pub maintenance_reason: Option<String>,
    pub last_error: Option<String>,
    pub allocation_uuid: Option<Uuid>,
    pub boot_mode: Option<BootMode>,
    pub secure_boot: Option<bool>,
    pub health: Option<String>,
    pub raid_config: Option<Map<String, Value>>,
    pub inspection_started_at: Option<Timestamp>,
    pub inspection_finished_at: Option<Timestamp>,
    pub driver_internal_info: Option<Map<String, Value>>,
}

impl ImportedStatus {
    /// Whether a deploy has set the node's lessee, which then goes with the tenant.
    pub fn is_leased_to_tenant(&self) -> bool {
        self.driver_internal_info
            .as_ref()
            .and_then(|info| info.get("automatic_lessee"))
            .is_some_and(|it| it == true)
    }

    /// The boot device that Ironic sets again before each start, since the BMC forgets it.
    pub fn forgotten_boot_device(&self) -> Option<BootDevice> {
        let info = self.driver_internal_info.as_ref()?;
        let keys = ["redfish_boot_device", "persistent_boot_device"];
        match keys.into_iter().find_map(|key| info.get(key)?.as_str())? {
            "Hdd" | "hdd" => Some(BootDevice::Disk),
            "Cd" | "cd" => Some(BootDevice::Cdrom),
            name => name.to_ascii_lowercase().parse().ok(),
        }
    }
}

/// An allocation as Ironic shows it.
#[derive(Deserialize)]
pub struct ImportedAllocation {
    pub uuid: Uuid,
    pub name: Option<String>,
    pub node_uuid: Option<Uuid>,
    pub last_error: Option<String>,
    pub resource_class: Option<String>,
    pub traits: Option<BTreeSet<String>>,
    pub candidate_nodes: Option<Vec<Uuid>>,
    pub owner: Option<String>,
    pub extra: Option<Map<String, Value>>,
}
