//! A checksum as a user gives it.

use std::fmt;

use strum::{Display, FromRepr};

use crate::{Cause, Chooser, Evidence, ImageUrl};

/// A hash function, with the number of its hex digits. They are in the order of their strength.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, FromRepr)]
#[strum(serialize_all = "lowercase")]
pub enum Algorithm {
    Md5 = 32,
    Sha1 = 40,
    Sha256 = 64,
    Sha384 = 96,
    Sha512 = 128,
}

/// The hash of a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Digest {
    pub algorithm: Algorithm,
    /// In lower case.
    pub hex: String,
}

impl Digest {
    pub fn bare(hex: &str) -> Option<Self> {
        let algorithm = Algorithm::from_repr(hex.len())?;
        hex.bytes()
            .all(|digit| digit.is_ascii_hexdigit())
            .then(|| Self { algorithm, hex: hex.to_lowercase() })
    }

    /// Takes `SHA256`, `sha-256` and OpenSSL's `SHA2-256` alike.
    pub fn labelled(label: &str, hex: &str) -> Option<Self> {
        let label = label.trim().to_ascii_lowercase().replace("sha2-", "sha").replace(['-', '_'], "");
        Self::bare(hex.trim()).filter(|digest| digest.algorithm.to_string() == label)
    }

    /// Bare, or as `algorithm:hex`.
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once(':') {
            Some((label, hex)) => Self::labelled(label, hex),
            None => Self::bare(text),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm, self.hex)
    }
}

/// A digest, or the URL of a file of digests.
pub enum Checksum {
    Digest(Digest),
    File(ImageUrl),
}

impl Checksum {
    pub fn parse(text: &str, chooser: Chooser) -> Result<Self, Evidence> {
        let invalid = |detail: &str| Evidence::new(Cause::ChecksumInvalid, detail);
        let text = text.trim();
        if text.contains("://") {
            return text
                .parse()
                .and_then(|url: ImageUrl| url.chosen_by(chooser))
                .map(Self::File)
                .map_err(|why| invalid(&format!("The checksum's URL {why}.")));
        }
        Digest::parse(text).map(Self::Digest).ok_or_else(|| {
            invalid(
                "The checksum is neither a URL nor the hex digits of an md5 (32), sha1 (40), sha256 (64), \
                 sha384 (96) or sha512 (128), bare or after that name and a colon.",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_is_a_digest_or_a_url() {
        let hex = |digits: usize| "aB".repeat(digits / 2);
        for (text, is_valid) in [
            (format!(" {}\r\n", hex(64)), true),
            (format!("SHA-512: {}", hex(128)), true),
            ("https://images.example/SHA256SUMS".into(), true),
            (format!("sha512:{}", hex(64)), false),
            (format!("sha3-256:{}", hex(64)), false),
            (hex(62), false),
            ("é".repeat(32), false),
            ("file:///SHA256SUMS".into(), false),
            (String::new(), false),
        ] {
            assert_eq!(Checksum::parse(&text, Chooser::Admin).is_ok(), is_valid, "{text}");
        }
    }
}
