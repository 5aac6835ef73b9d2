//! Conversions that templates rely on because Heat is written in Python.

use ironlease_types::json::escape;
use ironlease_types::names::parse_flag;
use serde_json::{Number, Value};

/// A value as it appears inside a string: `True`, nothing for null, JSON for lists and maps.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Bool(true) => "True".to_owned(),
        Value::Bool(false) => "False".to_owned(),
        Value::String(text) => text.clone(),
        _ => json(value),
    }
}

/// JSON with Python's spacing and ASCII escapes, so that digests of it match Heat's.
pub fn json(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(json).collect::<Vec<_>>().join(", ")),
        Value::Object(map) => {
            let entry = |(key, item): (&String, _)| format!("{}: {}", json(&key.as_str().into()), json(item));
            format!("{{{}}}", map.iter().map(entry).collect::<Vec<_>>().join(", "))
        }
        _ => escape(&value.to_string(), |c| !c.is_ascii()),
    }
}

pub fn number(value: &Value) -> Option<Number> {
    match value {
        Value::Number(number) => Some(number.clone()),
        Value::String(text) => match text.trim().parse::<i64>() {
            Ok(integer) => Some(integer.into()),
            Err(_) => Number::from_f64(text.trim().parse().ok()?),
        },
        _ => None,
    }
}

pub fn integer(value: &Value) -> Option<i64> {
    let number = number(value)?;
    let whole = || number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 1e15);
    number.as_i64().or_else(|| whole().map(|float| float as i64))
}

pub fn boolean(value: &Value) -> Option<bool> {
    parse_flag(&text(value))
}

/// A position in a list; negative ones count from the end.
pub fn index(key: &Value, len: usize) -> Option<usize> {
    let index = integer(key)?;
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 { len.checked_sub(distance) } else { Some(distance).filter(|index| *index < len) }
}

pub fn child<'a>(value: &'a Value, key: &Value) -> Option<&'a Value> {
    match value {
        Value::Array(items) => items.get(index(key, items.len())?),
        _ => value.get(text(key)),
    }
}

/// Equality under which 1 and 1.0 are the same.
pub fn equal(a: &Value, b: &Value) -> bool {
    a == b || (a.is_number() && b.is_number() && (a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64())
}

pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => false,
    }
}
