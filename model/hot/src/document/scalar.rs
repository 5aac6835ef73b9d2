//! Unquoted scalars, by the YAML 1.1 rules that Heat follows.
//!
//! Dates stay text, as in Heat. So do base-60 numbers, which would mangle MAC addresses.

use serde_json::{Number, Value};

pub fn resolve(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    }
}

/// Only a value that would be written the same again is taken for one: `0123` may be a password.
pub fn resolve_without_loss(text: &str) -> Value {
    let value = resolve(text);
    let rewritten = value.to_string();
    if value.is_null() || rewritten == text { value } else { text.into() }
}

fn number(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let digits = unsigned.replace('_', "");
    if digits.contains('.') {
        let exponent_is_signed =
            digits.split_once(['e', 'E']).is_none_or(|(_, exponent)| exponent.starts_with(['-', '+']));
        let float = digits.parse::<f64>().ok().filter(|_| exponent_is_signed)?;
        return Number::from_f64(float * f64::from(sign));
    }
    let (radix, digits) = [("0x", 16), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| {
            Some((radix, digits.strip_prefix(prefix).filter(|rest| !rest.is_empty())?))
        })
        .unwrap_or((10, &digits));
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    Number::from_i128(i128::from(magnitude) * i128::from(sign))
}
