//! How the BMCs of real makers differ from the plain one: in what they show, and in what they refuse.

use std::time::Duration;

use http::StatusCode;
use ironlease_types::hardware::Power;
use serde_json::{Value, json};

use super::commands::bad_request;
use super::parts::STORAGE;
use super::{Bmc, Fault, Refusal};
use crate::CommandKind;

const SELF_TEST_TIME: Duration = Duration::from_secs(10);
/// The same on every machine.
const BMC_LINK_ADDRESS: &str = "BE:3A:F2:B6:05:9F";
const TARGET: &str = "BootSourceOverrideTarget";
const ENABLED: &str = "BootSourceOverrideEnabled";
const MODE: &str = "BootSourceOverrideMode";
const RESET: &str = "#ComputerSystem.Reset";

fn prepend(collection: &mut Value, member: Value) {
    collection["Members"].as_array_mut().into_iter().for_each(|members| members.insert(0, member.clone()));
}

impl Bmc {
    /// A resource that the plain BMC lacks.
    pub(super) fn vendor_resource(&self, path: &[&str]) -> Option<Value> {
        let required = |name, values: &[&str]| json!({"Parameters": [{"Name": name, "Required": true, "AllowableValues": values}]});
        let (fault, resource) = match path {
            ["Systems", "Baseboard"] => (Fault::HasBaseboard, json!({"PowerState": "On"})),
            ["Systems", "1", "EthernetInterfaces", "ToManager"] => (
                Fault::SharedBmcLink,
                json!({"MACAddress": BMC_LINK_ADDRESS, "Links": {"HostInterface": self.link("Managers/1/HostInterfaces/1")}}),
            ),
            ["Managers", "1", "VirtualMedia", "Console"] => {
                let target = self.url("Managers/1/VirtualMedia/Console/Actions/VirtualMedia.InsertMedia");
                let actions = json!({"#VirtualMedia.InsertMedia": {"target": target}});
                (
                    Fault::ConsoleDriveFirst,
                    json!({"MediaTypes": ["CD"], "Inserted": false, "Actions": actions}),
                )
            }
            ["Systems", "1", "Storage", "RAID", "Capabilities"] => (
                Fault::VolumesTakeDisplayName,
                json!({"RAIDType@Redfish.RequiredOnCreate": true, "DisplayName@Redfish.OptionalOnCreate": true}),
            ),
            ["Info", "Reset"] => (Fault::DescribesActions, required("ResetType", &["On", "ForceOff", "Off"])),
            ["Info", "Update"] => (Fault::DescribesActions, required("TransferProtocol", &["HTTP"])),
            _ => return None,
        };
        self.has(fault).then_some(resource)
    }

    /// Changes what the plain BMC shows at `path`.
    pub(super) fn show_as_vendor(&self, path: &[&str], body: &mut Value) {
        for &fault in &self.machine.faults {
            match (fault, path) {
                (Fault::HasBaseboard, ["Systems"]) => prepend(body, self.link("Systems/Baseboard")),
                (Fault::SharedBmcLink, ["Systems", "1", "EthernetInterfaces"]) => {
                    prepend(body, self.link("Systems/1/EthernetInterfaces/ToManager"));
                }
                (Fault::ConsoleDriveFirst, ["Managers", "1", "VirtualMedia"]) => {
                    prepend(body, self.link("Managers/1/VirtualMedia/Console"));
                }
                (Fault::LinksManagers, ["Managers"]) => prepend(body, self.link("Managers/Chassis")),
                (Fault::LinksManagers, ["Systems", "1"]) => {
                    body["Links"]["Managers"] = body["Links"]["ManagedBy"].take()
                }
                (Fault::UnknownMemory, ["Systems", "1"]) => {
                    body["MemorySummary"]["TotalSystemMemoryGiB"] = 0.into()
                }
                (Fault::OnceOnly, ["Systems", "1"]) => {
                    body["Boot"][format!("{ENABLED}@Redfish.AllowableValues")] = json!(["Once", "Disabled"]);
                }
                (Fault::NoDiskTarget, ["Systems", "1"]) => {
                    body["Boot"][format!("{TARGET}@Redfish.AllowableValues")] = json!(["None", "Pxe", "Cd"]);
                }
                (Fault::RevertsUefiEntries, ["Systems", "1"]) => body["Manufacturer"] = "Lenovo".into(),
                (Fault::PhysicalCd, ["Systems", "1"]) => {
                    body["Manufacturer"] = "Dell Inc.".into();
                    body["SKU"] = format!("TAG{:04}", self.index).into();
                }
                (Fault::PhysicalCd, ["Managers", "1"]) => {
                    let import =
                        json!({"target": self.url("Managers/1/Actions/Oem/ImportSystemConfiguration")});
                    body["Actions"]["Oem"] =
                        json!({"OemManager.v1_0_0#OemManager.ImportSystemConfiguration": import});
                }
                (Fault::DescribesActions, ["Systems", "1"]) => {
                    let target = body["Actions"][RESET]["target"].take();
                    body["Actions"][RESET] =
                        json!({"target": target, "@Redfish.ActionInfo": self.url("Info/Reset")});
                }
                (Fault::DescribesActions, ["UpdateService"]) => {
                    body["Actions"]["#UpdateService.SimpleUpdate"]["@Redfish.ActionInfo"] =
                        self.url("Info/Update").into();
                }
                (Fault::VolumesTakeDisplayName, ["Systems", "1", "Storage", "RAID", "Volumes"]) => {
                    let object = self.link(&format!("{STORAGE}/Capabilities"));
                    body["@Redfish.CollectionCapabilities"] =
                        json!({"Capabilities": [{"CapabilitiesObject": object}]});
                }
                _ => {}
            }
        }
    }

