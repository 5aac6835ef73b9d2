//! Reads values from a node's `driver_info`. No message quotes one: a secret may be in the wrong key.

use ironlease_types::hardware::CHECK_IDENTITY;
use ironlease_types::names::parse_flag;
use ironlease_types::{Cause, Evidence};
use serde_json::{Map, Value};

const MAX_VALUE_BYTES: usize = 2048;

/// A key of every driver that has a BMC.
pub const IDENTITY_PROPERTY: (&str, &str) = (
    CHECK_IDENTITY,
    "false for a machine whose UUID and serial number are not its own. Default true. Optional.",
);

pub fn invalid(key: &str, problem: &str) -> Evidence {
    Evidence::new(Cause::DriverInfoInvalid, format!("driver_info.{key} {problem}."))
}

/// Clients turn `1234` and `true` on a command line into JSON of that type, so any scalar is text.
pub fn text(info: &Map<String, Value>, key: &str) -> Result<Option<String>, Evidence> {
    match info.get(key) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) if text.len() > MAX_VALUE_BYTES => {
            Err(invalid(key, &format!("is longer than {MAX_VALUE_BYTES} bytes")))
        }
        Some(Value::String(text)) => Ok(Some(text.clone())),
        Some(scalar @ (Value::Bool(_) | Value::Number(_))) => Ok(Some(scalar.to_string())),
        Some(Value::Array(_) | Value::Object(_)) => Err(invalid(key, "must not be a list or an object")),
    }
}

pub fn trimmed(info: &Map<String, Value>, key: &str) -> Result<Option<String>, Evidence> {
    Ok(text(info, key)?.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
}

pub fn flag(info: &Map<String, Value>, key: &str, default: bool) -> Result<bool, Evidence> {
    let value = trimmed(info, key)?.map_or(Some(default), |text| parse_flag(&text));
    value.ok_or_else(|| invalid(key, "must be true or false"))
}
