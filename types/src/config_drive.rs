//! The forms in which a client can give a config drive.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};

use crate::{Evidence, ImageUrl, Sealed, invalid_field};

pub const CONFIG_DRIVE: &str = "instance_info.configdrive";
/// As it is stored. The node's record is written with it at every step.
pub const MAX_PACKED_CHARS: usize = 256 << 10;
/// How a zstd frame begins, in base64.
pub const COMPACT_START: &str = "KLUv/";
const KEY: &str = "configdrive";

/// The rest of an object that has a packed drive, which has a limit of its own.
pub(crate) fn without_packed(info: &Map<String, Value>) -> Option<Map<String, Value>> {
    info.get(KEY)?.as_str().filter(|text| text.len() <= MAX_PACKED_CHARS)?;
    Some(
        info.iter().filter(|(key, _)| *key != KEY).map(|(key, value)| (key.clone(), value.clone())).collect(),
    )
}

/// For an object as JSON.
pub(crate) fn has_compact(info: &str) -> bool {
    info.match_indices(r#""configdrive":""#)
        .any(|(at, key)| info[at + key.len()..].starts_with(COMPACT_START))
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConfigDrive {
    /// A JSON object of `meta_data`, `network_data`, `vendor_data` and `user_data`.
    Parts(Sealed),
    /// A file system image, in gzip and then base64.
    Packed(Sealed),
    /// The same in zstd, as a large one is stored.
    Compact(Sealed),
    /// Of a packed one. Only an agent fetches it.
    Url(ImageUrl),
}

impl ConfigDrive {
    pub fn requested(instance_info: &Map<String, Value>) -> Result<Option<Self>, Evidence> {
        instance_info.get("configdrive").filter(|drive| !drive.is_null()).map(Self::parse).transpose()
    }

    pub fn parse(drive: &Value) -> Result<Self, Evidence> {
        let is_part = |(key, value): (&String, &Value)| match key.as_str() {
            "meta_data" | "network_data" | "vendor_data" => value.is_object() || value.is_null(),
            "user_data" => !value.is_number() && !value.is_boolean(),
            _ => false,
        };
        match drive {
            Value::Object(parts) if parts.iter().all(is_part) => return Ok(Self::Parts(Sealed::of(drive))),
            Value::String(url) if url.contains("://") => {
                return url
                    .trim()
                    .parse()
                    .map(Self::Url)
                    .map_err(|why| invalid_field(CONFIG_DRIVE, &why.to_string()));
            }
            Value::String(text) if text.starts_with(COMPACT_START) => {
                return Ok(Self::Compact(Sealed::new(text)));
            }
            Value::String(text) => {
                let text: String = text.split_whitespace().collect();
                if STANDARD.decode(&text).is_ok_and(|bytes| bytes.starts_with(b"\x1f\x8b")) {
                    return Ok(Self::Packed(Sealed::new(&text)));
                }
            }
            _ => {}
        }
        Err(invalid_field(
            CONFIG_DRIVE,
            "is not a JSON object of meta_data, network_data, vendor_data and user_data, nor an image in \
             gzip and base64, nor the URL of one",
        ))
    }
}
