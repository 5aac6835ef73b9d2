//! A BMC's address, in one spelling.

use serde_json::{Map, Value};

/// In `driver_info`. False for a machine whose firmware reports an identity that is not its own.
pub const CHECK_IDENTITY: &str = "check_identity";
/// In `driver_info`. False for a machine that starts, under Secure Boot, files that look unsigned to a conductor.
pub const CHECK_SIGNATURES: &str = "check_signatures";

/// Where a machine's BMC is, however that was spelt.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BmcAddress {
    pub bmc: String,
    /// `None` stands for the BMC's only system.
    pub system: Option<String>,
}

pub fn folded_text(info: &Map<String, Value>, key: &str) -> Option<String> {
    let text = match info.get(key)? {
        Value::String(text) => text.trim().to_lowercase(),
        Value::Null => return None,
        other => other.to_string(),
    };
    (!text.is_empty()).then_some(text)
}
