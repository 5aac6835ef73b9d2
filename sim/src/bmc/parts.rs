//! A machine's parts, as Redfish shows them. Only what has been changed takes memory.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::commands::bad_request;
use super::{Bmc, Fault, Refusal};

pub const STORAGE: &str = "Systems/1/Storage/RAID";
const GIB: u64 = 1 << 30;
/// The medium and the size of each drive.
pub const DRIVES: [(&str, u64); 6] = [
    ("SSD", 480 * GIB),
    ("SSD", 480 * GIB),
    ("HDD", 4000 * GIB),
    ("HDD", 4000 * GIB),
    ("HDD", 4000 * GIB),
    ("HDD", 4000 * GIB),
];
const MODULE_GIB: u64 = 32;
const MAX_LOG_ENTRIES: u64 = 500;

#[derive(Default)]
pub struct Parts {
    /// Those that are not the default.
    pub bios: Map<String, Value>,
    pub volumes: Vec<Value>,
    /// By component.
    pub versions: BTreeMap<String, String>,
    system_light: Option<String>,
    chassis_light: bool,
}

pub fn default_bios() -> Value {
    json!({"HyperThreading": "Enabled", "BootRetries": 3, "QuietBoot": true, "AdminPassword": null})
}

impl Parts {
    pub fn version(&self, component: &str) -> &str {
        self.versions.get(component).map_or("1.0", String::as_str)
    }

    pub(super) fn change(&mut self, path: &[&str], body: &Value) -> Result<(), Refusal> {
        let flag = |name| {
            body[name].as_bool().ok_or_else(|| bad_request("PropertyMissing", format!("{name} is required.")))
        };
        match path {
            ["Chassis", ..] => self.chassis_light = flag("LocationIndicatorActive")?,
            _ => self.system_light = body["IndicatorLED"].as_str().map(str::to_owned),
        }
        Ok(())
    }
}

impl Bmc {
    pub(super) fn describe_parts(&self, system: &mut Value) {
        for name in ["Bios", "EthernetInterfaces", "Memory", "Processors", "SecureBoot", "Storage"] {
            system[name] = self.link(&format!("Systems/1/{name}"));
        }
        system["UUID"] = json!(self.uuid);
        system["Model"] = "Simulated".into();
        system["BiosVersion"] = self.parts.version("bios").into();
        system["MemorySummary"] = json!({"TotalSystemMemoryGiB": MODULE_GIB * self.modules()});
        system["IndicatorLED"] = self.parts.system_light.as_deref().unwrap_or("Off").into();
        let health = |is_critical| if is_critical { "Critical" } else { "OK" };
        system["Status"] = json!({
            "Health": health(self.jobs.interrupted > 0),
            "HealthRollup": health(self.has(Fault::HealthCritical)),
        });
    }

    fn modules(&self) -> u64 {
        if self.has(Fault::HalfMemory) { 1 } else { 2 }
    }

    pub(super) fn collection<T: ToString>(&self, path: &[&str], ids: impl IntoIterator<Item = T>) -> Value {
        let member = |id: T| self.link(&format!("{}/{}", path.join("/"), id.to_string()));
        json!({"Members": ids.into_iter().map(member).collect::<Value>()})
    }

    fn action(&self, owner: &str, name: &str) -> Value {
        json!({format!("#{name}"): {"target": self.url(&format!("{owner}/Actions/{name}"))}})
    }

