//! The BIOS settings of a fake machine, which Ironic's keeps too.

use ironlease_types::{DriverStep, Evidence, Object};
use serde_json::Value;

use crate::records::Node;

impl Node {
    pub(super) fn apply_to_fake_bios(&mut self, step: &DriverStep) -> Result<(), Evidence> {
        if self.settings.driver.has_machine || step.interface != "bios" {
            return Ok(());
        }
        let mut settings = self.fake_bios.to_map();
        settings.retain(|_, _| step.step != "factory_reset");
        // As they are shown, so a password is not kept.
        let asked = step.args.shown().to_map().remove("settings").unwrap_or_default();
        for setting in asked.as_array().into_iter().flatten() {
            let value = setting["value"].as_str().map_or_else(|| setting["value"].to_string(), Into::into);
            settings.extend(setting["name"].as_str().map(|name| (name.to_owned(), Value::from(value))));
        }
        self.fake_bios =
            Object::new("settings", &settings).map_err(|_| step.invalid("has too many settings"))?;
        Ok(())
    }
}
