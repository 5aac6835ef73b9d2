//! Refuses a `#cloud-config` that cloud-init would pass over, leaving a machine that runs and is not set up.

use std::collections::BTreeMap;

use ironlease_types::{Evidence, invalid_field};
use serde::de::IgnoredAny;

/// The parser has the grammar of cloud-init's. Its own message could quote a secret, so only the place is given.
pub(crate) fn check_user_data(field: &str, user_data: Option<&str>) -> Result<(), Evidence> {
    let is_config = |text: &&str| {
        text.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case("#cloud-config"))
    };
    let Some(config) = user_data.filter(is_config) else { return Ok(()) };
    serde_norway::from_str::<Option<BTreeMap<String, IgnoredAny>>>(config).map(drop).map_err(|error| {
        let place =
            error.location().map(|place| format!(" at line {}, column {}", place.line(), place.column()));
        invalid_field(
            field,
            &format!("has a #cloud-config that is not a YAML mapping{}", place.unwrap_or_default()),
        )
    })
}
