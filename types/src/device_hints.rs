//! Ironic's hints that choose a disk, as in `root_device`. A conductor checks them, and an agent follows them.

use std::cmp::Ordering;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::agent::{Error, ErrorKind, Result};
use crate::names::{parse_flag, quoted};

const TEXT_FACTS: [&str; 10] = [
    "name",
    "model",
    "vendor",
    "serial",
    "wwn",
    "wwn_with_extension",
    "wwn_vendor_extension",
    "hctl",
    "by_path",
    "tran",
];

type Test<T> = Box<dyn Fn(&T) -> bool>;

/// A test of one fact about a disk.
pub enum DeviceHint {
    /// In GiB.
    Size(Test<f64>),
    Rotational(bool),
    /// The fact's name in an inventory, and a test of its text in lower case.
    Text(&'static str, Test<String>),
}

pub fn parse(hints: &Value) -> Result<Vec<DeviceHint>> {
    let hints = hints.as_object().ok_or_else(|| invalid("root_device", "an object"))?;
    hints.iter().map(|(name, value)| parse_hint(name, value)).collect()
}

/// The entries of `skip_block_devices`.
pub fn skipped(list: &Value) -> Result<&[Value]> {
    match list {
        Value::Null => Ok(&[]),
        Value::Array(skipped) => Ok(skipped),
        _ => Err(invalid("skip_block_devices", "a list of hints")),
    }
}

fn parse_hint(name: &str, value: &Value) -> Result<DeviceHint> {
    let expression = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let (hint, expected) = match (name, TEXT_FACTS.into_iter().find(|fact| *fact == name)) {
        ("size", _) => (
            size_test(&expression).map(DeviceHint::Size),
            "a positive number of GiB, with or without an operator",
        ),
        ("rotational", _) => (parse_flag(&expression).map(DeviceHint::Rotational), "true or false"),
        (_, Some(fact)) => (
            value.as_str().and_then(text_test).map(|test| DeviceHint::Text(fact, test)),
            "text that is not empty",
        ),
        (_, None) => {
            return Err(invalid(
                name,
                &format!("replaced by one of size, rotational, {}", TEXT_FACTS.join(", ")),
            ));
        }
    };
    hint.ok_or_else(|| invalid(name, expected))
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
    ErrorKind::BadParameters.because(format!("The device hint \"{}\" must be {expected}.", quoted(name)))
}
