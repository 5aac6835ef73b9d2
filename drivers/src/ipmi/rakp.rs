//! The exchange by which a console and a BMC prove that they share a password, and derive a session's keys.

use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use sha2::Sha256;

use super::packet::Keys;

/// The cipher suites that both authenticate and encrypt with algorithms that are still sound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Suite {
    #[strum(serialize = "17")]
    Sha256,
    #[strum(serialize = "3")]
    Sha1,
}

impl Suite {
    /// The best comes first.
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha1];

    /// The authentication, integrity and confidentiality records of an Open Session message.
    pub fn proposal(self) -> Vec<u8> {
        let algorithms = match self {
            Self::Sha256 => [3, 4, 1],
            Self::Sha1 => [1, 1, 1],
        };
        (0..).zip(algorithms).flat_map(|(kind, algorithm)| [kind, 0, 0, 8, algorithm, 0, 0, 0]).collect()
    }

    /// Whether the records of an Open Session message name this suite's algorithms.
    pub fn is_named_in(self, records: &[u8]) -> bool {
        let proposal = self.proposal();
        [4, 12, 20]
            .into_iter()
            .all(|at| records.get(at).map(|algorithm| algorithm & 0x3f) == Some(proposal[at]))
    }

    /// How much of an HMAC signs a packet.
    pub(super) fn signature_bytes(self) -> usize {
        match self {
            Self::Sha256 => 16,
            Self::Sha1 => 12,
        }
    }

    pub(super) fn hmac(self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        fn of<M: Mac + KeyInit>(key: &[u8], data: &[u8]) -> Vec<u8> {
            let mac = M::new_from_slice(key).expect("an HMAC takes a key of any length");
            mac.chain_update(data).finalize().into_bytes().to_vec()
        }
        match self {
            Self::Sha256 => of::<Hmac<Sha256>>(key, &parts.concat()),
            Self::Sha1 => of::<Hmac<Sha1>>(key, &parts.concat()),
        }
    }
}

/// The status codes of a session's set-up that a console or the simulator tells apart.
pub mod status {
    pub const OK: u8 = 0;
    pub const NO_RESOURCES: u8 = 0x01;
    pub const INVALID_SESSION: u8 = 0x02;
    pub const INACTIVE_SESSION: u8 = 0x08;
    pub const INVALID_ROLE: u8 = 0x09;
    pub const UNAUTHORIZED_ROLE: u8 = 0x0a;
    pub const NO_RESOURCES_FOR_ROLE: u8 = 0x0b;
    pub const UNKNOWN_NAME: u8 = 0x0d;
    pub const WRONG_PROOF: u8 = 0x0f;
    pub const NO_SUITE_MATCHES: u8 = 0x11;
}

/// What both sides know once the first two messages have passed.
#[derive(Clone)]
pub struct Exchange {
    pub suite: Suite,
    pub console_id: [u8; 4],
    pub bmc_id: [u8; 4],
    pub console_nonce: [u8; 16],
    pub bmc_nonce: [u8; 16],
    pub bmc_guid: [u8; 16],
    pub role: u8,
    pub username: Vec<u8>,
}

impl Exchange {
    fn user(&self) -> Vec<u8> {
        [&[self.role, self.username.len() as u8][..], &self.username].concat()
    }

    pub fn bmc_proof(&self, password: &[u8]) -> Vec<u8> {
        let Self { console_id, bmc_id, console_nonce, bmc_nonce, bmc_guid, .. } = self;
        self.suite.hmac(password, &[console_id, bmc_id, console_nonce, bmc_nonce, bmc_guid, &self.user()])
    }

    pub fn console_proof(&self, password: &[u8]) -> Vec<u8> {
        self.suite.hmac(password, &[&self.bmc_nonce, &self.console_id, &self.user()])
    }

    /// The session's keys, and the BMC's proof of them. `secret` is the BMC's own key, or else the password.
    pub fn keys(&self, secret: &[u8]) -> (Keys, Vec<u8>) {
        let suite = self.suite;
        let root = suite.hmac(secret, &[&self.console_nonce, &self.bmc_nonce, &self.user()]);
        let mut proof = suite.hmac(&root, &[&self.console_nonce, &self.bmc_id, &self.bmc_guid]);
        proof.truncate(suite.signature_bytes());
        let cipher = suite.hmac(&root, &[&[2; 20]]);
        let integrity = suite.hmac(&root, &[&[1; 20]]);
        (Keys { suite, integrity, cipher: std::array::from_fn(|at| cipher[at]) }, proof)
    }
}
