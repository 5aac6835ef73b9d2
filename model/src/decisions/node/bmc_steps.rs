//! The clean, deploy and service steps that a BMC carries out.

use ironlease_types::hardware::{Feature, Interface, Job, LogicalDisk, Management, RaidLevel};
use ironlease_types::names::{MAX_NAME_CHARS, quoted};
use ironlease_types::{Cause, DriverStep, Evidence, Guarded, MAX_URL_BYTES, Sealed};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::records::{Location, NodeSettings, Step};

/// Of volumes or firmware images in one step.
const MAX_JOBS: usize = 32;
const MAX_WAIT_SECS: u32 = 86_400;
/// A BMC restarts with its new firmware after it has reported the task as ended.
const WAIT_AFTER_BMC_UPDATE_SECS: u32 = 300;

type Args = Map<String, Value>;

/// `None` if the step is not the BMC's, so that the agent may have it. `Err` if its arguments are wrong.
/// A fake machine's steps are all its BMC's.
pub fn expand(step: &DriverStep, settings: &NodeSettings) -> Result<Option<Vec<Step>>, Evidence> {
    let fail = |cause, why: String| {
        Evidence::new(cause, format!("The step {}.{} {why}.", step.interface, quoted(&step.step)))
    };
    let Ok(interface) = step.interface.parse() else { return Ok(None) };
    let implementation = settings.implementation(interface);
    if interface == Interface::Deploy || implementation == "agent" {
        return Ok(None);
    }
    let (args, name) = (step.args.expose(), step.step.as_str());
    let steps = match settings.driver {
        _ if settings.lacks(interface) => {
            return Err(fail(Cause::Unsupported, format!("cannot run with the interface {implementation}")));
        }
        driver if !driver.has_machine => fake_steps(interface, name, &args),
        driver if driver.has(Feature::Jobs) => job_steps(interface, name, args, settings),
        _ => Ok(None),
    };
    match steps.map_err(|why| fail(Cause::StepInvalid, why))? {
        None if interface != Interface::Management || !settings.driver.has_machine => {
            Err(fail(Cause::StepInvalid, format!("is not a step of the interface {implementation}")))
        }
        steps => Ok(steps),
    }
}

/// As in Ironic, they check that their arguments are there, and do nothing.
fn fake_steps(interface: Interface, name: &str, args: &Args) -> Result<Option<Vec<Step>>, String> {
    let required = match (interface, name) {
        (Interface::Bios, "apply_configuration") | (Interface::Firmware, "update") => Some("settings"),
        (Interface::Raid, "apply_configuration") => Some("raid_config"),
        (Interface::Bios, "factory_reset" | "cache_bios_settings")
        | (Interface::Raid, "create_configuration" | "delete_configuration")
        | (Interface::Vendor, "log_passthrough") => None,
        _ => return Ok(None),
    };
    match required.filter(|name| !args.contains_key(*name)) {
        Some(name) => Err(format!("needs the argument {name}")),
        None => Ok(Some(Vec::new())),
    }
}

fn job_steps(
    interface: Interface,
    name: &str,
    mut args: Args,
    settings: &NodeSettings,
) -> Result<Option<Vec<Step>>, String> {
    let reset_keys = |to_default| vec![Step::Manage(Management::ResetSecureBootKeys { to_default })];
    let steps = match (interface, name) {
        (Interface::Bios, "apply_configuration") => vec![bios_settings(take(&mut args, "settings", None)?)?],
        (Interface::Bios, "factory_reset") => vec![Step::Job(Job::ResetBios)],
        (Interface::Raid, "create_configuration") => {
            let target = settings.target_raid_config.to_map().remove("logical_disks");
            volumes(&target.ok_or("needs the node's target_raid_config")?, &mut args, true)?
        }
        (Interface::Raid, "apply_configuration") => {
            volumes(&take::<Value>(&mut args, "raid_config", None)?["logical_disks"], &mut args, false)?
        }
        (Interface::Raid, "delete_configuration") => vec![Step::Job(Job::DeleteVolumes)],
        (Interface::Firmware, "update") => firmware(take(&mut args, "settings", None)?, true)?,
        (Interface::Management, "update_firmware") => {
            firmware(take(&mut args, "firmware_images", None)?, false)?
        }
        (Interface::Management, "reset_secure_boot_keys_to_default") => reset_keys(true),
        (Interface::Management, "clear_secure_boot_keys") => reset_keys(false),
        _ => return Ok(None),
    };
    args.keys().next().map_or(Ok(Some(steps)), |name| Err(format!("has no argument '{}'", quoted(name))))
}

fn take<T: DeserializeOwned>(args: &mut Args, name: &str, default: Option<T>) -> Result<T, String> {
    match args.remove(name) {
        Some(value) => read(name, &value),
        None => default.ok_or_else(|| format!("needs the argument {name}")),
    }
}

/// serde quotes a value of the wrong type, which may be a secret, so only what it expected is kept.
fn read<T: DeserializeOwned>(name: &str, value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| {
        let error = error.to_string();
        let expected = error.rfind("expected ").filter(|_| error.starts_with("invalid"));
        format!("has a wrong {name}: {}", &error[expected.unwrap_or(0)..])
    })
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a name and a value")]
struct Setting {
    name: String,
    value: Value,
}

