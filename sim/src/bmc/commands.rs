//! The requests that change a machine.

use std::time::Duration;

use http::{Method, StatusCode};
use ironlease_types::hardware::{BootMode, Power, StagedSetting};
use serde_json::Value;
use tokio::time::Instant;

use super::{Bmc, Fault, Refusal};
use crate::machine::{Drive, Machine};
use crate::message::{self, Request, Response, header};
use crate::{Command, CommandKind};

const MAX_LOGGED_COMMANDS: usize = 256;
const MAX_SENDER_CHARS: usize = 200;
const BUSY_AFTER_POWER_OFF: Duration = Duration::from_secs(10);

type PickDrive = fn(&mut Machine) -> &mut Drive;

impl Bmc {
    pub(super) fn command(&mut self, path: &[&str], request: &Request) -> Result<Response, Refusal> {
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let what = self.recognise(request.method(), path, &body);
        self.log(what, header(request, "user-agent").unwrap_or_default());
        if self.has(Fault::RejectsCommands) {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "AccessDenied",
                "The system is in lockdown mode.",
            ));
        }
        if request.method() == Method::PATCH {
            self.check_etag(header(request, "if-match"))?;
        }
        self.judge_as_vendor(what, path, &body)?;
        let done = match what {
            CommandKind::PowerOn => self.set_power(Power::On),
            CommandKind::PowerOff | CommandKind::SoftPowerOff => self.set_power(Power::Off),
            CommandKind::SetBootDevice | CommandKind::SetBootMode => self.set_boot(&body["Boot"]),
            CommandKind::InsertMedia => self.insert(|machine| &mut machine.cd, &body),
            CommandKind::EjectMedia => self.eject(|machine| &mut machine.cd, &body),
            CommandKind::InsertConfigDrive => self.insert(|machine| &mut machine.usb, &body),
            CommandKind::EjectConfigDrive => self.eject(|machine| &mut machine.usb, &body),
            CommandKind::Restart => {
                self.restart();
                Ok(())
            }
            CommandKind::ResetBmc => {
                self.reset();
                Ok(())
            }
            CommandKind::InjectNmi | CommandKind::ResetSecureBootKeys => Ok(()),
            CommandKind::SetSecureBoot => self.set_secure_boot(&body),
            CommandKind::SetIndicator => self.parts.change(path, &body),
            CommandKind::ApplyBios
            | CommandKind::ResetBios
            | CommandKind::CreateVolume
            | CommandKind::DeleteVolume
            | CommandKind::ImportProfile
            | CommandKind::UpdateFirmware => return self.submit(what, path, &body),
            CommandKind::Unknown => Err(bad_request("ActionNotSupported", "This BMC has no such command.")),
        };
        done.map(|()| message::empty(StatusCode::NO_CONTENT))
    }

    fn recognise(&self, method: &Method, path: &[&str], body: &Value) -> CommandKind {
        let boot_path: &[&str] =
            if self.has(Fault::BootInSettings) { &["Systems", "1", "Settings"] } else { &["Systems", "1"] };
        match (method.as_str(), path) {
            ("POST", ["Systems", "1", "Actions", "ComputerSystem.Reset"]) => match body["ResetType"].as_str()
            {
                Some("On") => CommandKind::PowerOn,
                Some("ForceOff") => CommandKind::PowerOff,
                Some("GracefulShutdown" | "Off") => CommandKind::SoftPowerOff,
                Some("ForceRestart") => CommandKind::Restart,
                Some("Nmi") => CommandKind::InjectNmi,
                _ => CommandKind::Unknown,
            },
            ("PATCH", _) if path == boot_path && body["Boot"].is_object() => {
                match body["Boot"].get("BootSourceOverrideMode") {
                    Some(_) => CommandKind::SetBootMode,
                    None => CommandKind::SetBootDevice,
                }
            }
            _ if let Some(job) = super::jobs::recognise(method, path) => job,
            ("PATCH", ["Systems", "1", "SecureBoot"]) => CommandKind::SetSecureBoot,
            ("POST", ["Systems", "1", "SecureBoot", "Actions", "SecureBoot.ResetKeys"]) => {
                CommandKind::ResetSecureBootKeys
            }
            ("PATCH", ["Systems", "1"]) if body["IndicatorLED"].is_string() => CommandKind::SetIndicator,
            ("POST", ["Managers", "1", "Actions", "Manager.Reset"]) => CommandKind::ResetBmc,
            ("PATCH", ["Chassis", "1"]) => CommandKind::SetIndicator,
            (method, [owner, "1", "VirtualMedia", slot, rest @ ..]) if self.owns_media(owner) => {
                let (insert, eject) = match *slot {
                    "Cd" => (CommandKind::InsertMedia, CommandKind::EjectMedia),
                    "Usb" if !self.has(Fault::NoUsbDrive) => {
                        (CommandKind::InsertConfigDrive, CommandKind::EjectConfigDrive)
                    }
                    _ => return CommandKind::Unknown,
                };
                match (method, rest, self.has(Fault::MediaByPatch)) {
                    ("POST", ["Actions", "VirtualMedia.InsertMedia"], false) => insert,
                    ("POST", ["Actions", "VirtualMedia.EjectMedia"], false) => eject,
                    ("PATCH", [], true) if body["Image"].is_null() => eject,
                    ("PATCH", [], true) => insert,
                    _ => CommandKind::Unknown,
                }
            }
            _ => CommandKind::Unknown,
        }
    }

    pub(super) fn log(&mut self, what: CommandKind, sender: &str) {
        if matches!(what, CommandKind::PowerOff | CommandKind::SoftPowerOff | CommandKind::Restart) {
            self.jobs.interrupt();
        }
        let sequence = self.commands.back().map_or(1, |last| last.sequence + 1);
        let sender = sender.chars().take(MAX_SENDER_CHARS).collect();
        if self.commands.len() >= MAX_LOGGED_COMMANDS {
            self.commands.pop_front();
        }
        self.commands.push_back(Command { sequence, what, sender });
    }

    fn check_etag(&self, given: Option<&str>) -> Result<(), Refusal> {
        let etag = self.etag();
        let fits = if self.has(Fault::EmptyEtag) || self.has(Fault::RefusesEtag) {
            given.is_none()
        } else if self.has(Fault::RequiresStrongEtag) {
            given == etag.strip_prefix("W/")
        } else {
            given.map_or(!self.has(Fault::RequiresEtag), |given| given == etag)
        };
        let mismatch =
            || Refusal::new(StatusCode::PRECONDITION_FAILED, "PreconditionFailed", "The ETag differs.");
        fits.then_some(()).ok_or_else(mismatch)
    }

    pub(super) fn set_power(&mut self, wanted: Power) -> Result<(), Refusal> {
        let conflict = |text| Err(Refusal::new(StatusCode::CONFLICT, "ResourceInUse", text));
        let machine = &mut self.machine;
        let just_off = machine.power == Power::Off
            && machine.power_since.is_some_and(|since| since.elapsed() < BUSY_AFTER_POWER_OFF);
        match wanted {
            Power::On if machine.has(Fault::WillNotPowerOn) || machine.has(Fault::Wedged) => {}
            Power::Off if machine.has(Fault::WillNotPowerOff) => {}
            Power::On if machine.has(Fault::BusyAfterPowerOff) && just_off => {
                return conflict("The machine has only just powered off.");
            }
            _ if machine.has(Fault::RefusesReachedPower) => {
                if machine.power != wanted {
                    machine.switch_power(Instant::now());
                }
                return conflict("The machine is already in that state.");
            }
            _ => machine.request_power(wanted),
        }
        Ok(())
    }

    /// It is back at once, and has forgotten its Redfish sessions.
    pub(super) fn reset(&mut self) {
        self.machine.faults.retain(|fault| *fault != Fault::Wedged);
        self.sessions.clear();
    }

    pub(super) fn restart(&mut self) {
        if self.machine.power == Power::On {
            self.machine.switch_power(Instant::now());
            self.machine.switch_power(Instant::now());
        }
    }

    fn set_boot(&mut self, fields: &Value) -> Result<(), Refusal> {
        let not_in_list =
            |field: &str| bad_request("PropertyValueNotInList", format!("{field} cannot have that value."));
        let mut boot = self.machine.next_boot();
        if let Some(target) = fields["BootSourceOverrideTarget"].as_str() {
            let known = self.boot_targets().into_iter().find(|(name, _)| *name == target);
            boot.device = known.ok_or_else(|| not_in_list("BootSourceOverrideTarget"))?.1;
            self.machine.has_cd_profile = false;
            if self.has(Fault::ResetsToOnce) {
                boot.persistent = Some(false);
            }
            if self.has(Fault::FlipsBootMode) {
                boot.mode = if boot.mode == BootMode::Uefi { BootMode::Bios } else { BootMode::Uefi };
            }
        }
        boot.persistent = match fields["BootSourceOverrideEnabled"].as_str() {
            None => boot.persistent,
            Some("Continuous") => Some(true),
            Some("Once") => Some(false),
            Some("Disabled") => None,
            Some(_) => return Err(not_in_list("BootSourceOverrideEnabled")),
        };
        boot.mode = match fields["BootSourceOverrideMode"].as_str() {
            None => boot.mode,
            Some(_) if self.has(Fault::NoBootMode) => {
                return Err(bad_request("PropertyUnknown", "There is no BootSourceOverrideMode."));
            }
            Some("UEFI") => BootMode::Uefi,
            Some("Legacy") if !self.has(Fault::UefiOnly) => BootMode::Bios,
            Some(_) => return Err(not_in_list("BootSourceOverrideMode")),
        };
        if self.has(Fault::IgnoresBootSettings) {
            return Ok(());
        }
        let present = self.machine.next_boot().mode;
        if self.has(Fault::StagesSettings) && boot.mode != present {
            self.machine.staged = Some(StagedSetting::BootMode(std::mem::replace(&mut boot.mode, present)));
        }
        if self.has(Fault::BootInSettings) {
            self.machine.pending_boot = Some(boot);
        } else {
            (self.machine.boot, self.machine.pending_boot) = (boot, None);
        }
        Ok(())
    }

    fn set_secure_boot(&mut self, body: &Value) -> Result<(), Refusal> {
        let is_on = body["SecureBootEnable"].as_bool();
        let is_on = is_on.ok_or_else(|| bad_request("PropertyMissing", "SecureBootEnable is required."))?;
        if self.has(Fault::StagesSettings) {
            self.machine.staged = Some(StagedSetting::SecureBoot(is_on));
        } else {
            self.machine.secure_boot = is_on;
        }
        Ok(())
    }

    fn insert(&mut self, pick: PickDrive, body: &Value) -> Result<(), Refusal> {
        let missing = |field: &str| bad_request("ActionParameterMissing", format!("{field} is required."));
        let image = body["Image"].as_str().ok_or_else(|| missing("Image"))?;
        if self.has(Fault::NeedsTransferProtocol) && body["TransferProtocolType"].is_null() {
            return Err(missing("TransferProtocolType"));
        }
        if self.has(Fault::RefusesOptionalMediaFields)
            && let Some(field) = ["Inserted", "WriteProtected"].iter().find(|field| body.get(field).is_some())
        {
            return Err(bad_request("ActionParameterNotSupported", format!("{field} is not supported.")));
        }
        if self.has(Fault::RefusesMedia) {
            return Err(bad_request("CouldNotEstablishConnection", format!("Cannot connect to {image}")));
        }
        let drive = pick(&mut self.machine);
        if drive.image.is_some() {
            return Err(Refusal::new(StatusCode::CONFLICT, "ResourceInUse", "The drive is not empty."));
        }
        drive.pending = Some(image.to_owned());
        self.machine.catch_up();
        Ok(())
    }

    fn eject(&mut self, pick: PickDrive, body: &Value) -> Result<(), Refusal> {
        if self.has(Fault::StrictEject) && (pick(&mut self.machine).image.is_none() || !body.is_object()) {
            return Err(bad_request("ActionNotSupported", "An eject needs a loaded drive and a JSON body."));
        }
        *pick(&mut self.machine) = Drive::default();
        Ok(())
    }
}

pub(super) fn bad_request(id: &'static str, message: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, id, message)
}
