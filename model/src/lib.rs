//! Records and pure decisions. No I/O, no clock, no async.

pub mod hardware;
pub mod image_check;
pub mod image_url;
pub mod verdict;

/// Fields of a stored record that a later release wrote. They are written back unchanged.
pub type Unknown = std::collections::BTreeMap<String, serde_json::Value>;
