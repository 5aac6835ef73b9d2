//! Ironic's keys in `driver_info` for how a boot device is set.

use ironlease_types::names::parse_flag;
use ironlease_types::{Cause, Evidence};

use crate::records::{Goal, Node, NodeSettings, Work, as_word};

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
        if self.driver.has_machine { self.forced_persistence().map(drop) } else { Ok(()) }
    }
}

impl Work {
    /// For a step that asks for this. A request for a boot device says itself whether that is to stay.
    pub(super) fn boot_device_stays(&self, node: &Node, persistent: bool) -> bool {
        let forced = node.settings.forced_persistence().ok().flatten();
        forced.filter(|_| self.goal != Goal::BootSettings).unwrap_or(persistent)
    }
}
