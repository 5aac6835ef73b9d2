//! The boot device, the boot mode, and how far a boot has come.

use ironlease_types::hardware::{BootDevice, BootMode, BootOverride};
use ironlease_types::{Cause, Evidence};
use serde_json::json;

use super::client::Client;
use super::power::{self, PowerState};
use super::reply::Reply;
use super::{PassError, Progress, system};

const TARGET: &str = "/Boot/BootSourceOverrideTarget";
const ALLOWED_TARGETS: &str = "/Boot/BootSourceOverrideTarget@Redfish.AllowableValues";
const ENABLED: &str = "/Boot/BootSourceOverrideEnabled";
const MODE: &str = "/Boot/BootSourceOverrideMode";
const ALLOWED_MODES: &str = "/Boot/BootSourceOverrideMode@Redfish.AllowableValues";

pub fn mode_of(resource: &Reply) -> Option<BootMode> {
    match resource.text(MODE)?.to_ascii_lowercase().as_str() {
        "uefi" => Some(BootMode::Uefi),
        "legacy" => Some(BootMode::Bios),
        _ => None,
    }
}

pub fn override_of(resource: &Reply) -> Option<BootOverride> {
    let device = match resource.text(TARGET)? {
        "Pxe" => BootDevice::Pxe,
        "Hdd" => BootDevice::Disk,
        "Cd" | "UsbCd" => BootDevice::Cdrom,
        "BiosSetup" => BootDevice::Bios,
        _ => return None,
    };
    match resource.text(ENABLED) {
        Some("Disabled") => None,
        enabled => Some(BootOverride { device, persistent: enabled == Some("Continuous") }),
    }
}

pub struct BootChange {
    device: Option<BootOverride>,
    /// For a change of device, the mode from before it: on some machines the one flips the other.
    mode: Option<BootMode>,
    device_accepted: bool,
    mode_accepted: bool,
}

impl BootChange {
    pub fn device(device: BootDevice, persistent: bool) -> Self {
        let device = Some(BootOverride { device, persistent });
        Self { device, mode: None, device_accepted: false, mode_accepted: false }
    }

    pub fn mode(mode: BootMode) -> Self {
        Self { device: None, mode: Some(mode), device_accepted: false, mode_accepted: false }
    }

    pub async fn pass(&mut self, client: &mut Client<'_>) -> Result<Progress, PassError> {
        let system = system::read(client).await?;
        let pending = match system.link("/@Redfish.Settings/SettingsObject/@odata.id")? {
            Some(url) => client.get(&url).await?,
            None => None,
        };
        // A settings object that has the field is where it is written, and what the next boot uses.
        let holder =
            |field| pending.as_ref().filter(|it| it.body.pointer(field).is_some()).unwrap_or(&system);
        let (device_holder, mode_holder) = (holder(TARGET), holder(MODE));
        let mode = mode_of(mode_holder).or(mode_of(&system));
        client.observation.boot_override = override_of(device_holder);
        client.observation.boot_mode = mode;
        self.mode = self.mode.or(mode);

        if let Some(wanted) = self.device {
            let target = target_name(wanted.device, &system);
            if !self.shows_device(device_holder, target, wanted.persistent) {
                return self.set_device(client, device_holder, target, wanted.persistent).await;
            }
        }
        match (self.mode, mode) {
            (Some(wanted), Some(mode)) if wanted != mode => {
                self.set_mode(client, mode_holder, &system.texts(ALLOWED_MODES), wanted).await
            }
            // A machine that shows no mode has no such setting to change.
            _ => Ok(Progress::Done),
        }
    }

    fn shows_device(&self, holder: &Reply, target: &str, persistent: bool) -> bool {
        if holder.body.pointer(TARGET).is_none() {
            return self.device_accepted;
        }
        holder.text(TARGET) == Some(target)
            && match holder.text(ENABLED) {
                Some("Once") => !persistent,
                // Some BMCs know no other way. The machine still boots from the device next.
                Some("Continuous") => persistent || self.device_accepted,
                Some(_) => false,
                None => self.device_accepted,
            }
    }

