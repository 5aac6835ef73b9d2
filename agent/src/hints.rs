//! Chooses disks by Ironic's root device hints.

use std::cmp::Ordering;

use ironlease_types::agent::{Error, ErrorKind, Result};
use ironlease_types::names::parse_flag;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::inventory::DiskFacts;

const GIB: u64 = 1 << 30;
/// Without hints, smaller disks are taken for sticks and cards.
const MIN_USUAL_ROOT_BYTES: u64 = 4 * GIB;

/// The disks that the node's `skip_block_devices` leaves to the agent.
pub fn usable_disks(node: &Value, mut disks: Vec<DiskFacts>) -> Result<Vec<DiskFacts>> {
    let skipped = match &node["properties"]["skip_block_devices"] {
        Value::Null => return Ok(disks),
        Value::Array(skipped) => skipped,
        _ => return Err(invalid("skip_block_devices", "a list of hints")),
    };
    for hints in skipped {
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
fn matches(disk: &DiskFacts, tests: &[Test<DiskFacts>]) -> bool {
    disk.paths().any(|path| tests.iter().all(|test| test(path)))
}

type Test<T> = Box<dyn Fn(&T) -> bool>;

fn parse(hints: &Value) -> Result<Vec<Test<DiskFacts>>> {
    let hints = hints.as_object().ok_or_else(|| invalid("root_device", "an object"))?;
    hints.iter().map(|(name, value)| parse_hint(name, value)).collect()
}

fn parse_hint(name: &str, value: &Value) -> Result<Test<DiskFacts>> {
    let expression = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let fact: fn(&DiskFacts) -> Option<&String> = match name {
        "size" => {
            let test = size_test(&expression)
                .ok_or_else(|| invalid(name, "a positive number of GiB, with or without an operator"))?;
            return Ok(Box::new(move |disk| test(&(disk.size as f64 / GIB as f64))));
        }
        "rotational" => {
            let wanted = parse_flag(&expression).ok_or_else(|| invalid(name, "true or false"))?;
            return Ok(Box::new(move |disk| disk.rotational == wanted));
        }
        "name" => |disk| Some(&disk.name),
        "model" => |disk| disk.model.as_ref(),
        "vendor" => |disk| disk.vendor.as_ref(),
        "serial" => |disk| disk.serial.as_ref(),
        "wwn" => |disk| disk.wwn.as_ref(),
        "wwn_with_extension" => |disk| disk.wwn_with_extension.as_ref(),
        "wwn_vendor_extension" => |disk| disk.wwn_vendor_extension.as_ref(),
        "hctl" => |disk| disk.hctl.as_ref(),
        "by_path" => |disk| disk.by_path.as_ref(),
        "tran" => |disk| disk.tran.as_ref(),
        _ => {
            return Err(invalid(
                name,
                "replaced by one of size, rotational, name, model, vendor, serial, wwn, \
                 wwn_with_extension, wwn_vendor_extension, hctl, by_path and tran",
            ));
        }
    };
    let test = value.as_str().and_then(text_test).ok_or_else(|| invalid(name, "text that is not empty"))?;
    Ok(Box::new(move |disk| fact(disk).is_some_and(|fact| test(&fact.trim().to_lowercase()))))
}

type Comparison = fn(Ordering) -> bool;

/// Longer operators come before those that they begin with.
const COMPARISONS: [(&str, Comparison); 6] = [
    ("==", Ordering::is_eq),
    ("!=", Ordering::is_ne),
    (">=", Ordering::is_ge),
    ("<=", Ordering::is_le),
    (">", Ordering::is_gt),
    ("<", Ordering::is_lt),
];

/// Equality is in whole GiB, since few disks are an exact number of them.
fn size_test(expression: &str) -> Option<Test<f64>> {
    let number = |text: &str| text.trim().parse::<u32>().ok().filter(|gib| *gib > 0).map(f64::from);
    let expression = expression.trim();
    if let Some(choices) = expression.strip_prefix("<or>") {
        let choices: Vec<f64> = choices.split("<or>").map(number).collect::<Option<_>>()?;
        return Some(Box::new(move |size| choices.contains(&size.floor())));
    }
    let (operator, holds, operand) = COMPARISONS
        .into_iter()
        .chain([("=", Ordering::is_ge as Comparison)])
        .find_map(|(operator, holds)| Some((operator, holds, expression.strip_prefix(operator)?)))
        .unwrap_or(("==", Ordering::is_eq, expression));
    let (operand, is_whole) = (number(operand)?, matches!(operator, "==" | "!="));
    Some(Box::new(move |size| holds(if is_whole { size.floor() } else { *size }.total_cmp(&operand))))
}

fn text_test(expression: &str) -> Option<Test<String>> {
    // Ironic percent-encodes the operands of hints that it has parsed.
    let operand = |text: &str| {
        Some(percent_decode_str(text.trim()).decode_utf8_lossy().to_lowercase())
            .filter(|text| !text.is_empty())
    };
    let expression = expression.trim();
    if let Some(choices) = expression.strip_prefix("<or>") {
        let choices: Vec<String> = choices.split("<or>").map(operand).collect::<Option<_>>()?;
        return Some(Box::new(move |fact| choices.contains(fact)));
    }
    let parts = match (expression.strip_prefix("<in>"), expression.strip_prefix("<all-in>")) {
        (Some(part), _) => vec![operand(part)?],
        (_, Some(parts)) => parts.split_whitespace().map(operand).collect::<Option<_>>()?,
        _ => {
            let (holds, rest) = COMPARISONS
                .into_iter()
                .find_map(|(operator, holds)| {
                    Some((holds, expression.strip_prefix('s')?.strip_prefix(operator)?))
                })
                .unwrap_or((Ordering::is_eq, expression));
            let operand = operand(rest)?;
            return Some(Box::new(move |fact| holds(fact.cmp(&operand))));
        }
    };
    if parts.is_empty() {
        return None;
    }
    Some(Box::new(move |fact| parts.iter().all(|part| fact.contains(part))))
}

fn invalid(name: &str, expected: &str) -> Error {
    ErrorKind::BadParameters.because(format!("The device hint {name:?} must be {expected}."))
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
