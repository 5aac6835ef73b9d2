//! Computes the digest of a file as it streams by.

use ironlease_types::{Algorithm, Digest};
use md5::{Digest as _, Md5};
use ring::digest::{self, Context};

pub struct Hasher {
    algorithm: Algorithm,
    state: State,
}

/// ring's assembly is quick at any optimisation level, but has no md5.
enum State {
    Md5(Md5),
    Sha(Box<Context>),
}

impl Hasher {
    pub fn new(algorithm: Algorithm) -> Self {
        let sha = |algorithm| State::Sha(Box::new(Context::new(algorithm)));
        let state = match algorithm {
            Algorithm::Md5 => State::Md5(Md5::new()),
            Algorithm::Sha1 => sha(&digest::SHA1_FOR_LEGACY_USE_ONLY),
            Algorithm::Sha256 => sha(&digest::SHA256),
            Algorithm::Sha384 => sha(&digest::SHA384),
            Algorithm::Sha512 => sha(&digest::SHA512),
        };
        Self { algorithm, state }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match &mut self.state {
            State::Md5(state) => state.update(bytes),
            State::Sha(state) => state.update(bytes),
        }
    }

    pub fn finish(self) -> Digest {
        let hex = match self.state {
            State::Md5(state) => hex::encode(state.finalize()),
            State::Sha(state) => hex::encode(state.finish()),
        };
        Digest { algorithm: self.algorithm, hex }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_hashed_with_the_algorithm_of_its_length() {
        for (digits, start_for_abc) in
            [(32, "90015098"), (40, "a9993e36"), (64, "ba7816bf"), (96, "cb00753f"), (128, "ddaf35a1")]
        {
            let mut hasher = Hasher::new(Digest::bare(&"0".repeat(digits)).unwrap().algorithm);
            hasher.update(b"abc");
            assert!(hasher.finish().hex.starts_with(start_for_abc), "{digits} digits");
        }
    }
}
