//! A rule's conditions.

use std::cmp::Ordering;
use std::net::IpAddr;

use ipnet::IpNet;
use ironlease_types::names::quoted;
use regex::bytes::{Regex, RegexBuilder};
use serde_json::{Value, json};

use super::operation::{Args, Bound, Multiple, Operation, Signature};
use super::text::{Scope, python_text};

const REGEX_BYTES: usize = 64 * 1024;

#[rustfmt::skip]
const SIGNATURES: &[Signature] = &[
    ("eq",       &["values"],            &["force_strings"], &["values"]),
    ("lt",       &["values"],            &["force_strings"], &["values"]),
    ("gt",       &["values"],            &["force_strings"], &["values"]),
    ("in-net",   &["address", "subnet"], &[],                &["address", "subnet"]),
    ("matches",  &["value", "regex"],    &[],                &["value"]),
    ("contains", &["value", "regex"],    &[],                &["value"]),
    ("one-of",   &["value"],             &["values"],        &["value"]),
    ("is-empty", &["value"],             &[],                &["value"]),
    ("is-none",  &["value"],             &[],                &["value"]),
    ("is-true",  &["value"],             &[],                &["value"]),
    ("is-false", &["value"],             &[],                &["value"]),
];

/// Its op without the `!`, and its arguments.
fn bind(condition: &Operation) -> Result<(&str, Bound), String> {
    let op = condition.op.strip_prefix('!').unwrap_or(&condition.op);
    // `["a", "b"]` can only mean the values to compare.
    let lists_values =
        matches!(op, "eq" | "lt" | "gt") && condition.args.get(0).is_some_and(|first| !first.is_array());
    let args = if lists_values { &json!([condition.args]) } else { &condition.args };
    Ok((op, Bound::new(SIGNATURES, op, args)?))
}

pub fn check(condition: &mut Operation) -> Result<(), String> {
    condition.multiple = condition.loops().then(|| condition.multiple.unwrap_or(Multiple::Any));
    let (_, bound) = bind(condition)?;
    // In a loop the pattern may depend on the item.
    bound
        .args
        .get("regex")
        .filter(|_| !condition.loops())
        .map_or(Ok(()), |regex| compile(&python_text(regex)).map(drop))
}

pub fn holds(condition: &Operation, scope: &Scope) -> Result<bool, String> {
    let (op, bound) = bind(condition)?;
    let scope = Scope { absent_is_null: op == "is-empty", ..*scope };
    let result = |item| Ok(test(op, &bound.filled(&scope, item)?, &scope)? != condition.op.starts_with('!'));
    let results = condition.items().into_iter().map(result).collect::<Result<Vec<bool>, String>>()?;
    Ok(match condition.multiple {
        // Ironic's `first` stops at the first item that holds.
        None | Some(Multiple::Any | Multiple::First) => results.contains(&true),
        Some(Multiple::All) => !results.contains(&false),
        Some(Multiple::Last) => results.last() == Some(&true),
    })
}

fn test(op: &str, args: &Args, scope: &Scope) -> Result<bool, String> {
    let arg = |name| args.get(name).unwrap_or(&Value::Null);
    let (value, text) = (arg("value"), python_text(arg("value")));
    let values = || arg("values").as_array().ok_or_else(|| format!("The values of {op} must be a list."));
    let is_chain = |wanted| {
        let as_text = *arg("force_strings") == true;
        Ok::<_, String>(values()?.windows(2).all(|pair| compare(&pair[0], &pair[1], as_text) == Some(wanted)))
    };
    let is_word = |words: [&str; 2]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let finds = |pattern: String| {
        // Matching costs the pattern's size times the text's.
        scope.budget.spend(REGEX_BYTES / 8 + text.len() * 256)?;
        Ok::<_, String>(compile(&pattern)?.is_match(text.as_bytes()))
    };
    Ok(match op {
        "eq" => is_chain(Ordering::Equal)?,
        "lt" => is_chain(Ordering::Less)?,
        "gt" => is_chain(Ordering::Greater)?,
        "in-net" => in_net(&python_text(arg("address")), &python_text(arg("subnet")))?,
        "matches" => finds(format!("^(?:{})$", python_text(arg("regex"))))?,
        "contains" => finds(python_text(arg("regex")))?,
        "one-of" if arg("values").is_null() => false,
        "one-of" => values()?.iter().any(|other| compare(value, other, false) == Some(Ordering::Equal)),
        "is-empty" => ["", "None", "[]", "{}"].contains(&text.as_str()),
        "is-none" => text == "None",
        "is-true" => is_word(["true", "yes"]) || value.as_f64().is_some_and(|number| number != 0.0),
        _ => is_word(["false", "no"]) || value.is_null() || value.as_f64() == Some(0.0),
    })
}

/// A template always gives text, so beside a number it is read as one.
fn compare(a: &Value, b: &Value, as_text: bool) -> Option<Ordering> {
    let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    match (a, b) {
        _ if as_text => Some(python_text(a).cmp(&python_text(b))),
        (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
        (Value::Number(_), _) | (_, Value::Number(_)) => number(a)?.partial_cmp(&number(b)?),
        _ => (python_text(a) == python_text(b)).then_some(Ordering::Equal),
    }
}

/// What is no address, such as that of a machine without a BMC, is in no network.
fn in_net(address: &str, subnet: &str) -> Result<bool, String> {
    let subnet = subnet
        .parse::<IpNet>()
        .or_else(|_| subnet.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| format!("'{}' is not a subnet. Write it like 192.0.2.0/24.", quoted(subnet)))?;
    Ok(address.parse::<IpAddr>().is_ok_and(|address| subnet.contains(&address)))
}

fn compile(pattern: &str) -> Result<Regex, String> {
    let mut builder = RegexBuilder::new(pattern);
    builder.unicode(false).size_limit(REGEX_BYTES).dfa_size_limit(REGEX_BYTES).nest_limit(32);
    builder.build().map_err(|_| {
        format!(
            "The regex '{}' is malformed or too large, or has look-around or back-references.",
            quoted(pattern)
        )
    })
}
