//! A qcow2 header, and what is refused in one.

use ironlease_types::agent::Result;

use super::invalid;

pub const BYTES: usize = 105;
/// 64 TiB at the usual cluster size.
pub const MAX_L1_ENTRIES: u64 = 128 << 10;

const DIRTY: u64 = 1;
const CORRUPT: u64 = 1 << 1;
const DATA_FILE: u64 = 1 << 2;
const COMPRESSION_TYPE: u64 = 1 << 3;
const EXTENDED_L2: u64 = 1 << 4;

#[derive(Clone, Copy)]
pub struct Header {
    pub cluster_bits: u32,
    pub virtual_bytes: u64,
    pub l1_offset: u64,
    pub has_subclusters: bool,
    pub uses_zstd: bool,
}

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| (number << 8) | u64::from(*byte))
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.len() < BYTES {
            return Err(invalid("is cut short in its header"));
        }
        let field = |offset: usize, length: usize| big_endian(&bytes[offset..offset + length]);
        let features = match field(4, 4) {
            2 => 0,
            3 => field(72, 8),
            version => return Err(invalid(&format!("is of version {version}, not 2 or 3"))),
        };
        let header = Self {
            cluster_bits: field(20, 4) as u32,
            virtual_bytes: field(24, 8),
            l1_offset: field(40, 8),
            has_subclusters: features & EXTENDED_L2 != 0,
            uses_zstd: features & COMPRESSION_TYPE != 0,
        };
        let least_cluster_bits = if header.has_subclusters { 14 } else { 9 };
        let refusal = if field(8, 8) != 0 {
            "names a backing file"
        } else if features & DATA_FILE != 0 {
            "names a data file"
        } else if field(32, 4) != 0 {
            "is encrypted"
        } else if features & CORRUPT != 0 {
            "is marked as corrupt"
        } else if features & !(DIRTY | COMPRESSION_TYPE | EXTENDED_L2) != 0 {
            "needs an unknown feature"
        } else if header.uses_zstd && field(104, 1) != 1 {
            "uses an unknown compression"
        } else if !(least_cluster_bits..=21).contains(&header.cluster_bits) {
            "has an impossible cluster size"
        } else if header.virtual_bytes == 0 {
            "is empty"
        } else if header.l1_entries() > field(36, 4) || !header.is_cluster_start(header.l1_offset) {
            "has a damaged L1 table"
        } else if header.l1_entries() > MAX_L1_ENTRIES {
            "has clusters too small for its size"
        } else {
            return Ok(header);
        };
        Err(invalid(refusal))
    }

    pub fn cluster_bytes(&self) -> u64 {
        1 << self.cluster_bits
    }

    pub fn is_cluster_start(&self, offset: u64) -> bool {
        (1..1 << 56).contains(&offset) && offset.is_multiple_of(self.cluster_bytes())
    }

    pub fn l2_entry_bytes(&self) -> u64 {
        if self.has_subclusters { 16 } else { 8 }
    }

    pub fn l2_entries(&self) -> u64 {
        self.cluster_bytes() / self.l2_entry_bytes()
    }

    /// How much of the disk one L2 table describes.
    pub fn l2_span(&self) -> u64 {
        self.l2_entries() * self.cluster_bytes()
    }

    pub fn l1_entries(&self) -> u64 {
        self.virtual_bytes.div_ceil(self.l2_span())
    }
}
