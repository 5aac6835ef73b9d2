//! The digest that a download must have.

use md5::{Digest, Md5};
use ring::digest::{self, Context};

use crate::error::{ErrorKind, Result};

#[derive(Clone)]
pub struct Checksum {
    algorithm: &'static str,
    expected: Vec<u8>,
    hasher: Hasher,
}

/// ring's assembly is quick at any optimisation level, but has no md5.
#[derive(Clone)]
enum Hasher {
    Md5(Md5),
    Sha(Box<Context>),
}

impl Checksum {
    /// Without an algorithm, the number of digits tells it.
    pub fn new(algorithm: Option<&str>, digits: &str) -> Result<Self> {
        let invalid = || {
            ErrorKind::BadParameters.because(
                "A checksum must be the hex digits of an md5, sha1, sha256, sha384 or sha512, \
                 and agree with the algorithm named for it.",
            )
        };
        let expected = hex::decode(digits.trim()).map_err(|_| invalid())?;
        let sha = |algorithm| Hasher::Sha(Box::new(Context::new(algorithm)));
        let (name, hasher) = match expected.len() {
            16 => ("md5", Hasher::Md5(Md5::new())),
            20 => ("sha1", sha(&digest::SHA1_FOR_LEGACY_USE_ONLY)),
            32 => ("sha256", sha(&digest::SHA256)),
            48 => ("sha384", sha(&digest::SHA384)),
            64 => ("sha512", sha(&digest::SHA512)),
            _ => return Err(invalid()),
        };
        if algorithm.is_some_and(|algorithm| !algorithm.eq_ignore_ascii_case(name)) {
            return Err(invalid());
        }
        Ok(Self { algorithm: name, expected, hasher })
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        match &mut self.hasher {
            Hasher::Md5(hasher) => hasher.update(bytes),
            Hasher::Sha(hasher) => hasher.update(bytes),
        }
    }

    pub(super) fn verify(self) -> Result<()> {
        let found = match self.hasher {
            Hasher::Md5(hasher) => hasher.finalize().to_vec(),
            Hasher::Sha(hasher) => hasher.finish().as_ref().to_vec(),
        };
        if found == self.expected {
            return Ok(());
        }
        Err(ErrorKind::Checksum.because(format!(
            "The image's {} is {}, not {}. The checksum must be that of the file as it is served.",
            self.algorithm,
            hex::encode(found),
            hex::encode(self.expected)
        )))
    }
}
