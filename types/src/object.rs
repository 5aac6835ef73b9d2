//! A user's JSON object, kept as text: a parsed map costs ten times the memory, and most are only
//! ever sent back.

use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::Refusal;
use crate::json::fits_depth;

#[derive(Clone, Debug, Default)]
pub struct Object(Option<Arc<RawValue>>);

impl Object {
    pub const MAX_BYTES: usize = 64 * 1024;
    /// Far enough under the parser's own limit that the record around it can always be read back.
    pub const MAX_DEPTH: usize = 32;

    /// `field` names the object in a refusal.
    pub fn new(field: &str, map: &Map<String, Value>) -> Result<Self, Refusal> {
        if map.is_empty() {
            return Ok(Self(None));
        }
        if !map.values().all(|value| fits_depth(value, Self::MAX_DEPTH - 1)) {
            return Err(Refusal::invalid(format!(
                "{field} is nested more than {} levels deep. Flatten it.",
                Self::MAX_DEPTH
            )));
        }
        match serde_json::value::to_raw_value(map) {
            Ok(text) if text.get().len() <= Self::MAX_BYTES => Ok(Self(Some(text.into()))),
            _ => Err(Refusal::invalid(format!(
                "{field} is larger than {} bytes. Keep bulk data elsewhere and store its URL.",
                Self::MAX_BYTES
            ))),
        }
    }

    pub fn to_map(&self) -> Map<String, Value> {
        serde_json::from_str(self.text()).unwrap_or_default()
    }

    pub fn text(&self) -> &str {
        self.0.as_deref().map_or("{}", RawValue::get)
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(text) => text.serialize(serializer),
            None => serializer.serialize_map(Some(0))?.end(),
        }
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        Ok(Self((text.get() != "{}").then(|| text.into())))
    }
}
