//! The part of a node that users set.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Interface;
use crate::hardware::Driver;
use crate::names::{self, MAX_NAME_CHARS, MAX_RESOURCE_CLASS_CHARS, MAX_TEXT_CHARS, check_length};
use crate::secret::Guarded;
use crate::{Object, Refusal, Unknown, is_default};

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
            interfaces: BTreeMap::new(),
            disable_power_off: false,
            network_data: Object::default(),
            target_raid_config: Object::default(),
            unknown: Unknown::new(),
        }
    }

    pub(super) fn checked(self) -> Result<Self, Refusal> {
        self.name.as_deref().map_or(Ok(()), |name| names::check_name("node name", name))?;
        names::check_traits(&self.traits)?;
        for (field, text, max_chars) in [
            ("resource_class", &self.resource_class, MAX_RESOURCE_CLASS_CHARS),
            ("shard", &self.shard, MAX_NAME_CHARS),
            ("owner", &self.owner, MAX_NAME_CHARS),
            ("lessee", &self.lessee, MAX_NAME_CHARS),
            ("instance_name", &self.instance_name, MAX_NAME_CHARS),
            ("description", &self.description, MAX_TEXT_CHARS),
            ("protected_reason", &self.protected_reason, MAX_TEXT_CHARS),
            ("retired_reason", &self.retired_reason, MAX_TEXT_CHARS),
        ] {
            check_length(field, text.as_deref(), max_chars)?;
        }
        Ok(Self {
            conductor_group: names::conductor_group(&self.conductor_group)?,
            protected_reason: self.protected_reason.filter(|_| self.protected),
            retired_reason: self.retired_reason.filter(|_| self.retired),
            ..self
        })
    }
}
