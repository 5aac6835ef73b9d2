//! The part of a node that users set.

use std::collections::{BTreeMap, BTreeSet};

use ironlease_types::hardware::{BmcAddress, CHECK_IDENTITY, Driver, Interface, folded_text};
use ironlease_types::names::parse_flag;
use ironlease_types::{Guarded, Id, Object, Unknown, is_default};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use crate::records::{Chassis, Node};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeSettings {
    pub name: Option<String>,
    pub driver: Driver,
    pub driver_info: Guarded,
    pub properties: Object,
    pub extra: Object,
    pub resource_class: Option<String>,
    pub traits: BTreeSet<String>,
    pub conductor_group: String,
    pub shard: Option<String>,
    pub owner: Option<String>,
    pub lessee: Option<String>,
    pub description: Option<String>,
    pub automated_clean: Option<bool>,
    pub protected: bool,
    pub protected_reason: Option<String>,
    pub retired: bool,
    pub retired_reason: Option<String>,
    pub instance_uuid: Option<Uuid>,
    pub instance_name: Option<String>,
    pub instance_info: Guarded,
    /// The keys of `instance_info` whose URLs a project's member chose.
    #[serde(default, skip_serializing_if = "is_default")]
    pub member_urls: BTreeSet<String>,
    /// Those that were chosen. The others follow the driver.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub interfaces: BTreeMap<Interface, String>,
    /// Unset in what was stored before Redfish had BIOS, firmware, inspection and RAID. Those stay off until chosen.
    #[serde(default)]
    pub has_all_parts: bool,
    /// Its machine is restarted where another would be powered off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disable_power_off: bool,
    /// For the ramdisk, in OpenStack's form.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network_data: Object,
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_raid_config: Object,
    pub chassis: Option<Id<Chassis>>,
    /// The node that it is part of, as a DPU is of its server.
    pub parent: Option<Id<Node>>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl NodeSettings {
    pub fn new(driver: Driver) -> Self {
        Self {
            name: None,
            driver,
            driver_info: Guarded::default(),
            properties: Object::default(),
            extra: Object::default(),
            resource_class: None,
            traits: BTreeSet::new(),
            conductor_group: String::new(),
            shard: None,
            owner: None,
            lessee: None,
            description: None,
            automated_clean: None,
            protected: false,
            protected_reason: None,
            retired: false,
            retired_reason: None,
            instance_uuid: None,
            instance_name: None,
            instance_info: Guarded::default(),
            member_urls: BTreeSet::new(),
            interfaces: BTreeMap::new(),
            has_all_parts: true,
            disable_power_off: false,
            network_data: Object::default(),
            target_raid_config: Object::default(),
            chassis: None,
            parent: None,
            unknown: Unknown::new(),
        }
    }

    /// The one in force. A real machine for which no way to deploy was chosen follows its request.
    pub fn implementation(&self, interface: Interface) -> &str {
        if let Some(chosen) = self.interfaces.get(&interface) {
            return chosen;
        }
        if interface == Interface::Deploy && self.driver != Driver::FakeHardware {
            let info = self.instance_info.shown().to_map();
            match ["boot_iso", "image_source"].map(|key| info.get(key).is_some_and(|value| !value.is_null()))
            {
                [true, _] => return "ramdisk",
                [false, true] => return "direct",
                [false, false] => {}
            }
        }
        let off = interface.offered(self.driver).iter().find(|name| name.starts_with("no-"));
        off.filter(|_| !self.has_all_parts && self.driver == Driver::Redfish)
            .unwrap_or(&interface.implementation(self.driver))
    }

    pub fn lacks(&self, interface: Interface) -> bool {
        self.implementation(interface).starts_with("no-")
    }

    pub(crate) fn bmc_address(&self) -> Option<BmcAddress> {
        let has_bmc = self.driver != Driver::FakeHardware;
        has_bmc.then(|| BmcAddress::of(self.driver, &self.driver_info.shown().to_map()))?
    }

    pub(crate) fn checks_identity(&self) -> bool {
        let info = self.driver_info.shown();
        !info.text().contains(CHECK_IDENTITY)
            || folded_text(&info.to_map(), CHECK_IDENTITY).and_then(|flag| parse_flag(&flag)).unwrap_or(true)
    }
}
