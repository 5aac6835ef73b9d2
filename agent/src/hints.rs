//! Chooses disks by Ironic's root device hints.

use ironlease_types::agent::{ErrorKind, Result};
use ironlease_types::device_hints::{DeviceHint, parse, skipped};
use serde_json::{Value, json};

use crate::inventory::DiskFacts;

const GIB: u64 = 1 << 30;
/// Without hints, smaller disks are taken for sticks and cards.
const MIN_USUAL_ROOT_BYTES: u64 = 4 * GIB;

/// The disks that the node's `skip_block_devices` leaves to the agent.
pub fn usable_disks(node: &Value, mut disks: Vec<DiskFacts>) -> Result<Vec<DiskFacts>> {
    for hints in skipped(&node["properties"]["skip_block_devices"])? {
        let tests = parse(hints)?;
        disks.retain(|disk| tests.is_empty() || !matches(disk, &tests));
    }
    Ok(disks)
}

pub fn root_disk(node: &Value, disks: Vec<DiskFacts>) -> Result<DiskFacts> {
    let mut disks = usable_disks(node, disks)?;
    disks.sort_by_key(unfitness);
    let hints = ["instance_info", "properties"]
        .into_iter()
        .map(|field| &node[field]["root_device"])
        .find(|hints| !hints.is_null() && hints.as_object().is_none_or(|hints| !hints.is_empty()));
    let Some(hints) = hints else {
        let best = disks.first().map(unfitness);
        disks.retain(|disk| Some(unfitness(disk)) == best);
        let usual =
            disks.iter().filter(|disk| disk.size >= MIN_USUAL_ROOT_BYTES).min_by_key(|disk| disk.size);
        let chosen = usual.or_else(|| disks.iter().rev().max_by_key(|disk| disk.size));
        return chosen
            .cloned()
            .ok_or_else(|| ErrorKind::DeviceNotFound.because("The machine has no usable disk."));
    };
    let tests = parse(hints)?;
    disks.iter().find(|disk| matches(disk, &tests)).cloned().ok_or_else(|| {
        let seen: Vec<_> =
            disks.iter().map(|disk| format!("{} of {} GiB", disk.name, disk.size / GIB)).collect();
        ErrorKind::DeviceNotFound.because(format!(
            "No disk matches the root device hints {hints}; compare them with the node's inventory. \
             The disks are: [{}].",
            seen.join(", ")
        ))
    })
}

/// A stick, a card or persistent memory is the root disk only if no ordinary disk will do.
fn unfitness(disk: &DiskFacts) -> (bool, bool) {
    (disk.paths().all(|path| path.is_read_only), matches!(disk.tran.as_deref(), Some("usb" | "mmc" | "pmem")))
}

/// Hints may describe a disk by any one of its paths.
fn matches(disk: &DiskFacts, hints: &[DeviceHint]) -> bool {
    let holds = |disk: &DiskFacts, hint: &DeviceHint| match hint {
        DeviceHint::Size(test) => test(&(disk.size as f64 / GIB as f64)),
        DeviceHint::Rotational(wanted) => disk.rotational == *wanted,
        DeviceHint::Text(fact, test) => {
            json!(disk)[fact].as_str().is_some_and(|text| test(&text.trim().to_lowercase()))
        }
    };
    disk.paths().any(|path| hints.iter().all(|hint| holds(path, hint)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn choose(node: Value) -> std::result::Result<String, ErrorKind> {
        let disk = |name: &str, size, model: &str, rotational| DiskFacts {
            name: name.into(),
            size,
            model: Some(model.into()),
            rotational,
            ..DiskFacts::default()
        };
        let disks = vec![
            disk("stick", 2 * GIB, "Cruzer", false),
            disk("big", 900 * GIB, "ST1000 NM", true),
            disk("ssd", 100 * GIB + 5, "Samsung SSD 870", false),
        ];
        root_disk(&node, disks).map(|disk| disk.name).map_err(|error| error.kind)
    }

    #[test]
    fn hints_choose_the_first_disk_that_meets_them_all() {
        for (hints, expected) in [
            (json!({}), Ok("ssd")),
            (json!({"size": 100}), Ok("ssd")),
            (json!({"size": "= 50"}), Ok("big")),
            (json!({"size": ">= 50", "rotational": "false"}), Ok("ssd")),
            (json!({"size": "< 3"}), Ok("stick")),
            (json!({"size": "!= 2"}), Ok("big")),
            (json!({"size": "<or> 7 <or> 900"}), Ok("big")),
            (json!({"model": "samsung ssd 870"}), Ok("ssd")),
            (json!({"model": "s== st1000%20nm"}), Ok("big")),
            (json!({"model": "s!= cruzer"}), Ok("big")),
            (json!({"model": "<in> SSD 8"}), Ok("ssd")),
            (json!({"model": "<all-in> 870 samsung"}), Ok("ssd")),
            (json!({"name": "<or> none <or> ssd"}), Ok("ssd")),
            (json!({"serial": "s!= x"}), Err(ErrorKind::DeviceNotFound)),
            (json!({"size": 101}), Err(ErrorKind::DeviceNotFound)),
            (json!({"size": "-1"}), Err(ErrorKind::BadParameters)),
            (json!({"model": "<all-in>"}), Err(ErrorKind::BadParameters)),
            (json!({"colour": "red"}), Err(ErrorKind::BadParameters)),
            (json!("/dev/sda"), Err(ErrorKind::BadParameters)),
        ] {
            let chosen = choose(json!({"properties": {"root_device": hints}}));
            assert_eq!(chosen, expected.map(String::from), "{hints}");
        }
    }

    #[test]
    fn the_instance_outranks_the_node_and_skipped_disks_are_never_chosen() {
        let named = |name| json!({"root_device": {"name": name}});
        assert_eq!(
            choose(json!({"instance_info": named("big"), "properties": named("ssd")})),
            Ok("big".into())
        );
        let skipping = json!({"skip_block_devices": [{"name": "ssd"}, {"rotational": true}]});
        assert_eq!(choose(json!({"properties": skipping})), Ok("stick".into()));
    }
}
