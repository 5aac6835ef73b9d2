//! Compares what an inspection has found with what was ordered.

use std::collections::BTreeSet;

use ironlease_types::json::items;
use ironlease_types::names::quoted;
use ironlease_types::ordered::{Disks, Ordered};
use ironlease_types::{Cause, Evidence};
use serde_json::Value;

use super::{Inspected, Inspector, found_ports};
use crate::decisions::node::names_agent_image;
use crate::records::Node;
use crate::transaction::Draft;

/// How much of the memory a kernel, or a BMC that counts in other units, may leave out.
const HIDDEN_SHARE: f64 = 0.07;
/// 256 GiB are often written as 256,000 MB.
const DECIMAL_SHARE: f64 = 0.025;
/// Sold as 4 TB, a disk may have 3.84, and a controller keeps some for itself.
const DISK_SHARE: f64 = 0.05;

struct Difference {
    what: &'static str,
    ordered: String,
    /// `None` if the inventory does not tell.
    found: Option<String>,
    /// A BMC's word is enough for it. Many list only some of the cards and disks.
    is_plain: bool,
}

/// During an intake, what a BMC leaves in doubt is noted for an agent to count, and all that was ordered must be seen.
/// Any other inspection fails only for what is certain.
pub(super) fn compare(
    draft: &Draft,
    node: &mut Node,
    report: &Inspected,
    by: Inspector,
) -> Result<(), Evidence> {
    let ordered = Ordered::read(&node.settings.properties.to_map())
        .map_err(|why| Evidence::new(Cause::PropertiesInvalid, why))?;
    let mut all = differences(&ordered, node, report, by);
    let doubts = node.intake.as_ref().filter(|intake| intake.leads_to_pool()).map(|intake| &intake.doubts);
    if let Some(doubts) = doubts {
        check_disk_health(report)?;
        all.extend(missing_ports(draft, node, report));
        all.retain(|it| by == Inspector::Bmc || doubts.is_empty() || doubts.contains(it.what));
    }
    let is_certain = |it: &&Difference| it.found.is_some() && (it.is_plain || by == Inspector::Agent);
    let told = |differences: Vec<&Difference>| {
        Vec::from_iter(differences.iter().map(|it| it.to_string())).join("; ")
    };
    let (certain, doubtful): (Vec<_>, Vec<_>) = all.iter().partition(is_certain);
    // An older conductor could not read the verdict.
    if !certain.is_empty() && draft.fleet.is_read_by_all(6) {
        let detail = format!("The machine differs from its order in {}.", told(certain));
        return Err(Evidence::new(Cause::NotAsOrdered, detail));
    }
    if doubtful.is_empty() || doubts.is_none() {
        return Ok(());
    }
    if by == Inspector::Bmc && names_agent_image(draft, node) {
        let doubts = doubtful.iter().map(|it| it.what.to_owned());
        node.intake.iter_mut().for_each(|intake| intake.doubts = doubts.clone().collect());
        return Ok(());
    }
    let detail = format!(
        "The inventory cannot settle {}. Name an image of ironlease-agent, or leave that out.",
        told(doubtful)
    );
    Err(Evidence::new(Cause::Unsupported, detail))
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}: ordered {}, found {}",
            self.what,
            self.ordered,
            self.found.as_deref().unwrap_or("no word")
        )
    }
}

