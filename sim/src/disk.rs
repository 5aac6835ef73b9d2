//! A machine's disk. It takes memory only once someone has written to it.

use bytes::Bytes;
use ironlease_drivers::fake_disk;
use sha2::{Digest, Sha256};
use uuid::Uuid;

pub enum Disk {
    Written(Bytes),
    /// What a boot image put there, made from this seed whenever it is read.
    Installed(Uuid),
}

impl Disk {
    pub fn installed(machine_index: usize, image: &str) -> Self {
        let digest = Sha256::digest(format!("{machine_index} {image}"));
        Self::Installed(Uuid::from_bytes(std::array::from_fn(|index| digest[index])))
    }

    pub fn bytes(&self) -> Bytes {
        match self {
            Self::Written(bytes) => bytes.clone(),
            Self::Installed(seed) => fake_disk(*seed),
        }
    }
}
