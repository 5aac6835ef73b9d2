//! What a BMC says it can do, read by the same code that acts on it.

use ironlease_types::hardware::{Ability, BootDevice, Listed, Support};
use ironlease_types::{Cause, Evidence};

use super::boot::{self, BootSettings, profile};
use super::client::Client;
use super::jobs::{firmware, raid};
use super::offer::Offer;
use super::power::{RESET, RESET_TYPE, TURN_OFF, TURN_ON, shutdown_type};
use super::reply::label;
use super::slots::{INSERT_ACTION, Slot, Survey};
use super::{Pass, PassError, manager, media, secure_boot, system};

pub async fn read(client: &mut Client<'_>, ability: Ability) -> Pass<Listed> {
    Ok(Listed::Support(match ability {
        Ability::Power => power(client).await?,
        Ability::BootDevice => boot_device(client).await?,
        Ability::BootMode => boot_mode(client).await?,
        Ability::VirtualMedia => virtual_media(client).await?,
        Ability::ConfigDrive => {
            let drive =
                Survey::make(client).await?.candidates(Slot::ConfigDrive).first().map(|drive| drive.id());
            Support::of(drive.as_ref().map_or("no drive beside the CD's".into(), |id| format!("drive {id}")))
                .unless(
                    drive.is_none(),
                    "A ramdisk deploy can take no user data. A disk image is not affected.",
                )
        }
        Ability::BootProgress => {
            let state = system::read(client).await?.label("/BootProgress/LastState");
            Support::of(state.as_ref().map_or("not shown".into(), |state| format!("shown, now {state}")))
                .unless(state.is_none(), "Only a boot check will tell that a system has started.")
        }
        Ability::SecureBoot => {
            secure_boot::require(client).await?;
            Support::of(if client.observation.secure_boot == Some(true) { "on" } else { "off" })
        }
        Ability::Raid => raid(client).await?,
        Ability::FirmwareUpdate => {
            let (offer, _) = firmware::offer(client).await?;
            over("SimpleUpdate", &offer, firmware::PROTOCOL)
        }
        Ability::BmcReset => Support::of(manager::reset_call(client).await?.0),
    }))
}

/// Adds the values, if the BMC lists any.
fn with(text: impl std::fmt::Display, joint: &str, values: &[&str]) -> String {
    if values.is_empty() { text.to_string() } else { format!("{text}{joint}{}", label(&values.join(", "))) }
}

/// For something that the BMC fetches by URL.
fn over(what: &str, offer: &Offer, parameter: &str) -> Support {
    let (protocols, lacks) =
        (offer.allowed(parameter), |scheme| offer.choose(parameter, &[scheme]).is_none());
    Support::of(with(what, ", over ", &protocols))
        .unless(lacks("HTTPS"), "Give it http URLs.")
        .unless(lacks("HTTP"), "Give it https URLs, and an https public_url.")
        .unless(
            lacks("HTTP") && lacks("HTTPS"),
            "It lists neither HTTP nor HTTPS, and no other is served. Update it.",
        )
}

async fn power(client: &mut Client<'_>) -> Pass<Support> {
    let system = system::read(client).await?;
    let offer = Offer::read(client, &system, RESET).await?;
    let (offered, lacks) = (with("reset", " by ", &offer.allowed(RESET_TYPE)), |types| {
        offer.choose(RESET_TYPE, types).is_none()
    });
    if lacks(TURN_ON) && lacks(TURN_OFF) {
        return Err(PassError::fatal(Cause::BmcCommandRefused, format!("The BMC offers only {offered}.")));
    }
    Ok(Support::of(offered)
        .unless(
            shutdown_type(&offer).is_none(),
            "There is no soft power off, so a system is stopped without a shutdown.",
        )
        .unless(offer.target.is_none(), "It names no reset action, so the usual path will be tried."))
}

async fn boot_device(client: &mut Client<'_>) -> Pass<Support> {
    let settings = BootSettings::read(client).await?;
    if !settings.has_override() {
        return Err(PassError::fatal(Cause::BootSettingIgnored, "The BMC shows no boot override."));
    }
    let devices = [BootDevice::Pxe, BootDevice::Disk, BootDevice::Cdrom, BootDevice::Bios];
    let named = |device| Some(format!("{device} ({})", boot::target_name(device, &settings).ok()?));
    Ok(Support::of(devices.into_iter().filter_map(named).collect::<Vec<_>>().join(", ")).unless(
        !settings.allows(boot::ENABLED, "Continuous"),
        "It keeps a device for one boot, so that is set again at each power-on. A system that restarts by itself \
         follows the firmware's boot order.",
    ))
}

async fn boot_mode(client: &mut Client<'_>) -> Pass<Support> {
    let settings = BootSettings::read(client).await?;
    Ok(match settings.mode() {
        Some(mode) => Support::of(with(mode, ", of ", &settings.allowed(boot::MODE))),
        None => Support::of("not shown").unless(true, "It is left as it is. Set it in the firmware."),
    })
}

async fn virtual_media(client: &mut Client<'_>) -> Pass<Support> {
    let survey = Survey::make(client).await?;
    let drives = survey.candidates(Slot::Cd);
    let none = || {
        Evidence::new(Cause::VirtualMediaMissing, "No virtual CD drive is listed, so only iPXE can boot it.")
    };
    let first = drives.first().ok_or_else(none)?;
    let settings = BootSettings::read(client).await?;
    let target = match profile::importer(client, &settings.system).await? {
        Some(_) => "a configuration profile",
        None => boot::target_name(BootDevice::Cdrom, &settings)?,
    };
    let what = format!("CD drive {}, booted by {target}", first.id());
    Ok(over(&what, &Offer::read(client, first, INSERT_ACTION).await?, media::PROTOCOL))
}

async fn raid(client: &mut Client<'_>) -> Pass<Support> {
    let system = system::read(client).await?;
    let mut able = Vec::new();
    for controller in raid::controllers(client, &system).await? {
        let types = controller.raid_types.iter().flatten().map(String::as_str).collect::<Vec<_>>();
        if controller.raid_types.is_none() || !types.is_empty() {
            able.push(with(format!("controller {}", controller.resource.id()), " makes ", &types));
        }
    }
    if able.is_empty() {
        return Err(PassError::unsupported("No storage controller makes RAID volumes."));
    }
    Ok(Support::of(able.join("; ")))
}
