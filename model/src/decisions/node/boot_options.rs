//! Ironic's keys in `driver_info` for how a boot device is set.

use ironlease_types::names::parse_flag;
use ironlease_types::{Cause, Evidence};

use crate::records::{NodeSettings, as_word};

const PERSISTENCE: &str = "force_persistent_boot_device";

fn invalid(key: &str, problem: &str) -> Evidence {
    let field = format!("driver_info.{key}");
    Evidence::new(Cause::DriverInfoInvalid, format!("{field} {problem}.")).in_field(field)
}

impl NodeSettings {
    /// In lower case.
    fn boot_option(&self, key: &str) -> Option<String> {
        let value = self.driver_info.expose().remove(key).filter(|value| !value.is_null())?;
        Some(as_word(&value)).filter(|word| !word.is_empty())
    }

    /// Whether every boot device that an operation sets is persistent, or none. `None` leaves it to each.
    pub(super) fn forced_persistence(&self) -> Result<Option<bool>, Evidence> {
        match self.boot_option(PERSISTENCE).as_deref() {
            None | Some("default") => Ok(None),
            Some("always") => Ok(Some(true)),
            Some("never") => Ok(Some(false)),
            // It was once a flag, whose false is the default.
            Some(word) => parse_flag(word)
                .map(|is_forced| is_forced.then_some(true))
                .ok_or_else(|| invalid(PERSISTENCE, "must be Always, Default or Never")),
        }
    }

    /// Refuses what a deploy would otherwise pass over in silence.
    pub(super) fn check_boot_options(&self) -> Result<(), Evidence> {
        let is_set = |key| self.boot_option(key).is_some_and(|word| parse_flag(&word) != Some(false));
        match self.driver.refused_flags.iter().find(|(key, _)| is_set(key)) {
            Some((key, problem)) => Err(invalid(key, problem)),
            None if self.driver.has_machine => self.forced_persistence().map(drop),
            None => Ok(()),
        }
    }
}
