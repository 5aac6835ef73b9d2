//! Sets the boot device, in whichever form the BMC takes it.

use ironlease_types::hardware::{BootDevice, BootMode, BootOverride};
use ironlease_types::{Cause, Evidence};
use serde_json::{Value, json};

use super::profile::Import;
use super::{BootSettings, ENABLED, MODE, ModeChange, TARGET, field};
use crate::action_loop::{Pass, PassError, Progress};
use crate::redfish::client::Client;
use crate::redfish::reply::Reply;
use crate::redfish::system;

const NO_TARGET: &str = "None";

#[derive(Default)]
pub struct DeviceChange {
    /// The mode from before the change: on some machines the one flips the other.
    mode: Option<BootMode>,
    mode_change: ModeChange,
    import: Import,
    refused_forms: usize,
    accepted: Option<Accepted>,
}

#[derive(Clone, Copy)]
struct Accepted {
    enabled: &'static str,
    /// The BMC shows no boot device at all.
    is_hidden: bool,
}

/// One way to ask for a boot device.
struct Form<'a> {
    resource: &'a Reply,
    enabled: &'static str,
    fields: Value,
}

impl DeviceChange {
    pub async fn pass(&mut self, client: &mut Client<'_>, wanted: BootOverride) -> Pass {
        let settings = BootSettings::read(client).await?;
        self.mode = self.mode.or(settings.mode());
        let imported = match wanted.device {
            BootDevice::Cdrom => self.import.pass(client, &settings.system, wanted.persistent).await?,
            _ => None,
        };
        let progress = match imported {
            Some(progress) => progress,
            None => self.set(client, &settings, wanted).await?,
        };
        match (progress, self.mode) {
            (Progress::Done, Some(mode)) => self.mode_change.restore(client, &settings, mode).await,
            (progress, _) => Ok(progress),
        }
    }

    async fn set(&mut self, client: &mut Client<'_>, settings: &BootSettings, wanted: BootOverride) -> Pass {
        let target = target_name(wanted.device, settings)?;
        let spans = spans(settings, target, wanted.persistent);
        if let Some(enabled) = self.shown_span(settings.holder(TARGET), target, spans[0]) {
            client.observation.forgets_boot_device = wanted.persistent && enabled == "Once";
            return Ok(Progress::Done);
        }
        let what = format!("the boot device {target} ({})", spans[0]);
        if self.accepted.is_some() {
            let detail = format!("The BMC accepted {what} and does not show it.");
            return Ok(Progress::Waiting(Evidence::new(Cause::BootSettingIgnored, detail)));
        }
        let forms = forms(settings, target, &spans);
        let form = &forms[self.refused_forms.min(forms.len() - 1)];
        let reply = client.command(client.patch(form.resource, json!({"Boot": form.fields}))).await?;
        if reply.status.is_success() {
            self.accepted = Some(Accepted { enabled: form.enabled, is_hidden: !settings.has_override() });
            return Ok(Progress::Commanded);
        }
        if reply.is_clear_refusal() {
            self.refused_forms += 1;
            if self.refused_forms < forms.len() {
                return Err(PassError::Rephrase);
            }
            self.refused_forms = 0;
            if !settings.has_override() {
                let detail =
                    format!("The BMC shows no boot override, and answered {}.", client.describe(&reply));
                return Err(PassError::fatal(Cause::BootSettingIgnored, detail));
            }
        }
        Err(client.rejected(&what, &reply))
    }

    /// For how long the machine boots from `target`, if that is as good as it gets.
    fn shown_span<'a>(&self, holder: &'a Reply, target: &str, wanted: &'a str) -> Option<&'a str> {
        let (shown_target, shown) = (field(holder, TARGET), field(holder, ENABLED));
        match self.accepted {
            Some(accepted) if accepted.is_hidden => Some(accepted.enabled),
            _ if target == NO_TARGET => {
                shown.filter(|it| *it == "Disabled" || shown_target == Some(NO_TARGET))
            }
            _ if shown_target != Some(target) || shown == Some("Disabled") => None,
            // Some BMCs know only one of the two spans, and take a request for the other to mean it.
            Some(accepted) => shown.or(Some(accepted.enabled)),
            None => shown.filter(|shown| *shown == wanted),
        }
    }
}

/// The values of `BootSourceOverrideEnabled` to try, of which there is at least one.
fn spans(settings: &BootSettings, target: &str, persistent: bool) -> Vec<&'static str> {
    match (persistent, settings.allows(ENABLED, "Continuous"), settings.allows(ENABLED, "Once")) {
        _ if target == NO_TARGET => vec!["Disabled"],
        (true, true, true) => vec!["Continuous", "Once"],
        (_, true, false) => vec!["Continuous"],
        _ => vec!["Once"],
    }
}

/// In the order in which they are tried.
fn forms<'a>(settings: &'a BootSettings, target: &str, spans: &[&'static str]) -> Vec<Form<'a>> {
    let holder = settings.holder(TARGET);
    // Some BMCs take boot settings only in a settings object that does not show them until then.
    let other = settings.pending.as_ref().filter(|pending| pending.url != holder.url);
    let mut forms = Vec::new();
    for &enabled in spans {
        let form = |resource, fields| Form { resource, enabled, fields };
        // Both come first, since some BMCs fall back to Once when they get the target alone.
        forms.push(form(holder, json!({TARGET: target, ENABLED: enabled})));
        // Some refuse to be told what they have already, and some want all three.
        forms
            .extend((field(holder, ENABLED) == Some(enabled)).then(|| form(holder, json!({TARGET: target}))));
        forms.extend(
            field(holder, MODE)
                .map(|mode| form(holder, json!({TARGET: target, ENABLED: enabled, MODE: mode}))),
        );
    }
    let in_other = |&enabled| {
        Some(Form { resource: other?, enabled, fields: json!({TARGET: target, ENABLED: enabled}) })
    };
    forms.extend(spans.iter().filter_map(in_other));
    forms
}

pub fn target_name(device: BootDevice, settings: &BootSettings) -> Result<&'static str, Evidence> {
    let model = settings.system.text("/Model").unwrap_or_default();
    let is_usb = system::vendor(&settings.system).boots_virtual_cd_as_usb(model);
    let (names, cause): (&[_], _) = match device {
        BootDevice::Pxe => (&["Pxe"], Cause::BootSettingIgnored),
        // With no override, a machine follows its own boot order.
        BootDevice::Disk => (&["Hdd", NO_TARGET], Cause::BootSettingIgnored),
        BootDevice::Bios => (&["BiosSetup"], Cause::Unsupported),
        BootDevice::Cdrom if is_usb => (&["UsbCd", "Cd"], Cause::VirtualMediaMissing),
        BootDevice::Cdrom => (&["Cd", "UsbCd"], Cause::VirtualMediaMissing),
    };
    names.iter().copied().find(|name| settings.allows(TARGET, name)).ok_or_else(|| {
        let offered = crate::redfish::reply::label(&settings.allowed(TARGET).join(", "));
        Evidence::new(cause, format!("The BMC has no boot target {}, only {offered}.", names[0]))
    })
}
