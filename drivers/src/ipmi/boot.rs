//! The boot device. IPMI has no boot mode of its own: the mode is one bit of the device's flags, and
//! flags that leave it out ask for a legacy boot. Those that a BMC shows are only what some tool last left there,
//! so they do not tell the machine's mode.

use ironlease_types::hardware::{BootDevice, BootMode, BootOverride, Vendor};
use ironlease_types::{Cause, Evidence};

use super::client::{Client, refused};
use super::message::{Function, code};
use crate::action_loop::{Pass, Progress};

/// The number of this boot option.
pub const BOOT_FLAGS: u8 = 5;
/// The option, and its value, that keeps a BMC from dropping the flags after 60 s.
const KEEP_FLAGS: [u8; 2] = [3, 0x08];
const VALID: u8 = 0x80;
const PERSISTENT: u8 = 0x40;
const UEFI: u8 = 0x20;
const DEVICE_BITS: u8 = 0x3c;
const DEVICES: [(BootDevice, u8); 4] =
    [(BootDevice::Pxe, 0x04), (BootDevice::Disk, 0x08), (BootDevice::Cdrom, 0x14), (BootDevice::Bios, 0x18)];
/// See [`Vendor::has_own_uefi_disk_code`].
const OWN_UEFI_DISK: u8 = 0x24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BootFlags(pub [u8; 2]);

impl BootFlags {
    pub fn new(BootOverride { device, persistent }: BootOverride, mode: BootMode) -> Self {
        let bits = DEVICES.iter().find(|(known, _)| *known == device).map_or(0, |(_, bits)| *bits);
        let uefi = if mode == BootMode::Uefi { UEFI } else { 0 };
        Self([VALID | uefi | if persistent { PERSISTENT } else { 0 }, bits])
    }

    /// Some BMCs show the device and none of the other flags.
    pub fn boot_override(self) -> Option<BootOverride> {
        let device = match self.0[1] & DEVICE_BITS {
            OWN_UEFI_DISK => BootDevice::Disk,
            bits => DEVICES.iter().find(|(_, known)| *known == bits)?.0,
        };
        Some(BootOverride { device, persistent: self.0[0] & PERSISTENT != 0 })
    }

    pub fn mode(self) -> Option<BootMode> {
        (self.0[0] & VALID != 0).then_some(if self.0[0] & UEFI == 0 {
            BootMode::Bios
        } else {
            BootMode::Uefi
        })
    }
}

/// `None` if the BMC does not show its flags.
pub async fn read(client: &mut Client<'_>) -> Pass<Option<BootFlags>> {
    let (code, data) = client.read(Function::GET_BOOT_OPTION, &[BOOT_FLAGS, 0, 0]).await?;
    let flags = match (code, data.as_slice()) {
        (code::OK, &[_, _, first, second, ..]) => Some(BootFlags([first, second])),
        _ => None,
    };
    client.observation.boot_override = flags.and_then(BootFlags::boot_override);
    client.observation.has_other_boot_device = flags
        .is_some_and(|it| it.mode().is_some() && it.0[1] & DEVICE_BITS != 0 && it.boot_override().is_none());
    Ok(flags)
}

pub struct BootChange {
    /// `None` keeps the device that is set.
    device: Option<BootOverride>,
    /// `None` asks for UEFI.
    mode: Option<BootMode>,
    has_asked_to_keep_flags: bool,
    accepted: bool,
}

impl BootChange {
    pub fn new(device: Option<BootOverride>, mode: Option<BootMode>) -> Self {
        Self { device, mode, has_asked_to_keep_flags: false, accepted: false }
    }

    pub async fn pass(&mut self, client: &mut Client<'_>) -> Pass {
        let shown = read(client).await?;
        let shown_mode = shown.and_then(BootFlags::mode);
        let shown_device = shown.and_then(BootFlags::boot_override);
        let mode = self.mode.unwrap_or(BootMode::Uefi);
        // The node remembers it, and sends it with its next boot device.
        client.observation.boot_mode = self.mode;
        let Some(wanted) = self.device.or(shown_device.filter(|_| shown_mode.is_some())) else {
            return Ok(Progress::Done);
        };
        // A BMC that forgets its boot device may go on showing it.
        let is_believed = self.accepted || !client.settings.forgets_boot_device;
        if is_believed && shown_device == Some(wanted) && shown_mode == Some(mode) {
            return Ok(Progress::Done);
        }
        if self.accepted {
            let is_kept = shown.is_none() || shown_device.is_some_and(|shown| shown.device == wanted.device);
            let detail = format!("The BMC accepted the boot device {} and does not show it.", wanted.device);
            let ignored = Progress::Waiting(Evidence::new(Cause::BootSettingIgnored, detail));
            return Ok(if is_kept { Progress::Done } else { ignored });
        }
        if client.settings.disables_boot_timeout && !self.has_asked_to_keep_flags {
            // The option is optional, so a refusal changes nothing.
            client.command(Function::SET_BOOT_OPTION, &KEEP_FLAGS).await?;
            self.has_asked_to_keep_flags = true;
            return Ok(Progress::Commanded);
        }
        let BootFlags([first, mut second]) = BootFlags::new(wanted, mode);
        if wanted.device == BootDevice::Disk
            && mode == BootMode::Uefi
            && vendor(client).await?.has_own_uefi_disk_code()
        {
            second = OWN_UEFI_DISK;
        }
        match client.command(Function::SET_BOOT_OPTION, &[BOOT_FLAGS, first, second, 0, 0, 0]).await? {
            code::OK => {
                self.accepted = true;
                Ok(Progress::Commanded)
            }
            code => Err(refused(Cause::BmcCommandRefused, "a boot device", code)),
        }
    }
}

async fn vendor(client: &Client<'_>) -> Pass<Vendor> {
    let (_, identity) = client.read(Function::DEVICE_ID, &[]).await?;
    Ok(match identity.get(6..9) {
        Some(&[a, b, c]) => Vendor::numbered(u32::from_le_bytes([a, b, c, 0])),
        _ => Vendor::Other,
    })
}
