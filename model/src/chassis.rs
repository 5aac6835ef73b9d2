//! Chassis: enclosures that nodes can be listed by.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::names::{MAX_NAME_CHARS, check_length};
use crate::plain::{Plain, Settings};
use crate::{Draft, Object, Refusal, Tag, Unknown};

pub type Chassis = Plain<ChassisSettings>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChassisSettings {
    pub description: Option<String>,
    pub extra: Object,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Settings for ChassisSettings {
    fn unknown(&mut self) -> &mut Unknown {
        &mut self.unknown
    }

    fn summary(&self) -> Value {
        json!({"description": self.description})
    }

    fn admitted(self, _: &mut Draft, _: Option<&Chassis>) -> Result<Self, Refusal> {
        check_length("description", self.description.as_deref(), MAX_NAME_CHARS).map(|()| self)
    }

    fn permit_deletion(chassis: &Chassis, draft: &Draft) -> Result<(), Refusal> {
        match draft.fleet.count(&Tag::InChassis(chassis.id)) {
            0 => Ok(()),
            nodes => Err(Refusal::invalid(format!(
                "The chassis {} holds {nodes} node(s). Delete them, or remove their chassis_uuid.",
                chassis.id
            ))),
        }
    }
}