    /// Refuses a command that the plain BMC would take.
    pub(super) fn judge_as_vendor(
        &self,
        what: CommandKind,
        path: &[&str],
        body: &Value,
    ) -> Result<(), Refusal> {
        use CommandKind::*;
        let (boot, machine) = (&body["Boot"], &self.machine);
        let sets_boot = matches!(what, SetBootDevice | SetBootMode);
        let is_unchanged = match machine.next_boot().persistent {
            Some(true) => boot[ENABLED] == "Continuous",
            Some(false) => boot[ENABLED] == "Once",
            None => false,
        };
        let is_in_self_test = machine.power == Power::On
            && machine.power_since.is_some_and(|since| since.elapsed() < SELF_TEST_TIME);
        let not_in_list = "PropertyValueNotInList";
        for fault in &machine.faults {
            let id = match fault {
                Fault::OnceOnly | Fault::RefusesContinuous if boot[ENABLED] == "Continuous" => not_in_list,
                Fault::NoDiskTarget if boot[TARGET] == "Hdd" => not_in_list,
                Fault::RefusesUnchangedBoot if is_unchanged => "PropertyValueConflict",
                Fault::NeedsAllBootFields
                    if sets_boot && [TARGET, ENABLED, MODE].iter().any(|it| boot[it].is_null()) =>
                {
                    "PropertyMissing"
                }
                Fault::BusyInSelfTest if sets_boot && is_in_self_test => "UnableToModifyDuringSystemPOST",
                Fault::StagesSettings
                    if (what == SetBootMode || what == SetSecureBoot) && machine.staged.is_some() =>
                {
                    "SYS011"
                }
                Fault::NeedsMediaLogin
                    if matches!(what, InsertMedia | InsertConfigDrive) && body["UserName"].is_null() =>
                {
                    return Err(bad_request("ActionParameterMissing", "UserName is required."));
                }
                Fault::ConsoleDriveFirst if path.contains(&"Console") => {
                    return Err(Refusal::new(
                        StatusCode::METHOD_NOT_ALLOWED,
                        "OperationNotAllowed",
                        "It is the console's.",
                    ));
                }
                Fault::DescribesActions if body["ResetType"] == "GracefulShutdown" => {
                    "ActionParameterValueNotInList"
                }
                Fault::DescribesActions if what == UpdateFirmware && body["TransferProtocol"] != "HTTP" => {
                    "ActionParameterMissing"
                }
                Fault::VolumesTakeDisplayName if what == CreateVolume && !body["Name"].is_null() => {
                    "PropertyNotWritable"
                }
                _ => continue,
            };
            return Err(bad_request(id, "This BMC does not take that request."));
        }
        Ok(())
    }
}
