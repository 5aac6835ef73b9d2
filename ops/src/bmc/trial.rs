//! Starts a machine as a deploy would, and puts back what that changed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use ironlease_drivers::{IPMI, NoPermit, Permit, Permits, Terms};
use ironlease_types::hardware::{
    Ability, Action, BootDevice, BootMode, BootOverride, Feature, Listing, Observation, Power,
};
use ironlease_types::{Evidence, ImageUrl};
use tokio::signal::unix::{SignalKind, signal};

use super::{Target, failed};
use crate::findings::{Finding, Findings};
use crate::os;

const RETRY_TIME: Duration = Duration::from_secs(30);
const SETTLE_TIME: Duration = Duration::from_mins(2);
const BOOT_TIME: Duration = Duration::from_mins(20);

/// No conductor is involved, so the operator's word is the permit.
struct Operator;

impl Permit for Operator {
    fn is_live(&self) -> bool {
        true
    }
}

#[async_trait]
impl Permits for Operator {
    async fn grant(&self) -> Result<Arc<dyn Permit>, NoPermit> {
        Ok(Arc::new(Self))
    }
}

/// A command, and the one that undoes it.
struct Step {
    name: &'static str,
    action: Action,
    undo: Option<(&'static str, Action)>,
}

/// The machine as it is, with the boot settings that its next start would have.
async fn look(target: &Target, has_iso: bool) -> Result<Observation, Evidence> {
    let seen =
        target.read(if has_iso { Action::List(Listing::VirtualMedia) } else { Action::ReadPower }).await?;
    if !target.bmc.driver.has(Feature::Inventory) {
        return Ok(seen);
    }
    let settings = target.read(Action::List(Listing::Support(Ability::BootMode))).await?;
    Ok(Observation { media: seen.media, ..settings })
}

/// `mode` is the machine's, for a BMC that cannot show it.
pub async fn boot(
    target: &Target,
    iso: Option<ImageUrl>,
    mode: Option<BootMode>,
    findings: &mut Findings,
) -> Result<()> {
    let mut before = match look(target, iso.is_some()).await {
        Ok(seen) => seen,
        Err(evidence) => return findings.add(failed("try boot", &evidence)),
    };
    before.boot_mode = before.boot_mode.or(mode);
    if before.boot_mode.is_none() && target.bmc.driver == IPMI {
        let finding = Finding::new("try boot", "IPMI sets a boot mode with each boot device, and shows none");
        return findings
            .add(finding.fail("Nothing was changed. Give the machine's as --boot-mode uefi or bios."));
    }
    if before.power != Some(Power::Off) || !before.media.is_empty() {
        let finding =
            Finding::new("try boot", "the machine is not off, or has a virtual medium, so it may be in use");
        return findings.add(finding.fail("Nothing was changed. Power it off and empty its drives first."));
    }
    if before.has_other_boot_device {
        let finding = Finding::new("try boot", "the BMC has a boot device that could not be put back");
        return findings.add(finding.fail("Nothing was changed. Turn its boot override off first."));
    }
    let (interrupted, mut hung_up, mut undoing) =
        (os::termination()?, signal(SignalKind::hangup())?, Vec::new());
    let forward = async {
        for Step { name, action, undo } in steps(iso, &before) {
            // Attaching an image can take minutes, and only a start of our own may be undone.
            if action == Action::SetPower(Power::On)
                && !target.read(Action::ReadPower).await.is_ok_and(|seen| seen.power == Some(Power::Off))
            {
                let finding = Finding::new(name, "the machine is no longer seen to be off");
                return findings.add(finding.fail("Its power is left alone. See who else manages it."));
            }
            // A command that failed may have arrived.
            undoing.extend(undo);
            if !take(target, name, &action, findings).await? {
                break;
            }
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = forward => outcome,
        () = interrupted => Err(anyhow!("interrupted")),
        _ = hung_up.recv() => Err(anyhow!("the terminal has gone")),
    };
    let mut printed = Ok(true);
    for (name, action) in undoing.into_iter().rev() {
        printed = printed.and(take(target, name, &action, findings).await);
    }
    outcome.and(printed.map(drop))
}

fn steps(iso: Option<ImageUrl>, before: &Observation) -> Vec<Step> {
    let from = |BootOverride { device, persistent }| Action::SetBootDevice {
        device,
        persistent,
        mode: before.boot_mode,
    };
    let once = |device| BootOverride { device, persistent: false };
    let (device, watches) = if iso.is_some() { (BootDevice::Cdrom, true) } else { (BootDevice::Bios, false) };
    let former = before.boot_override.unwrap_or(once(BootDevice::Disk));
    let step = |name, action, undo| Step { name, action, undo };
    let steps = [
        iso.map(|iso| step("try insert", Action::InsertMedia(iso), Some(("try eject", Action::EjectMedia)))),
        Some(step("try boot device", from(once(device)), Some(("restore device", from(former))))),
        Some(step(
            "try power on",
            Action::SetPower(Power::On),
            Some(("try power off", Action::SetPower(Power::Off))),
        )),
        watches.then(|| step("try boot", Action::AwaitBoot, None)),
    ];
    steps.into_iter().flatten().collect()
}

/// Returns whether it succeeded.
async fn take(target: &Target, name: &'static str, action: &Action, findings: &mut Findings) -> Result<bool> {
    let is_watch = *action == Action::AwaitBoot;
    let settle_for = if is_watch { BOOT_TIME } else { SETTLE_TIME };
    let terms = Terms {
        permits: Some(Arc::new(Operator)),
        retry_for: RETRY_TIME,
        settle_for,
        ..target.terms.clone()
    };
    let began = tokio::time::Instant::now();
    let outcome = target.perform(action, &terms).await;
    findings.add(match &outcome {
        Ok(seen) if is_watch && !seen.has_booted => {
            Finding::new(name, "the BMC does not show whether a system started")
                .warn_if(true, "Deploy with a boot check.")
        }
        Ok(_) => Finding::new(name, format!("done in {:.1} s", began.elapsed().as_secs_f32())),
        Err(evidence) => failed(name, evidence),
    })?;
    Ok(outcome.is_ok())
}
