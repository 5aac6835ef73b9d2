//! A RAID configuration: its form, and what the volumes that exist mean for a node.

use ironlease_types::names::quoted;
use ironlease_types::{Cause, Evidence, Object, Refusal};
use serde_json::Value;

use crate::records::Node;

const LEVELS: [&str; 9] = ["JBOD", "0", "1", "2", "5", "6", "1+0", "5+0", "6+0"];

const ROOT_DEVICE: &str = "root_device";

impl Node {
    /// Records the volumes that a BMC shows. The one named `root` becomes the root device if the BMC
    /// identifies it, and a volume that is gone no longer is.
    pub(super) fn note_volumes(&mut self, config: &Value, root: Option<&str>) -> Result<(), Evidence> {
        let (former, mut properties) =
            (Value::from(self.raid_config.to_map()), self.settings.properties.to_map());
        let is_in = |config: &Value, hint: &Value| hinted_volumes(config).any(|(_, own)| own == hint);
        if let Some((_, hint)) =
            hinted_volumes(config).find(|(name, _)| root.is_some_and(|root| **name == *root))
        {
            properties.insert(ROOT_DEVICE.into(), hint.clone());
        } else if properties.get(ROOT_DEVICE).is_some_and(|hint| is_in(&former, hint) && !is_in(config, hint))
        {
            properties.remove(ROOT_DEVICE);
        }
        self.settings.properties = Object::new("properties", &properties)
            .map_err(|refusal| Evidence::new(Cause::StepInvalid, refusal.message))?;
        if let Some(config) = config.as_object().and_then(|config| Object::new("raid_config", config).ok()) {
            self.raid_config = config;
        }
        Ok(())
    }
}

/// The name and the root device hint of each volume that has one.
fn hinted_volumes(config: &Value) -> impl Iterator<Item = (&Value, &Value)> {
    let volumes = config["logical_disks"].as_array().into_iter().flatten();
    volumes.filter_map(|volume| Some((&volume["name"], volume.get("root_device_hint")?)))
}

pub(super) fn check(config: &Object) -> Result<(), Refusal> {
    let invalid = |why: String| Refusal::invalid(format!("The RAID configuration is not valid: {why}."));
    let config = config.to_map();
    if config.is_empty() {
        return Ok(());
    }
    let disks = config
        .get("logical_disks")
        .and_then(Value::as_array)
        .filter(|disks| !disks.is_empty() && config.len() == 1);
    let disks = disks
        .ok_or_else(|| invalid("it has one key, logical_disks, with a list that is not empty".into()))?;
    for (index, disk) in disks.iter().enumerate() {
        check_disk(disk).map_err(|why| invalid(format!("logical_disks[{index}] {why}")))?;
    }
    if disks.iter().filter(|disk| disk["is_root_volume"] == true).count() > 1 {
        return Err(invalid("only one logical disk can be the root volume".into()));
    }
    Ok(())
}

fn check_disk(disk: &Value) -> Result<(), String> {
    let fields =
        disk.as_object().filter(|disk| disk.contains_key("size_gb") && disk.contains_key("raid_level"));
    for (key, value) in fields.ok_or("needs size_gb and raid_level")? {
        let is_one_of = |words: &[&str]| value.as_str().is_some_and(|word| words.contains(&word));
        let (is_valid, wanted) = match key.as_str() {
            "raid_level" => (is_one_of(&LEVELS), "a string: JBOD, 0, 1, 2, 5, 6, 1+0, 5+0 or 6+0"),
            "size_gb" => (value == "MAX" || value.as_u64() > Some(0), "a whole number above 0, or MAX"),
            "number_of_physical_disks" => (value.as_u64() > Some(0), "a whole number above 0"),
            "volume_name" | "controller" => (value.is_string(), "a string"),
            "is_root_volume" | "share_physical_disks" => (value.is_boolean(), "true or false"),
            "disk_type" => (is_one_of(&["hdd", "ssd"]), "hdd or ssd"),
            "interface_type" => (is_one_of(&["sata", "scsi", "sas", "nvme"]), "sata, scsi, sas or nvme"),
            "physical_disks" => (
                value.is_array() && fields.is_some_and(|disk| disk.contains_key("controller")),
                "a list, beside a controller",
            ),
            _ => return Err(format!("has the unknown key '{}'", quoted(key))),
        };
        if !is_valid {
            return Err(format!("needs {key} to be {wanted}"));
        }
    }
    Ok(())
}
