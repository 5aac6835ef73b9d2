//! Checks the settings that choose a machine's disks and its boot mode, so that a mistake is its author's.

use ironlease_types::hardware::BootMode;
use ironlease_types::ordered::Ordered;
use ironlease_types::{Cause, Evidence, device_hints, invalid_field};
use serde_json::Value;

use super::check_user_data;
use crate::records::{NodeSettings, as_word, capabilities};

fn check_hints(hints: &Value) -> Result<(), String> {
    if hints.is_null() { Ok(()) } else { device_hints::parse(hints).map(drop).map_err(|error| error.details) }
}

fn check_skipped(list: &Value) -> Result<(), String> {
    device_hints::skipped(list).map_err(|error| error.details)?.iter().try_for_each(|hints| {
        // ironic-python-agent also skips a RAID volume by its name.
        let mut hints = hints.clone();
        hints.as_object_mut().into_iter().for_each(|hints| _ = hints.remove("volume_name"));
        check_hints(&hints)
    })
}

fn check_capabilities(value: &Value) -> Result<(), String> {
    let capabilities =
        capabilities(Some(value)).ok_or("It must be a JSON object, or a list like boot_mode:uefi.")?;
    match capabilities
        .get("boot_mode")
        .filter(|mode| !mode.is_null())
        .map(|mode| as_word(mode).parse::<BootMode>())
    {
        Some(Err(_)) => Err("Its boot_mode must be uefi or bios.".into()),
        _ => Ok(()),
    }
}

impl NodeSettings {
    /// With `old`, only the properties that have changed, so that a stored mistake blocks no other edit.
    pub(crate) fn check_properties(&self, old: Option<&Self>) -> Result<(), Evidence> {
        if !self.driver.has_machine || old.is_some_and(|old| old.properties == self.properties) {
            return Ok(());
        }
        let (new, old) =
            (self.properties.to_map(), old.map(|old| old.properties.to_map()).unwrap_or_default());
        Ordered::read(&new).map_err(|why| Evidence::new(Cause::PropertiesInvalid, why))?;
        for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
            let checked = match key.as_str() {
                "root_device" => check_hints(value),
                "skip_block_devices" => check_skipped(value),
                "capabilities" => check_capabilities(value),
                _ => Ok(()),
            };
            checked.map_err(|why| {
                Evidence::new(Cause::PropertiesInvalid, format!("properties.{key} is malformed. {why}"))
            })?;
        }
        Ok(())
    }

    /// What a deploy would otherwise trip over on the machine. An earlier release, or an import, may have stored it.
    pub(super) fn check_for_deploy(&self) -> Result<(), Evidence> {
        let info = Value::from(self.instance_info.expose());
        let malformed = |why: String| {
            invalid_field(
                "instance_info.root_device",
                &format!("is malformed. {}", why.trim_end_matches('.')),
            )
        };
        check_hints(&info["root_device"]).map_err(malformed)?;
        check_user_data(ironlease_types::CONFIG_DRIVE, info["configdrive"]["user_data"].as_str())?;
        if self.deploy_method() != crate::records::DeployMethod::Ramdisk {
            self.check_properties(None)
        } else {
            Ok(())
        }
    }
}
