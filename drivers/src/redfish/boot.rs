//! The boot device and the boot mode.

use ironlease_types::hardware::{BootDevice, BootMode, BootOverride};
use ironlease_types::{Cause, Evidence};
use serde_json::json;

use super::client::Client;
use super::reply::Reply;
use super::{Pass, PassError, Progress, system};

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

#[derive(Default)]
pub struct BootChange {
    /// For a change of device, the mode from before it: on some machines the one flips the other.
    mode: Option<BootMode>,
    device_accepted: bool,
    mode_accepted: bool,
}

impl BootChange {
    pub async fn pass(
        &mut self,
        client: &mut Client<'_>,
        device: Option<BootOverride>,
        asked_mode: Option<BootMode>,
    ) -> Pass {
        let system = system::read(client).await?;
        let pending = client.follow(&system, "@Redfish.Settings/SettingsObject").await?;
        // A settings object that has the field is where it is written, and what the next boot uses.
        let holder =
            |field| pending.as_ref().filter(|it| it.body.pointer(field).is_some()).unwrap_or(&system);
        let (device_holder, mode_holder) = (holder(TARGET), holder(MODE));
        let mode = mode_of(mode_holder).or(mode_of(&system));
        client.observation.boot_override = override_of(device_holder);
        client.observation.boot_mode = mode;
        self.mode = self.mode.or(asked_mode).or(mode);

        if let Some(BootOverride { device, persistent }) = device {
            let target = target_name(device, &system);
            if !self.shows_device(device_holder, target, persistent) {
                let enabled = if persistent { "Continuous" } else { "Once" };
                let what = format!("the boot device {target} ({enabled})");
                if self.device_accepted {
                    return Ok(ignored(&what));
                }
                // Always both: some BMCs fall back to Once when they get the target alone.
                let boot = json!({"BootSourceOverrideTarget": target, "BootSourceOverrideEnabled": enabled});
                let progress =
                    client.accepted(client.patch(device_holder, json!({"Boot": boot})), &what).await;
                self.device_accepted = progress.is_ok();
                return progress;
            }
        }
        // Only a mode that the client asked for can be the client's fault.
        let cause = if device.is_none() { Cause::BootModeUnsupported } else { Cause::BootSettingIgnored };
        match (self.mode, mode) {
            (Some(wanted), Some(mode)) if wanted != mode => {
                self.set_mode(client, mode_holder, &system.texts(ALLOWED_MODES), wanted, cause).await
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

    async fn set_mode(
        &mut self,
        client: &mut Client<'_>,
        holder: &Reply,
        allowed: &[&str],
        wanted: BootMode,
        cause: Cause,
    ) -> Pass {
        let name = match wanted {
            BootMode::Uefi => "UEFI",
            BootMode::Bios => "Legacy",
        };
        if self.mode_accepted {
            return Ok(ignored(&format!("the boot mode {name}")));
        }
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
    let detail = format!("The BMC accepted {setting} and does not show it.");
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
