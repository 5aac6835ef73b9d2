//! Sets the boot mode.

use ironlease_types::hardware::{BootMode, StagedSetting};
use ironlease_types::{Cause, Evidence};
use serde_json::json;

use super::{BootSettings, ENABLED, MODE, TARGET, field};
use crate::action_loop::{Pass, PassError, Progress};
use crate::redfish::client::Client;
use crate::redfish::staging::Staging;

#[derive(Default)]
pub struct ModeChange {
    staging: Staging,
    /// The mode alone was refused. Some BMCs want the device with it.
    repeats_device: bool,
}

impl ModeChange {
    pub async fn pass(&mut self, client: &mut Client<'_>, wanted: BootMode) -> Pass {
        let settings = BootSettings::read(client).await?;
        // A machine that shows no mode has no such setting to change.
        if settings.mode().is_none_or(|mode| mode == wanted) {
            Ok(Progress::Done)
        } else if self.staging.is_taken() {
            Ok(self.staging.wait(client, StagedSetting::BootMode(wanted)))
        } else {
            self.send(client, &settings, wanted, Cause::BootModeUnsupported).await
        }
    }

    /// After a change of device. No client asked for this mode, so a failure is not a client's.
    pub(super) async fn restore(
        &mut self,
        client: &mut Client<'_>,
        settings: &BootSettings,
        former: BootMode,
    ) -> Pass {
        if settings.mode().is_none_or(|mode| mode == former) {
            Ok(Progress::Done)
        } else if self.staging.is_taken() {
            let detail = format!("The BMC accepted the boot mode {former} and does not show it.");
            Ok(Progress::Waiting(Evidence::new(Cause::BootSettingIgnored, detail)))
        } else {
            self.send(client, settings, former, Cause::BootSettingIgnored).await
        }
    }

    async fn send(
        &mut self,
        client: &mut Client<'_>,
        settings: &BootSettings,
        wanted: BootMode,
        cause: Cause,
    ) -> Pass {
        let name = match wanted {
            BootMode::Uefi => "UEFI",
            BootMode::Bios => "Legacy",
        };
        let unsupported =
            PassError::fatal(cause, format!("The machine does not offer the boot mode {wanted}."));
        if !settings.allows(MODE, name) {
            return Err(unsupported);
        }
        let (holder, mut boot) = (settings.holder(MODE), json!({MODE: name}));
        for name in [TARGET, ENABLED].into_iter().filter(|_| self.repeats_device) {
            field(holder, name).into_iter().for_each(|value| boot[name] = value.into());
        }
        let reply = client.command(client.patch(holder, json!({"Boot": boot}))).await?;
        if self.staging.is_taken_by(&reply) {
            return Ok(Progress::Commanded);
        }
        let is_ruled_out =
            reply.message_ids().any(|id| matches!(id, "PropertyValueNotInList" | "PropertyNotWritable"));
        if is_ruled_out && !self.repeats_device {
            return Err(unsupported);
        }
        self.repeats_device ^= reply.is_clear_refusal();
        if self.repeats_device && reply.is_clear_refusal() {
            return Err(PassError::Rephrase);
        }
        Err(client.rejected(&format!("the boot mode {name}"), &reply))
    }
}
