//! The part of a node that users set.

use std::collections::{BTreeMap, BTreeSet};

use ironlease_types::hardware::{
    BmcAddress, CHECK_IDENTITY, CHECK_SIGNATURES, Driver, Interface, folded_text,
};
use ironlease_types::names::parse_flag;
use ironlease_types::{Evidence, Guarded, Id, Object, Unknown, is_default};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::{EnumString, IntoStaticStr};
use uuid::Uuid;

use crate::records::{Chassis, Node};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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

/// How a tenant's system gets onto a machine: Ironic's `deploy_interface`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum DeployMethod {
    Fake,
    /// An agent writes an image to the disk.
    Direct,
    /// The machine runs an ISO, or a kernel and its ramdisk.
    Ramdisk,
    /// The agent's own steps install the system.
    CustomAgent,
}

/// Ironic's network interfaces that need a network service. With the second, the service also programs the switches.
pub(crate) const FABRIC_INTERFACES: [&str; 2] = ["flat", "neutron"];

impl NodeSettings {
    pub fn uses_fabric(&self) -> bool {
        FABRIC_INTERFACES.contains(&self.implementation(Interface::Network))
    }

    pub(crate) fn is_switched(&self) -> bool {
        self.implementation(Interface::Network) == FABRIC_INTERFACES[1]
    }

    pub fn new(driver: Driver) -> Self {
        Self { driver, ..Self::default() }
    }

    pub fn check_driver_info(&self) -> Result<(), Evidence> {
        (self.driver.validate)(&self.driver_info.expose())
    }

    /// The one in force.
    pub fn implementation(&self, interface: Interface) -> &str {
        match self.interfaces.get(&interface) {
            Some(chosen) => chosen,
            None if interface == Interface::Deploy => self.deploy_method().into(),
            None => interface.implementation(self.driver),
        }
    }

    /// The one that was chosen for the node. Without one, a real machine follows its request.
    pub fn deploy_method(&self) -> DeployMethod {
        let requested = || {
            let info = Some(&self.instance_info).filter(|_| self.driver.has_machine)?.shown().to_map();
            let keys = [("boot_iso", DeployMethod::Ramdisk), ("image_source", DeployMethod::Direct)];
            keys.into_iter()
                .find(|(key, _)| info.get(*key).is_some_and(|value| !value.is_null()))
                .map(|(_, it)| it)
        };
        let default = || Interface::Deploy.implementation(self.driver).parse().ok();
        self.chosen_deploy_method().or_else(requested).or_else(default).unwrap_or(DeployMethod::Direct)
    }

    pub(crate) fn chosen_deploy_method(&self) -> Option<DeployMethod> {
        self.interfaces.get(&Interface::Deploy)?.parse().ok()
    }

    pub fn lacks(&self, interface: Interface) -> bool {
        self.implementation(interface).starts_with("no-")
    }

    pub(crate) fn bmc_address(&self) -> Option<BmcAddress> {
        let has_bmc = self.driver.has_machine;
        has_bmc.then(|| (self.driver.address)(&self.driver_info.shown().to_map()))?
    }

    pub(crate) fn checks_identity(&self) -> bool {
        self.is_left_on(CHECK_IDENTITY)
    }

    pub(crate) fn checks_signatures(&self) -> bool {
        self.is_left_on(CHECK_SIGNATURES)
    }

    fn is_left_on(&self, key: &str) -> bool {
        self.flag(key).unwrap_or(true)
    }

    pub(crate) fn fast_track(&self) -> Option<bool> {
        self.flag("fast_track")
    }

    fn flag(&self, key: &str) -> Option<bool> {
        let info = Some(self.driver_info.shown()).filter(|info| info.text().contains(key))?;
        parse_flag(&folded_text(&info.to_map(), key)?)
    }
}