fn differences(ordered: &Ordered, node: &Node, report: &Inspected, by: Inspector) -> Vec<Difference> {
    let (inventory, properties) = (&report.inventory, node.settings.properties.to_map());
    let known = |count: &Value| count.as_u64().filter(|count| *count > 0);
    let mut all = Vec::new();
    let mut count =
        |what, unit, ordered: Option<u64>, found: Option<u64>, test: &dyn Fn(u64, u64) -> (bool, bool)| {
            let Some(ordered) = ordered else { return };
            let (agrees, is_plain) = found.map_or((false, false), |found| test(ordered, found));
            let shown = |number| format!("{number}{unit}");
            all.extend((!agrees).then(|| Difference {
                what,
                ordered: shown(ordered),
                found: found.map(shown),
                is_plain,
            }));
        };

    let memory = &inventory["memory"];
    let usable = known(&memory["total"]).map(|bytes| bytes >> 20);
    let has_modules = items(&memory["modules"]).next().is_some();
    count(
        "memory",
        " MiB",
        ordered.memory_mb,
        known(&memory["physical_mb"]).or(usable),
        &|ordered, found| {
            let share = found as f64 / ordered as f64;
            let is_near = (1.0 - HIDDEN_SHARE..=1.0 + DECIMAL_SHARE).contains(&share);
            let is_kernels_count = by == Inspector::Agent && !has_modules && usable == Some(found);
            (is_near && (share >= 1.0 || is_kernels_count), !is_near)
        },
    );
    // People count CPUs as sockets, as cores or as threads.
    let cpu = &inventory["cpu"];
    count("CPUs", "", ordered.cpus, known(&cpu["count"]), &|ordered, threads| {
        let has_two_each = threads == 2 * ordered && items(&cpu["flags"]).any(|flag| flag == "ht");
        (
            ordered == threads || known(&cpu["socket_count"]) == Some(ordered) || has_two_each,
            threads != 2 * ordered,
        )
    });
    let sizes = Vec::from_iter(items(&inventory["disks"]).filter_map(|disk| disk["size"].as_u64()));
    let root_gib = properties.get("local_gb").and_then(Value::as_u64).filter(|_| !sizes.is_empty());
    count("root disk", " GB", ordered.local_gb, root_gib, &|ordered, _| {
        (sizes.iter().any(|&bytes| bytes as f64 >= ordered as f64 * 1e9 * (1.0 - DISK_SHARE)), false)
    });
    let nics = found_ports(inventory).len() as u64;
    count("NICs", "", ordered.nics, Some(nics).filter(|nics| *nics > 0), &|ordered, found| {
        (found >= ordered, false)
    });
    count("GPUs", "", ordered.gpus, report.gpus().map(|gpus| gpus.len() as u64), &|ordered, found| {
        (found == ordered, false)
    });

    if let Some(disks) = ordered.disks.as_ref().filter(|disks| !has_disks(disks, sizes.clone())) {
        let found = Some(listed(&Vec::from_iter(sizes.iter().copied().map(Some))))
            .filter(|_| by == Inspector::Agent || !sizes.is_empty());
        all.push(Difference { what: "disks", ordered: listed(disks), found, is_plain: false });
    }
    // A blade has the serial number of its board, and another on its label.
    let serials = [node.serial_number.as_deref(), inventory["system_vendor"]["serial_number"].as_str()];
    let serials =
        BTreeSet::from_iter(serials.into_iter().flatten().map(str::trim).filter(|it| !it.is_empty()));
    if let Some(serial) =
        ordered.serial.as_ref().filter(|own| !serials.iter().any(|it| it.eq_ignore_ascii_case(own)))
    {
        let found = serials.iter().map(|it| quoted(it)).reduce(|one, other| format!("{one} and {other}"));
        all.push(Difference { what: "serial number", ordered: quoted(serial), found, is_plain: true });
    }
    all
}

/// Further disks, such as one to boot from, are no fault.
fn has_disks(ordered: &Disks, mut sizes: Vec<u64>) -> bool {
    let mut wanted = Vec::from_iter(ordered.iter().flatten().map(|&bytes| bytes as f64));
    wanted.sort_by(f64::total_cmp);
    sizes.sort_unstable();
    let mut rest = sizes.iter().map(|&bytes| bytes as f64);
    // A size in GiB may have been written as GB.
    let is_like = |found: f64, wanted: f64| (1.0 - DISK_SHARE..=1.1).contains(&(found / wanted));
    sizes.len() >= ordered.len() && wanted.into_iter().all(|wanted| rest.any(|found| is_like(found, wanted)))
}

/// Such as `2 x 960 GB + 1 x 3840 GB`, or only their number.
fn listed(disks: &[Option<u64>]) -> String {
    let mut sizes = Vec::from_iter(disks.iter().flatten().map(|bytes| (*bytes as f64 / 1e8).round() / 10.0));
    sizes.sort_by(f64::total_cmp);
    let kinds =
        sizes.chunk_by(|one, other| one == other).map(|same| format!("{} x {} GB", same.len(), same[0]));
    kinds.reduce(|one, other| format!("{one} + {other}")).unwrap_or(disks.len().to_string())
}

/// The node's ports that its machine lacks.
fn missing_ports(draft: &Draft, node: &Node, report: &Inspected) -> Option<Difference> {
    let found = BTreeSet::from_iter(found_ports(&report.inventory).into_iter().map(|port| port.address));
    let ports = node.ports(draft.fleet).map(|port| port.settings.address.as_str());
    let is_ordered = |address| node.intake.as_ref().is_none_or(|it| !it.found_ports.contains(address));
    let missing = Vec::from_iter(ports.filter(|address| is_ordered(*address) && !found.contains(*address)));
    let found = found.into_iter().take(8).reduce(|one, other| format!("{one} {other}"));
    (!missing.is_empty()).then(|| Difference {
        what: "MAC addresses",
        ordered: missing.join(" "),
        found,
        is_plain: false,
    })
}

fn check_disk_health(report: &Inspected) -> Result<(), Evidence> {
    let failure = items(&report.inventory["disks"]).find_map(|disk| {
        let (name, why) = (disk["name"].as_str()?, disk["health"]["failure"].as_str()?);
        Some(format!(
            "{name} reports that {why}. Its serial number is {}.",
            disk["serial"].as_str().unwrap_or("unknown")
        ))
    });
    failure.map_or(Ok(()), |detail| Err(Evidence::new(Cause::DiskFailed, detail)))
}