fn bios_settings(settings: Vec<Setting>) -> Result<Step, String> {
    let is_scalar = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
    if settings.is_empty() || !settings.iter().all(|setting| is_scalar(&setting.value)) {
        return Err("needs one or more settings, each with a text, a number or a flag as its value".into());
    }
    let values = settings.into_iter().map(|setting| (setting.name, setting.value)).collect();
    let values = Guarded::new("settings", values).map_err(|_| "has too many settings")?;
    Ok(Step::Job(Job::ApplyBios(values)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a raid_level and a size_gb")]
struct Disk {
    raid_level: String,
    size_gb: Value,
    volume_name: Option<String>,
    #[serde(default)]
    is_root_volume: bool,
    #[serde(default)]
    share_physical_disks: bool,
    disk_type: Option<String>,
    interface_type: Option<String>,
    number_of_physical_disks: Option<usize>,
    controller: Option<String>,
    #[serde(default)]
    physical_disks: Vec<String>,
}

impl Disk {
    fn checked(self, index: usize) -> Result<LogicalDisk, String> {
        let level: RaidLevel =
            self.raid_level.parse().map_err(|_| "takes the levels 0, 1, 5, 6, 1+0, 5+0 and 6+0")?;
        let size_gib = self.size_gb.as_u64().filter(|size| *size > 0);
        if size_gib.is_none() && self.size_gb != "MAX" {
            return Err("needs each size_gb to be a whole number above 0, or MAX".into());
        }
        let named = Some(self.physical_disks.len()).filter(|count| *count > 0);
        let drive_count = named.or(self.number_of_physical_disks).unwrap_or(level.fewest_drives());
        if level.data_drives(drive_count).is_none() {
            return Err(format!("cannot make RAID {level} of {drive_count} drives"));
        }
        let name = self.volume_name.unwrap_or_else(|| format!("volume-{index}"));
        if !(1..=64).contains(&name.len()) || name.trim() != name {
            return Err("needs each volume_name to have 1 to 64 bytes, with no space at its ends".into());
        }
        Ok(LogicalDisk {
            name,
            level,
            size_gib,
            drive_count,
            controller: self.controller,
            drives: self.physical_disks,
            medium: self.disk_type,
            protocol: self.interface_type,
            shares_drives: self.share_physical_disks,
            is_root: self.is_root_volume,
        })
    }
}

fn volumes(disks: &Value, args: &mut Args, others_by_default: bool) -> Result<Vec<Step>, String> {
    let wants_root = take(args, "create_root_volume", Some(true))?;
    let wants_others = take(args, "create_nonroot_volumes", Some(others_by_default))?;
    let deletes = take(args, "delete_existing", Some(false))?;
    let mut disks: Vec<_> = read::<Vec<Disk>>("logical_disks", disks)?.into_iter().enumerate().collect();
    disks.retain(|(_, disk)| if disk.is_root_volume { wants_root } else { wants_others });
    if !(1..=MAX_JOBS).contains(&disks.len()) {
        return Err(format!(
            "needs 1 to {MAX_JOBS} volumes after create_root_volume and create_nonroot_volumes"
        ));
    }
    // Those that choose come after those that name their drives, and what takes all the space comes last.
    disks.sort_by_key(|(_, disk)| {
        (disk.size_gb == "MAX", disk.physical_disks.is_empty(), !disk.is_root_volume)
    });
    let disks: Vec<_> =
        disks.into_iter().map(|(index, disk)| disk.checked(index)).collect::<Result<_, _>>()?;
    if disks.iter().any(|disk| disks.iter().filter(|other| other.name == disk.name).count() > 1) {
        return Err("has two volumes of one name".into());
    }
    let creations = disks.into_iter().map(|disk| Job::CreateVolume(Box::new(disk)));
    Ok(deletes.then_some(Job::DeleteVolumes).into_iter().chain(creations).map(Step::Job).collect())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a url")]
struct Firmware {
    url: String,
    component: Option<String>,
    wait: Option<u32>,
    source: Option<String>,
    checksum: Option<String>,
}

fn firmware(images: Vec<Firmware>, names_components: bool) -> Result<Vec<Step>, String> {
    if !(1..=MAX_JOBS).contains(&images.len()) {
        return Err(format!("needs 1 to {MAX_JOBS} images"));
    }
    let (mut checks, mut steps) = (Vec::new(), Vec::new());
    for Firmware { url, component, wait, source, checksum } in images {
        let is_known = |name: &str| ["bios", "bmc"].contains(&name) || name.starts_with("nic:");
        if !component
            .as_deref()
            .map_or(!names_components, |name| is_known(name) && name.len() <= MAX_NAME_CHARS)
        {
            return Err("needs each component to be bios, bmc or nic:ID".into());
        }
        let is_remote = url.len() <= MAX_URL_BYTES && url::Url::parse(&url).is_ok_and(|url| url.has_host());
        if !is_remote || source.is_some_and(|source| source != "http") {
            return Err(
                "needs each url to be one that the BMC can fetch itself, and no source but http".into()
            );
        }
        if let Some(checksum) = checksum {
            let location = Location::new("url", &url, Some(&checksum)).map_err(|evidence| {
                format!(
                    "has a checksum that no conductor can verify: {}",
                    evidence.detail.trim_end_matches('.')
                )
            })?;
            checks.push(Step::CheckFirmware(Box::new(location)));
        }
        if wait > Some(MAX_WAIT_SECS) {
            return Err(format!("takes a wait of at most {MAX_WAIT_SECS} seconds"));
        }
        let is_bmc = component.as_deref() == Some("bmc");
        let pause = wait.or(is_bmc.then_some(WAIT_AFTER_BMC_UPDATE_SECS)).map(|secs| Step::Pause { secs });
        let activation = (!is_bmc).then_some(Step::Job(Job::ActivateFirmware));
        steps.push(Step::Job(Job::UpdateFirmware { url: Sealed::new(&url), component }));
        // An image of no stated component may be the BMC's, which is away afterwards.
        steps.extend(
            if names_components { [activation, pause] } else { [pause, activation] }.into_iter().flatten(),
        );
    }
    // Every image is verified before the first is sent.
    Ok([checks, steps].concat())
}
