//! What one request may cost.

use std::cell::Cell;

pub(crate) use ironlease_types::json::fits_depth;
use serde_json::Value;

use crate::error::{Result, refuse};

pub const TEMPLATE_BYTES: usize = 512 << 10;
/// The template, files, environment and parameters together.
pub const SOURCE_BYTES: usize = 640 << 10;
/// Templates below the main one.
pub const TEMPLATE_NESTING: usize = 5;
/// Lists and maps inside one another, in a document or a value.
pub const DEPTH: usize = 40;
/// Lists and maps in one document. Each takes over a kilobyte, and can be written in two bytes.
pub const COLLECTIONS: usize = 40_000;
/// After flattening; groups and nested templates count too.
pub const RESOURCES: usize = 2000;
pub const NAME_BYTES: usize = 255;
/// One serialised [`crate::Definition`].
pub const DEFINITION_BYTES: usize = 128 << 10;
/// The memory that the anchors and aliases of one document may add.
pub const ALIAS_BYTES: usize = 4 << 20;
/// The memory of one evaluated value.
pub const VALUE_BYTES: usize = 8 << 20;
/// All that one compilation or evaluation builds or scans.
pub const WORK_BYTES: usize = 128 << 20;
/// One compiled `allowed_pattern`.
pub const REGEX_BYTES: usize = 256 << 10;
/// Functions and conditions inside one another.
pub const CALL_DEPTH: usize = 100;

/// Roughly the memory of an empty value and of an empty map.
pub(crate) const NODE_WEIGHT: usize = 32;
pub(crate) const MAP_WEIGHT: usize = 256;

/// Work is paid for before it is done, so that no template can multiply a small input without bound.
pub(crate) struct Budget(Cell<usize>);

impl Budget {
    pub fn new() -> Self {
        Self(Cell::new(WORK_BYTES))
    }

    pub fn spend(&self, bytes: usize) -> Result<()> {
        let Some(left) = self.0.get().checked_sub(bytes) else {
            return refuse!(
                "evaluation exceeds the limit of {} MiB of work; repeat less, or use smaller values",
                WORK_BYTES >> 20
            );
        };
        self.0.set(left);
        Ok(())
    }

    /// Pays for one value.
    pub fn hold(&self, weight: usize) -> Result<()> {
        check_weight(weight)?;
        self.spend(weight)
    }

    pub fn copy(&self, value: &Value) -> Result<Value> {
        self.hold(weight(value))?;
        Ok(value.clone())
    }
}

pub(crate) fn check_weight(weight: usize) -> Result<()> {
    if weight > VALUE_BYTES {
        return refuse!("a value exceeds the limit of {} MiB; make it smaller", VALUE_BYTES >> 20);
    }
    Ok(())
}

pub(crate) fn weight(value: &Value) -> usize {
    match value {
        Value::String(text) => NODE_WEIGHT + text.len(),
        Value::Array(items) => NODE_WEIGHT + items.iter().map(weight).sum::<usize>(),
        Value::Object(map) => {
            MAP_WEIGHT + map.iter().map(|(key, item)| NODE_WEIGHT + key.len() + weight(item)).sum::<usize>()
        }
        _ => NODE_WEIGHT,
    }
}

pub(crate) fn check_depth(value: &Value) -> Result<()> {
    if fits_depth(value, DEPTH) { Ok(()) } else { too_deep() }
}

pub(crate) fn too_deep<T>() -> Result<T> {
    refuse!("lists, maps and functions nest beyond the limit of {DEPTH} levels; flatten them")
}
