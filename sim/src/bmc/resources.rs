//! What a BMC shows.

use http::StatusCode;
use ironlease_types::hardware::{BootDevice, BootMode, Power};
use serde_json::{Value, json};

use super::{Bmc, Fault, Refusal};
use crate::machine::{BootSettings, Drive};
use crate::message::{self, Response, with_header};

impl Bmc {
    pub(super) fn read(&self, path: &[&str]) -> Result<Response, Refusal> {
        let mut body = match path {
            _ if let Some(resource) = self.vendor_resource(path) => resource,
            [] => self.service_root(),
            ["Systems"] if self.has(Fault::SystemMissing) => json!({"Members": []}),
            ["Systems"] => json!({"Members": [self.link("Systems/1")]}),
            ["Systems", "1"] => self.system(),
            ["Systems", "1", "Settings"] if self.has(Fault::BootInSettings) => {
                json!({"Boot": self.boot(self.machine.next_boot())})
            }
            ["Systems", "1", "Settings"] if self.has(Fault::EmptySettings) => json!({}),
            ["Managers"] => json!({"Members": [self.link("Managers/1")]}),
            ["Managers", "1"] => self.with_media_link("Managers", json!({"Id": "1", "ManagerType": "BMC", "FirmwareVersion": self.parts.version("bmc"), "LogServices": self.link("Managers/1/LogServices"),
                "Actions": {"#Manager.Reset": {"target": self.url("Managers/1/Actions/Manager.Reset")}}})),
            [owner, "1", "VirtualMedia", slot @ ..] if self.owns_media(owner) => {
                let url = format!("{owner}/1/VirtualMedia");
                let has_usb = !self.has(Fault::NoUsbDrive);
                match slot {
                    [] => {
                        let names = has_usb.then_some("Usb").into_iter().chain(["Cd"]);
                        json!({"Members": names.map(|name| self.link(&format!("{url}/{name}"))).collect::<Value>()})
                    }
                    ["Usb"] if has_usb => self.drive(&url, "Usb", &["USBStick"], &self.machine.usb),
                    ["Cd"] => self.drive(&url, "Cd", &["CD", "DVD"], &self.machine.cd),
                    _ => return Err(Refusal::not_found()),
                }
            }
            _ => self.task_resource(path).or_else(|| self.part(path)).ok_or_else(Refusal::not_found)?,
        };
        self.show_as_vendor(path, &mut body);
        body["@odata.id"] = self.url(&path.join("/")).into();
        for required in ["Id", "Name"] {
            if body[required].is_null() {
                body[required] = path.last().copied().unwrap_or("RootService").into();
            }
        }
        Ok(with_header(message::json(StatusCode::OK, &body), "etag", &self.etag()))
    }

    pub(super) fn etag(&self) -> String {
        if self.has(Fault::EmptyEtag) { String::new() } else { format!("W/\"{}\"", self.machine.boots) }
    }

    pub(super) fn owns_media(&self, collection: &str) -> bool {
        let owner = if self.has(Fault::MediaUnderSystem) { "Systems" } else { "Managers" };
        collection == owner && !self.has(Fault::NoVirtualMedia)
    }

    pub(super) fn boot_targets(&self) -> [(&'static str, Option<BootDevice>); 5] {
        [
            ("None", None),
            ("Pxe", Some(BootDevice::Pxe)),
            ("Hdd", Some(BootDevice::Disk)),
            (if self.has(Fault::UsbCd) { "UsbCd" } else { "Cd" }, Some(BootDevice::Cdrom)),
            ("BiosSetup", Some(BootDevice::Bios)),
        ]
    }

    pub(super) fn link(&self, path: &str) -> Value {
        json!({"@odata.id": self.url(path)})
    }

    fn with_media_link(&self, collection: &str, mut resource: Value) -> Value {
        if self.owns_media(collection) {
            resource["VirtualMedia"] = self.link(&format!("{collection}/1/VirtualMedia"));
        }
        resource
    }

    fn service_root(&self) -> Value {
        let mut root = json!({"RedfishVersion": "1.15.0", "Systems": self.link("Systems"), "Managers": self.link("Managers")});
        if !self.has(Fault::NoSessionService) {
            root["Links"] = json!({"Sessions": self.link("SessionService/Sessions")});
        }
        root
    }

    fn system(&self) -> Value {
        let machine = &self.machine;
        let power = match (machine.power, machine.switching_since) {
            (Power::On, None) => "On",
            (Power::On, Some(_)) => "PoweringOff",
            (Power::Off, None) => "Off",
            (Power::Off, Some(_)) => "PoweringOn",
        };
        let progress = match machine.power {
            Power::On if machine.os_running => "OSRunning",
            Power::On if machine.has(Fault::StaysInSetup) => "SetupEntered",
            Power::On => "SystemHardwareInitializationComplete",
            Power::Off => "None",
        };
        let mut system = json!({
            "Id": "1",
            "Manufacturer": "Ironlease",
            "SerialNumber": self.serial_number(),
            "PowerState": power,
            "BootProgress": {"LastState": progress},
            "Boot": self.boot(machine.boot),
        });
        self.describe_parts(&mut system);
        if self.has(Fault::BendsSchema) {
            system["Manufacturer"] = Value::Null;
            system["Links"] = json!({"ManagedBy": null});
            system["MemorySummary"] = json!({"TotalSystemMemoryGiB": null});
        } else {
            system["Links"] =
                json!({"ManagedBy": [self.link("Managers/1")], "Chassis": [self.link("Chassis/1")]});
            system["Actions"] = json!({"#ComputerSystem.Reset": {
                "target": self.url("Systems/1/Actions/ComputerSystem.Reset"),
                "ResetType@Redfish.AllowableValues": ["On", "ForceOff", "GracefulShutdown", "ForceRestart", "Nmi"],
            }});
        }
        if self.has(Fault::BootInSettings) || self.has(Fault::EmptySettings) {
            system["@Redfish.Settings"] = json!({"SettingsObject": self.link("Systems/1/Settings")});
        }
        self.with_media_link("Systems", system)
    }

    fn boot(&self, settings: BootSettings) -> Value {
        let targets = self.boot_targets();
        let target = targets.iter().find(|(_, device)| *device == settings.device).map(|(name, _)| name);
        let mut boot = json!({
            "BootSourceOverrideTarget": target,
            "BootSourceOverrideTarget@Redfish.AllowableValues": targets.map(|(name, _)| name),
            "BootSourceOverrideEnabled": match settings.persistent {
                Some(true) => "Continuous",
                Some(false) => "Once",
                None => "Disabled",
            },
        });
        if !self.has(Fault::NoBootMode) {
            boot["BootSourceOverrideMode"] =
                json!(if settings.mode == BootMode::Uefi { "UEFI" } else { "Legacy" });
        }
        boot
    }

    fn drive(&self, collection: &str, id: &str, media_types: &[&str], state: &Drive) -> Value {
        let image = &state.image;
        let mut drive =
            json!({"Id": id, "MediaTypes": media_types, "Image": image, "Inserted": image.is_some()});
        if !self.has(Fault::MediaByPatch) {
            let action =
                |name| json!({"target": self.url(&format!("{collection}/{id}/Actions/VirtualMedia.{name}"))});
            drive["Actions"] = json!({
                "#VirtualMedia.InsertMedia": action("InsertMedia"),
                "#VirtualMedia.EjectMedia": action("EjectMedia"),
            });
        }
        drive
    }
}
