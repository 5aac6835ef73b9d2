//! Rosters that are Kubernetes manifests: Metal3's BareMetalHosts, and the Secrets with their logins.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ironlease_types::names::quoted;
use serde_json::{Value, json};

use super::{Fields, Roster, address};

/// The fields of a spec that describe a tenant or Metal3's own work, and not the machine.
const OF_TENANT: &str = "online image userData networkData metaData customDeploy consumerRef externallyProvisioned \
                         taints hardwareProfile";

/// Each of Metal3's root device hints, with Ironic's name and how Metal3 compares it.
const HINTS: [(&str, &str, &str); 9] = [
    ("deviceName", "name", "s=="),
    ("hctl", "hctl", "s=="),
    ("model", "model", "<in>"),
    ("vendor", "vendor", "<in>"),
    ("serialNumber", "serial", "s=="),
    ("minSizeGigabytes", "size", ">="),
    ("wwn", "wwn", "s=="),
    ("wwnWithExtension", "wwn_with_extension", "s=="),
    ("wwnVendorExtension", "wwn_vendor_extension", "s=="),
];

type Cells = Vec<(&'static str, Value)>;
/// By namespace and name.
type Secrets<'a> = BTreeMap<(Option<&'a str>, Option<&'a str>), &'a Value>;

/// An ordinary roster has no such key.
pub fn is_manifest(text: &str) -> bool {
    let text = text.replace(['"', '\'', ' '], "");
    text.contains("apiVersion:metal3.io/") && text.contains("kind:BareMetalHost")
}

pub fn read(text: &str) -> Result<Roster> {
    let objects = objects(text)?;
    let of_kind = |kind: &'static str| objects.iter().filter(move |(_, object)| object["kind"] == kind);
    let secrets =
        of_kind("Secret").map(|(_, it)| ((namespace(it), it["metadata"]["name"].as_str()), it)).collect();
    let mut roster = Roster::default();
    for (line, host) in of_kind("BareMetalHost") {
        roster.add_host(*line, host, &secrets);
    }
    ensure!(of_kind("BareMetalHost").next().is_some(), "it names Metal3's API, and has no BareMetalHost");
    roster.notes.sort();
    roster.notes.dedup();
    Ok(roster)
}

/// Each document, or each item of one that is a list, with the line at which the document starts.
fn objects(text: &str) -> Result<Vec<(usize, Value)>> {
    let (mut objects, mut line) = (Vec::new(), 1);
    for part in Vec::from_iter(text.lines())
        .split(|line| line.split_whitespace().next() == Some("---") && line.starts_with('-'))
    {
        let read = ironlease_hot::read_data(&part.join("\n"));
        let (document, _) = read.with_context(|| format!("counting from line {line}"))?;
        let items = document["items"].as_array().cloned().unwrap_or_else(|| vec![document]);
        objects.extend(items.into_iter().map(|item| (line, item)));
        line += part.len() + 1;
    }
    Ok(objects)
}

fn namespace(object: &Value) -> Option<&str> {
    object["metadata"]["namespace"].as_str()
}

impl Roster {
    fn add_host(&mut self, line: usize, host: &Value, secrets: &Secrets) {
        let (name, labels) = (&host["metadata"]["name"], &host["metadata"]["labels"]);
        let place = format!("line {line} ({})", quoted(name.as_str().unwrap_or_default()));
        let (mut cells, problems) =
            (vec![("name", name.clone()), ("extra.labels", labels.clone())], self.problems.len());
        for (field, value) in host["spec"].as_object().into_iter().flatten().filter(|(_, it)| !it.is_null()) {
            let taken = match field.as_str() {
                "bmc" => bmc(value, namespace(host), secrets),
                _ if OF_TENANT.split_whitespace().any(|other| other == field) => {
                    self.notes
                        .push(format!("The field '{field}' says nothing of the machine, and is ignored."));
                    continue;
                }
                _ => cell(field, value).map(|cell| vec![cell]),
            };
            match taken {
                Ok(more) => cells.extend(more),
                Err(message) => self.complain(&place, field, message),
            }
        }
        if self.problems.len() == problems {
            let rows = self.rows.len();
            self.add_row(place, None, cells);
            let is_set = |field: &&str| !matches!(host["spec"][field], Value::Null | Value::Bool(false));
            let field =
                ["externallyProvisioned", "consumerRef", "image", "customDeploy"].into_iter().find(is_set);
            self.rows[rows..].iter_mut().for_each(|row| row.in_use_by = field);
        }
    }
}

fn cell(field: &str, value: &Value) -> Result<(&'static str, Value), String> {
    Ok(match (field, value.as_str()) {
        ("bootMACAddress", _) => ("mac", value.clone()),
        ("architecture", _) => ("cpu_arch", value.clone()),
        ("description", _) => ("description", value.clone()),
        ("disablePowerOff", _) => ("disable_power_off", value.clone()),
        ("rootDeviceHints", _) => ("root_device", hints(value)?.into()),
        ("bootMode", Some("UEFI")) => ("capabilities", "boot_mode:uefi".into()),
        ("bootMode", Some("UEFISecureBoot")) => ("capabilities", "boot_mode:uefi,secure_boot:true".into()),
        ("bootMode", Some("legacy")) => ("capabilities", "boot_mode:bios".into()),
        ("bootMode", _) => return Err("write UEFI, UEFISecureBoot or legacy".into()),
        ("automatedCleaningMode", Some(mode @ ("metadata" | "disabled"))) => {
            ("automated_clean", json!(mode == "metadata"))
        }
        ("automatedCleaningMode", _) => return Err("write metadata or disabled".into()),
        ("raid" | "firmware", _) => {
            return Err("a roster applies no settings; remove it, and roll a runbook out".into());
        }
        _ => return Err("a node has no place for this; remove it".into()),
    })
}

fn hints(given: &Value) -> Result<Fields, String> {
    let hint = |(key, value): (&String, &Value)| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match HINTS.iter().find(|(known, ..)| known == key) {
            Some((_, name, operator)) => {
                let name =
                    if *name == "name" && text.starts_with("/dev/disk/by-path/") { "by_path" } else { name };
                Ok((name.into(), format!("{operator} {text}").into()))
            }
            None if key == "rotational" => Ok((key.clone(), value.clone())),
            None => Err(format!("{} is no root device hint", quoted(key))),
        }
    };
    given.as_object().ok_or("the value must be a map of hints")?.iter().map(hint).collect()
}

fn bmc(given: &Value, namespace: Option<&str>, secrets: &Secrets) -> Result<Cells, String> {
    let address = given["address"].as_str().ok_or("it has no address")?;
    let address = if address.contains("://") { address.to_owned() } else { format!("ipmi://{address}") };
    let is_unchecked =
        given["disableCertificateVerification"] == true && address::split(&address)?.0 != Some("ipmi");
    let mut cells = vec![("bmc_address", address.into())];
    cells.extend(is_unchecked.then(|| ("verify_ca", false.into())));
    let Some(name) = given["credentialsName"].as_str() else { return Ok(cells) };
    let secret = secrets.get(&(namespace, Some(name))).ok_or_else(|| {
        format!(
            "the file has no Secret {} in its namespace; add it, as `kubectl get bmh,secret -o yaml` does",
            quoted(name)
        )
    })?;
    for key in ["username", "password"] {
        let decoded = || String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok();
        let text = secret["stringData"][key].as_str().map(str::to_owned).or_else(decoded);
        // Metal3 trims it, since `echo | base64` leaves a line break in it.
        cells.push((key, text.ok_or_else(|| format!("its Secret has no {key} in base64"))?.trim().into()));
    }
    Ok(cells)
}
