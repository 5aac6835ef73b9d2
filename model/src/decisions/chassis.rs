//! The rules for chassis.

use ironlease_types::Refusal;
use ironlease_types::names::{MAX_NAME_CHARS, check_length};

use crate::decisions::plain::Settings;
use crate::records::{Chassis, ChassisSettings, Tag};
use crate::transaction::Draft;

impl Settings for ChassisSettings {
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
