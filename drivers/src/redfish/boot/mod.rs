//! The boot device and the boot mode.

mod device;
mod mode;
pub mod profile;

use ironlease_types::hardware::{BootDevice, BootMode, BootOverride};

pub use self::device::{DeviceChange, target_name};
pub use self::mode::ModeChange;
use super::client::Client;
use super::reply::Reply;
use super::{Pass, system};

const TARGET: &str = "BootSourceOverrideTarget";
pub const ENABLED: &str = "BootSourceOverrideEnabled";
pub const MODE: &str = "BootSourceOverrideMode";

fn field<'a>(resource: &'a Reply, name: &str) -> Option<&'a str> {
    resource.text(&format!("/Boot/{name}"))
}

fn has_field(resource: &Reply, name: &str) -> bool {
    resource.body["Boot"].get(name).is_some()
}

pub fn mode_of(resource: &Reply) -> Option<BootMode> {
    match field(resource, MODE)?.to_ascii_lowercase().as_str() {
        "uefi" => Some(BootMode::Uefi),
        "legacy" => Some(BootMode::Bios),
        _ => None,
    }
}

fn is_overridden(resource: &Reply) -> bool {
    field(resource, TARGET).is_some_and(|target| target != "None")
        && field(resource, ENABLED) != Some("Disabled")
}

pub fn override_of(resource: &Reply) -> Option<BootOverride> {
    let device = match field(resource, TARGET)? {
        "Pxe" => BootDevice::Pxe,
        "Hdd" => BootDevice::Disk,
        "Cd" | "UsbCd" => BootDevice::Cdrom,
        "BiosSetup" => BootDevice::Bios,
        _ => return None,
    };
    match field(resource, ENABLED) {
        Some("Disabled") => None,
        enabled => Some(BootOverride { device, persistent: enabled == Some("Continuous") }),
    }
}

/// A system, and its settings object if it has one.
pub struct BootSettings {
    pub system: Reply,
    pending: Option<Reply>,
}

impl BootSettings {
    /// Also records what the next boot is to use, as the action's observation.
    pub async fn read(client: &mut Client<'_>) -> Pass<Self> {
        let system = system::read(client).await?;
        let pending = client.follow(&system, "@Redfish.Settings/SettingsObject").await?;
        let settings = Self { system, pending };
        let holder = settings.holder(TARGET);
        client.observation.boot_override = override_of(holder);
        client.observation.has_other_boot_device = is_overridden(holder) && override_of(holder).is_none();
        client.observation.boot_mode = settings.mode();
        Ok(settings)
    }

    /// A settings object that has the field is where it is written, and what the next boot uses.
    fn holder(&self, name: &str) -> &Reply {
        self.pending.as_ref().filter(|it| has_field(it, name)).unwrap_or(&self.system)
    }

    pub fn has_override(&self) -> bool {
        has_field(self.holder(TARGET), TARGET)
    }

    pub fn mode(&self) -> Option<BootMode> {
        mode_of(self.holder(MODE)).or(mode_of(&self.system))
    }

    /// Empty if the BMC does not say.
    pub fn allowed(&self, name: &str) -> Vec<&str> {
        let pointer = format!("/Boot/{name}@Redfish.AllowableValues");
        let lists = self.pending.iter().chain([&self.system]).map(|it| it.texts(&pointer));
        lists.into_iter().find(|list| !list.is_empty()).unwrap_or_default()
    }

    pub fn allows(&self, name: &str, value: &str) -> bool {
        let allowed = self.allowed(name);
        allowed.is_empty() || allowed.contains(&value)
    }
}
