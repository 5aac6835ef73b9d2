//! The memory that JSON will take once it is parsed, which can be a hundred times its length.

use axum::http::StatusCode;

use crate::error::ApiError;

const MAX_COLLECTIONS: usize = 40_000;
const MAX_VALUES: usize = 200_000;
/// The parser goes no deeper, and says so itself.
const PARSER_DEPTH: usize = 128;
/// A B-tree's node, which even one member needs.
const OBJECT_BYTES: usize = 640;
const LIST_BYTES: usize = 128;
/// The bytes of one value, with its key and the slack of a list that has grown.
const VALUE_BYTES: usize = 96;

/// The most bytes that it takes once parsed. It counts punctuation, and leaves errors to the parser.
pub fn weigh(json: &[u8]) -> Result<usize, ApiError> {
    let (mut objects, mut lists, mut commas, mut depth) = (0, 0, 0, 0_usize);
    let (mut bytes, mut is_in_string) = (json.iter(), false);
    while let Some(byte) = bytes.next().filter(|_| depth <= PARSER_DEPTH) {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            _ if is_in_string => {}
            b'{' => (objects, depth) = (objects + 1, depth + 1),
            b'[' => (lists, depth) = (lists + 1, depth + 1),
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => commas += 1,
            _ => {}
        }
    }
    let values = objects + lists + commas;
    if objects + lists > MAX_COLLECTIONS || values > MAX_VALUES {
        let message = format!(
            "The body has more than {MAX_COLLECTIONS} objects and lists, or {MAX_VALUES} values. Send less."
        );
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message));
    }
    Ok(json.len() + objects * OBJECT_BYTES + lists * LIST_BYTES + values * VALUE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_punctuation_outside_strings_counts() {
        let objects = "{},".repeat(MAX_COLLECTIONS);
        for (json, is_refused) in [
            (format!("[{objects}0]"), true),
            (format!(r#"["\\",{objects}0]"#), true),
            (format!("[{}0]", "0,".repeat(MAX_VALUES)), true),
            (format!(r#"["{objects}"]"#), false),
            (format!(r#"["\"{objects}"]"#), false),
        ] {
            assert_eq!(weigh(json.as_bytes()).is_err(), is_refused, "{json:.20}");
        }
    }
}
