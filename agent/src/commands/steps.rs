//! Clean, deploy and service steps, under ironic-python-agent's names and priorities.

use ironlease_types::agent::{Error, ErrorKind, Result};
use ironlease_types::{Digest, Phase};
use serde_json::{Value, json};

use crate::burn_in::burn_in;
use crate::config_drive::ConfigDrive;
use crate::erase::{Depth, erase_disks};
use crate::host::Host;
use crate::image::{Firmware, Image, write_image};
use crate::partitions::Table;
use crate::{VERSION, guard, hints};

const MANAGER: &str = "ironlease_agent";
const MAX_MIRRORS: usize = 8;

/// Names and priorities. The conductor's own deploy step calls `write_image`, so here it has no priority.
fn steps_of(phase: Phase) -> &'static [(&'static str, u32)] {
    match phase {
        Phase::Clean => &[
            ("erase_devices_metadata", 99),
            ("erase_devices", 10),
            ("erase_devices_express", 0),
            ("burnin_cpu", 0),
            ("burnin_memory", 0),
            ("burnin_disk", 0),
        ],
        Phase::Deploy => &[("erase_devices_metadata", 0), ("write_image", 0)],
        Phase::Service => {
            &[("erase_devices_metadata", 0), ("write_image", 0), ("burnin_cpu", 0), ("burnin_memory", 0)]
        }
    }
}

pub fn list(phase: Phase, host: &Host) -> Value {
    let describe = |(step, priority): &(&str, u32)| {
        json!({
            "step": step, "priority": priority, "interface": "deploy",
            "reboot_requested": false, "abortable": phase == Phase::Clean,
        })
    };
    let steps: Vec<_> = steps_of(phase).iter().map(describe).collect();
    // By this a conductor knows how long an erase may take.
    let largest = host.inventory().disks.iter().map(|disk| disk.size).max();
    json!({format!("{phase}_steps"): {MANAGER: steps}, "hardware_manager_version": versions(), "largest_disk_bytes": largest})
}

fn versions() -> Value {
    json!({MANAGER: VERSION})
}

pub fn run(phase: Phase, host: &Host, node: &Value, parameters: &Value) -> Result<Value> {
    let (step, listed_by) = (&parameters["step"], &parameters[format!("{phase}_version")]);
    if !listed_by.is_null() && *listed_by != versions() {
        return Err(ErrorKind::VersionMismatch.because("Another agent listed these steps. List them again."));
    }
    let name = step["step"].as_str().ok_or_else(|| invalid("The parameter step.step must name a step."))?;
    host.log(&format!("{phase} step {name}"));
    let result = match name {
        "erase_devices_metadata" => erase_disks(host, node, Depth::Metadata),
        "erase_devices_express" => erase_disks(host, node, Depth::Express),
        "erase_devices" => erase_disks(host, node, Depth::Full),
        "write_image" => deploy(host, node, &step["args"]),
        _ if let Ok(part) = name.parse() => burn_in(host, node, part),
        _ => {
            let known: Vec<_> = steps_of(phase).iter().map(|(name, _)| *name).collect();
            let details = format!("This agent has no step {name:.100}. It has {}.", known.join(", "));
            Err(ErrorKind::UnknownStep.because(details))
        }
    }?;
    // The step is echoed for the conductor to match, but its config drive is large and secret.
    let echoed =
        step.as_object().into_iter().flatten().filter(|(field, _)| name != "write_image" || *field != "args");
    let echoed: serde_json::Map<_, _> = echoed.map(|(field, value)| (field.clone(), value.clone())).collect();
    Ok(json!({format!("{phase}_result"): result, format!("{phase}_step"): echoed}))
}

fn deploy(host: &Host, node: &Value, arguments: &Value) -> Result<Value> {
    let image = parse_image(&arguments["image_info"])?;
    let config_drive = match &arguments["configdrive"] {
        Value::Null => None,
        Value::String(given) if given.is_empty() => None,
        Value::String(given) => Some(ConfigDrive::load(given, &host.images, &host.power)?),
        _ => return Err(invalid("configdrive must be gzip in base64, or a URL.")),
    };
    let inventory = host.inventory();
    let firmware =
        Firmware { mode: inventory.boot.current_boot_mode, architecture: inventory.cpu.architecture };
    let root = hints::root_disk(node, inventory.disks)?;
    guard::check(host, &root)?;
    let disk = host.open(&root)?;
    host.log(&format!("writing the image to {}", disk.name));
    let written = write_image(&host.images, &image, &disk, Some(&firmware))?;
    host.log(&format!("wrote {} bytes from {} download(s)", written.bytes, written.downloads));
    let finished = match config_drive {
        Some(config_drive) => config_drive.write(&disk),
        None => Table::read(&disk).and_then(|table| table.map_or(Ok(()), |mut table| table.write(&disk))),
    };
    finished.and_then(|()| disk.sync()).map_err(|error| error.disk_failure_as(ErrorKind::ImageWrite))?;
    Ok(json!({"result": format!("The image was written to {}.", disk.name)}))
}

fn parse_image(info: &Value) -> Result<Image> {
    let text = |field: &str| info[field].as_str().filter(|text| !text.is_empty());
    if text("image_type") == Some("partition") {
        return Err(
            ErrorKind::InvalidImage.because("Partition images are not supported. Use a whole-disk image.")
        );
    }
    let urls = info["urls"].as_array().filter(|urls| (1..=MAX_MIRRORS).contains(&urls.len()));
    let urls = urls.ok_or_else(|| invalid(format!("image_info.urls must list 1 to {MAX_MIRRORS} URLs.")))?;
    let parse_url = |url: &Value| {
        url.as_str()
            .unwrap_or_default()
            .parse()
            .map_err(|refused| invalid(format!("The image's URL {refused}.")))
    };
    let checksum = match (text("os_hash_value"), text("os_hash_algo")) {
        (Some(digits), Some(algorithm)) => Some(Digest::labelled(algorithm, digits)),
        (digits, _) => digits.or(text("checksum")).map(|digits| Digest::bare(digits.trim())),
    };
    let malformed = "A checksum must be the hex digits of an md5, sha1, sha256, sha384 or sha512, \
                     and agree with the algorithm named for it.";
    let checksum = checksum.map(|digest| digest.ok_or_else(|| invalid(malformed))).transpose()?;
    Ok(Image { urls: urls.iter().map(parse_url).collect::<Result<_>>()?, checksum })
}

fn invalid(details: impl Into<String>) -> Error {
    ErrorKind::BadParameters.because(details)
}
