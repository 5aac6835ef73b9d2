//! What a BMC does for an IPMI session.

use std::time::Duration;

use ironlease_drivers::ipmi::message::{Function, code, control};
use ironlease_drivers::ipmi::{BOOT_FLAGS, BootFlags};
use ironlease_types::hardware::{BootDevice, BootMode, BootOverride, Power};
use tokio::time::Instant;

use super::{Bmc, Fault};
use crate::CommandKind;
use crate::machine::BootSettings;

const BUSY_TIME: Duration = Duration::from_secs(3);
/// Device 32, with IPMI 2.0, an event log and a chassis, of no known maker.
const IDENTITY: [u8; 12] = [code::OK, 32, 1, 1, 0, 0x02, 0x84, 0, 0, 0, 0, 0];
const LAST_ENTRY: u16 = 0xffff;
/// An event of sensor 1, of the type "system boot".
const BOOT_EVENT: [u8; 9] = [0x20, 0, 0x04, 0x1d, 1, 0x6f, 0, 0xff, 0xff];

impl Bmc {
    /// Returns the completion code and the data.
    pub(super) fn ipmi_request(&mut self, function: Function, data: &[u8]) -> Vec<u8> {
        if let Some(busy) = self.busy_code() {
            return vec![busy];
        }
        match (function, data) {
            (Function::DEVICE_ID, _) => IDENTITY.to_vec(),
            (Function::SYSTEM_GUID, _) => [&[code::OK][..], &self.uuid.as_u128().to_le_bytes()].concat(),
            (Function::CHASSIS_STATUS, _) => {
                let fan_fault = u8::from(self.has(Fault::HealthCritical)) << 3;
                vec![code::OK, u8::from(self.machine.power == Power::On), 0, fan_fault]
            }
            (Function::CHASSIS_CONTROL, &[control]) => vec![self.control_chassis(control)],
            (Function::COLD_RESET, _) => {
                self.log(CommandKind::ResetBmc, &self.ipmi.sender.clone());
                self.reset();
                vec![code::OK]
            }
            (Function::GET_BOOT_OPTION, &[BOOT_FLAGS, ..]) => {
                let BootSettings { device, persistent, mode } = self.machine.next_boot();
                let set =
                    device.zip(persistent).map(|(device, persistent)| BootOverride { device, persistent });
                let stale = BootFlags::new(
                    BootOverride { device: BootDevice::Disk, persistent: true },
                    BootMode::Bios,
                );
                let unset = if self.has(Fault::IpmiStaleBootFlags) { stale.0 } else { [0, 0] };
                let [first, second] = set.map_or(unset, |set| BootFlags::new(set, mode).0);
                let first = if self.has(Fault::IpmiHidesBootFlags) { 0 } else { first };
                vec![code::OK, 1, BOOT_FLAGS, first, second, 0, 0, 0]
            }
            (Function::SET_BOOT_OPTION, &[BOOT_FLAGS, first, second, ..]) => {
                vec![self.set_boot_flags(BootFlags([first, second]))]
            }
            (Function::SET_BOOT_OPTION, _) => vec![code::OK],
            (Function::EVENT_LOG_ENTRY, &[_, _, low, high, ..]) => {
                self.event(u16::from_le_bytes([low, high]))
            }
            _ => vec![code::UNKNOWN_COMMAND],
        }
    }

    fn busy_code(&mut self) -> Option<u8> {
        if self.has(Fault::ServerErrors) {
            return Some(code::BUSY[0]);
        }
        let given = match self.ipmi.busy {
            _ if !self.has(Fault::IpmiBusy) => return None,
            Some((given, at)) if given == code::BUSY.len() || at.elapsed() >= BUSY_TIME => given,
            _ => 0,
        };
        let busy = *code::BUSY.get(given)?;
        self.ipmi.busy = Some((given + 1, Instant::now()));
        Some(busy)
    }

    fn control_chassis(&mut self, control: u8) -> u8 {
        let what = match control {
            control::ON => CommandKind::PowerOn,
            control::OFF => CommandKind::PowerOff,
            control::SHUT_DOWN => CommandKind::SoftPowerOff,
            control::RESET => CommandKind::Restart,
            control::INTERRUPT => CommandKind::InjectNmi,
            _ => return code::INVALID_DATA,
        };
        self.log(what, &self.ipmi.sender.clone());
        let is_accepted = match what {
            _ if self.has(Fault::RejectsCommands) => false,
            CommandKind::PowerOn => self.set_power(Power::On).is_ok(),
            CommandKind::PowerOff | CommandKind::SoftPowerOff => self.set_power(Power::Off).is_ok(),
            CommandKind::Restart => {
                self.restart();
                true
            }
            _ => true,
        };
        if is_accepted { code::OK } else { code::WRONG_STATE }
    }

    fn set_boot_flags(&mut self, flags: BootFlags) -> u8 {
        self.log(CommandKind::SetBootDevice, &self.ipmi.sender.clone());
        if self.has(Fault::RejectsCommands) {
            return code::WRONG_STATE;
        }
        if !self.has(Fault::IgnoresBootSettings) {
            let set = flags.boot_override();
            self.machine.boot = BootSettings {
                device: set.map(|set| set.device),
                persistent: set.map(|set| set.persistent && !self.has(Fault::IpmiForgetsBootDevice)),
                mode: flags.mode().unwrap_or(BootMode::Bios),
            };
        }
        code::OK
    }

    /// The log has an entry for each boot.
    fn event(&self, id: u16) -> Vec<u8> {
        let last = self.machine.boots.min(u64::from(LAST_ENTRY) - 1) as u16;
        let id = if id == LAST_ENTRY { last } else { id.max(1) };
        if id == 0 || id > last {
            return vec![code::NOT_PRESENT];
        }
        let next = if id == last { LAST_ENTRY } else { id + 1 };
        let time = u32::from(id).to_le_bytes();
        [&[code::OK][..], &next.to_le_bytes(), &id.to_le_bytes(), &[0x02], &time, &BOOT_EVENT].concat()
    }
}