    pub(super) fn part(&self, path: &[&str]) -> Option<Value> {
        Some(match path {
            ["Systems", "1", "Storage", rest @ ..] => self.storage(path, rest)?,
            ["Systems", "1", "Memory"] if !self.has(Fault::UnknownMemory) => {
                self.collection(path, 1..=self.modules())
            }
            ["Systems", "1", "Memory", id @ ("1" | "2")] => {
                json!({"DeviceLocator": format!("DIMM {id}"), "CapacityMiB": MODULE_GIB << 10})
            }
            ["Systems", "1", "Processors"] => self.collection(path, [1, 2]),
            ["Systems", "1", "Processors", "1" | "2"] => json!({
                "ProcessorType": "CPU", "InstructionSet": "x86-64", "Model": "Simulated CPU", "MaxSpeedMHz": 3000, "TotalThreads": 8,
            }),
            ["Systems", "1", "EthernetInterfaces"] => self.collection(path, [1, 2]),
            ["Systems", "1", "EthernetInterfaces", "2"] if self.has(Fault::BendsSchema) => {
                json!({"MACAddress": ""})
            }
            ["Systems", "1", "EthernetInterfaces", id @ ("1" | "2")] => {
                let [.., a, b, c] = self.index.to_be_bytes();
                json!({"MACAddress": format!("52:54:0{}:{a:02X}:{b:02X}:{c:02X}", u8::from(*id == "2")), "LinkStatus": "LinkUp"})
            }
            ["Systems", "1", "SecureBoot"] => json!({
                "SecureBootEnable": self.machine.secure_boot,
                "Actions": self.action("Systems/1/SecureBoot", "SecureBoot.ResetKeys"),
            }),
            ["Systems", "1", "Bios"] => {
                let mut attributes = default_bios();
                self.parts.bios.iter().for_each(|(name, value)| attributes[name] = value.clone());
                attributes["AdminPassword"] = Value::Null;
                json!({
                    "Attributes": attributes,
                    "AttributeRegistry": "BiosAttributes.v1_0_0",
                    "ResetBiosToDefaultsPending": self.jobs.has_bios_reset(),
                    "@Redfish.Settings": {"SettingsObject": self.link("Systems/1/Bios/Settings")},
                    "Actions": self.action("Systems/1/Bios", "Bios.ResetBios"),
                })
            }
            ["Systems", "1", "Bios", "Settings"] => json!({"Attributes": self.jobs.pending_bios()}),
            ["Registries"] => self.collection(path, ["BiosAttributes"]),
            ["Registries", "BiosAttributes"] => {
                json!({"Location": [{"Uri": self.url("Registries/BiosAttributes/en")}]})
            }
            ["Registries", "BiosAttributes", "en"] => json!({"RegistryEntries": {"Attributes": [
                {"AttributeName": "HyperThreading", "Type": "Enumeration", "Value": [{"ValueName": "Enabled"}, {"ValueName": "Disabled"}]},
                {"AttributeName": "BootRetries", "Type": "Integer", "LowerBound": 0, "UpperBound": 9},
                {"AttributeName": "QuietBoot", "Type": "Boolean"},
                {"AttributeName": "AdminPassword", "Type": "Password", "MaxLength": 32},
            ]}}),
            ["Chassis", "1"] => json!({
                "LocationIndicatorActive": self.parts.chassis_light,
                "NetworkAdapters": self.link("Chassis/1/NetworkAdapters"),
            }),
            ["Chassis", "1", "NetworkAdapters"] => self.collection(path, [1]),
            ["Chassis", "1", "NetworkAdapters", "1"] => {
                json!({"Controllers": [{"FirmwarePackageVersion": self.parts.version("nic")}]})
            }
            ["UpdateService"] => {
                json!({"Actions": self.action("UpdateService", "UpdateService.SimpleUpdate")})
            }
            ["Managers", "1", "LogServices"] => self.collection(path, ["Sel"]),
            ["Managers", "1", "LogServices", "Sel"] => {
                json!({"Entries": self.link("Managers/1/LogServices/Sel/Entries")})
            }
            ["Managers", "1", "LogServices", "Sel", "Entries"] => {
                let boots = self.machine.boots.saturating_sub(MAX_LOG_ENTRIES) + 1..=self.machine.boots;
                let entry =
                    |boot| json!({"Severity": "OK", "Message": format!("The system began its boot {boot}.")});
                json!({"Members": boots.map(entry).collect::<Value>()})
            }
            _ => return None,
        })
    }

    fn storage(&self, path: &[&str], rest: &[&str]) -> Option<Value> {
        let volumes = &self.parts.volumes;
        Some(match rest {
            [] => self.collection(path, ["RAID"]),
            ["RAID"] => json!({
                "StorageControllers": [{"SupportedRAIDTypes": ["RAID0", "RAID1", "RAID5", "RAID6", "RAID10"]}],
                "Drives": self.collection(&[STORAGE, "Drives"], 0..DRIVES.len())["Members"],
                "Volumes": self.link(&format!("{STORAGE}/Volumes")),
            }),
            ["RAID", "Drives", id] => {
                let (medium, size) = DRIVES.get(id.parse::<usize>().ok()?)?;
                json!({"Name": format!("Drive {id}"), "MediaType": medium, "Protocol": "SAS", "CapacityBytes": size})
            }
            ["RAID", "Volumes"] => {
                let mut collection = self.collection(path, volumes.iter().filter_map(|it| it["Id"].as_str()));
                let when = if self.has(Fault::JobsAtReset) { "OnReset" } else { "Immediate" };
                collection["@Redfish.OperationApplyTimeSupport"] = json!({"SupportedValues": [when]});
                collection
            }
            ["RAID", "Volumes", id] => volumes.iter().find(|volume| volume["Id"] == *id)?.clone(),
            _ => return None,
        })
    }
}
