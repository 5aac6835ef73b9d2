//! Keeps a roster's secrets out of the fields that are stored and shown as they are.

use ironlease_types::names::quoted;
use ironlease_types::secret::find_secret;
use serde_json::{Map, Value, json};

/// The fields of a node whose secrets a conductor seals and masks.
const GUARDED: [&str; 2] = ["driver_info", "instance_info"];

/// The path of the first secret in any other field of a record, and what to say of it.
pub fn find_exposed(fields: &Map<String, Value>) -> Option<(String, String)> {
    let mut open = fields.iter().filter(|(field, _)| !GUARDED.contains(&field.as_str()));
    let path = open.find_map(|(field, value)| find_secret(&json!({field: value})))?;
    // A key that lacks the space after its colon has the secret in it.
    let path = path[1..].split([':', '=']).next().unwrap_or_default().to_owned();
    let message = format!(
        "{} seems to hold a secret, and would be stored and shown unmasked; move it to driver_info, \
         remove it, or reword it if it is none",
        quoted(&path)
    );
    Some((path, message))
}