    async fn set_device(
        &mut self,
        client: &mut Client<'_>,
        holder: &Reply,
        target: &str,
        persistent: bool,
    ) -> Result<Progress, PassError> {
        let enabled = if persistent { "Continuous" } else { "Once" };
        if self.device_accepted {
            return Ok(ignored(&format!("boot device {target} ({enabled})")));
        }
        // Always both: some BMCs fall back to Once when they get the target alone.
        let body =
            json!({"Boot": {"BootSourceOverrideTarget": target, "BootSourceOverrideEnabled": enabled}});
        let reply = client.command(client.patch(holder, body)).await?;
        if !reply.status.is_success() {
            return Err(client.rejected(&format!("the boot device {target} ({enabled})"), &reply));
        }
        self.device_accepted = true;
        Ok(Progress::Commanded)
    }

    async fn set_mode(
        &mut self,
        client: &mut Client<'_>,
        holder: &Reply,
        allowed: &[&str],
        wanted: BootMode,
    ) -> Result<Progress, PassError> {
        let name = match wanted {
            BootMode::Uefi => "UEFI",
            BootMode::Bios => "Legacy",
        };
        if self.mode_accepted {
            return Ok(ignored(&format!("boot mode {name}")));
        }
        // Only a mode that the client asked for can be the client's fault.
        let cause =
            if self.device.is_none() { Cause::BootModeUnsupported } else { Cause::BootSettingIgnored };
        let unsupported =
            PassError::fatal(cause, format!("The machine does not offer the boot mode {wanted}."));
        if !allowed.is_empty() && !allowed.contains(&name) {
            return Err(unsupported);
        }
        let reply =
            client.command(client.patch(holder, json!({"Boot": {"BootSourceOverrideMode": name}}))).await?;
        if reply.status.is_success() {
            self.mode_accepted = true;
            Ok(Progress::Commanded)
        } else if reply.message_ids().any(|id| matches!(id, "PropertyValueNotInList" | "PropertyNotWritable"))
        {
            Err(unsupported)
        } else {
            Err(client.rejected(&format!("the boot mode {name}"), &reply))
        }
    }
}

fn ignored(setting: &str) -> Progress {
    let detail = format!("The BMC accepted the {setting} and does not show it.");
    Progress::Waiting(Evidence::new(Cause::BootSettingIgnored, detail))
}

fn target_name(device: BootDevice, system: &Reply) -> &'static str {
    let allowed = system.texts(ALLOWED_TARGETS);
    // Where a Supermicro offers both, `Cd` is the physical drive.
    let is_supermicro =
        system.text("/Manufacturer").is_some_and(|name| name.eq_ignore_ascii_case("supermicro"));
    match device {
        BootDevice::Pxe => "Pxe",
        BootDevice::Disk => "Hdd",
        BootDevice::Bios => "BiosSetup",
        BootDevice::Cdrom if allowed.contains(&"UsbCd") && (is_supermicro || !allowed.contains(&"Cd")) => {
            "UsbCd"
        }
        BootDevice::Cdrom => "Cd",
    }
}

pub async fn look_for_operating_system(client: &mut Client<'_>) -> Result<Progress, PassError> {
    let (system, power) = power::read_state(client).await?;
    let stage = system.text("/BootProgress/LastState").unwrap_or("not reported");
    // A machine that is off may still show the end of its last boot.
    if power == PowerState::On && matches!(stage, "OSBootStarted" | "OSRunning") {
        return Ok(Progress::Done);
    }
    let detail =
        format!("No operating system started in time: power is {power:?}, boot progress is {stage}.");
    Ok(Progress::Waiting(Evidence::new(Cause::BootSilent, detail)))
}
