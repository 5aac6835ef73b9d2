//! What a check of an image is asked, and what it finds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::hardware::BootMode;
use crate::{Chooser, ImageUrl};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageSource {
    pub url: ImageUrl,
    /// As the user gave it: a digest in any published form, or the URL of a file of digests.
    pub checksum: Option<String>,
    pub checksum_chooser: Chooser,
}

impl ImageSource {
    /// One chooser chose both.
    pub fn new(url: ImageUrl, checksum: Option<String>) -> Self {
        Self { checksum_chooser: url.chooser(), url, checksum }
    }
}

/// Told by content, never by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ImageFormat {
    Iso,
    Qcow2,
    /// A whole disk.
    Raw,
    Gzip,
    Xz,
    Zstd,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckedImage {
    pub format: ImageFormat,
    /// `None` if the server does not say and the image was not read to its end.
    pub size_bytes: Option<u64>,
    /// Changes when the content does: `sha256:<hex>` or the like for an image that was read whole,
    /// else `probe:<hex>`, a hash of its first bytes, its size and the server's validator.
    pub digest: String,
    /// Set if a disk image cannot boot in the other mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_boots_by: Option<BootMode>,
}
