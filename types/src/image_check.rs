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
    Bzip2,
}

/// Offset and bytes, for an ISO 9660 and a UDF file system.
const ISO_SIGNATURES: &[(usize, &[u8])] = &[(32769, b"CD001"), (32769, b"BEA01")];
const RAW_SIGNATURES: &[(usize, &[u8])] = &[
    (510, b"\x55\xaa"), // MBR, or FAT
    (512, b"EFI PART"),
    (4096, b"EFI PART"),
    (1080, b"\x53\xef"), // ext2 to ext4
    (0, b"XFSB"),
    (0, b"hsqs"), // SquashFS
];

impl ImageFormat {
    /// The format of a file with this start. ISO comes first, because a hybrid ISO has a partition table too.
    pub fn of(start: &[u8]) -> Option<Self> {
        let has = |&(at, bytes): &(usize, &[u8])| start.get(at..).is_some_and(|rest| rest.starts_with(bytes));
        let iso = ISO_SIGNATURES.iter().any(has).then_some(Self::Iso);
        iso.or(Self::of_container(start)).or(RAW_SIGNATURES.iter().any(has).then_some(Self::Raw))
    }

    /// The format of a file that packs a disk, which its first six bytes tell.
    pub fn of_container(start: &[u8]) -> Option<Self> {
        match start {
            [b'Q', b'F', b'I', 0xfb, ..] => Some(Self::Qcow2),
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Self::Bzip2),
            // The second is a skippable frame, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckedImage {
    pub format: ImageFormat,
    /// `None` if the server does not say and the image was not read to its end.
    pub size_bytes: Option<u64>,
    /// Changes when the content does: `sha256:<hex>` or the like for an image that was read whole,
    /// else `probe:<hex>`, a hash of its first bytes, its size, its path and the server's validator.
    pub digest: String,
    #[serde(flatten)]
    pub needs: ImageNeeds,
}

/// What an image asks of a machine. Each is unset if it asks nothing, or if that is not known.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageNeeds {
    pub architecture: Option<Architecture>,
    /// Set if it cannot boot in the other mode.
    pub only_boots_by: Option<BootMode>,
    /// Whether its boot loader, or a kernel itself, has a signature. Without one it needs Secure Boot off.
    pub is_signed: Option<bool>,
    /// What a disk image takes once it is unpacked.
    pub disk_bytes: Option<u64>,
    /// It is ironlease-agent's, which is told its network on its kernel line.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub is_own_agent: bool,
}

impl ImageNeeds {
    /// Takes from `other` what this leaves unset.
    pub fn or(self, other: Self) -> Self {
        Self {
            architecture: self.architecture.or(other.architecture),
            only_boots_by: self.only_boots_by.or(other.only_boots_by),
            is_signed: self.is_signed.or(other.is_signed),
            disk_bytes: self.disk_bytes.or(other.disk_bytes),
            is_own_agent: self.is_own_agent || other.is_own_agent,
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    strum::EnumString,
)]
#[strum(ascii_case_insensitive)]
pub enum Architecture {
    #[serde(rename = "x86_64", alias = "amd64")]
    #[strum(to_string = "x86_64", serialize = "amd64")]
    X86_64,
    #[serde(rename = "aarch64", alias = "arm64")]
    #[strum(to_string = "aarch64", serialize = "arm64")]
    Aarch64,
}
