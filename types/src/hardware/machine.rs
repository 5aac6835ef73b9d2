//! What tells one machine from another.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use crate::{Cause, Evidence, Unknown};

/// What firmware and emulators report for every machine alike.
const PLACEHOLDER_UUIDS: [u128; 12] = [
    0x00020003_0004_0005_0006_000700080009,
    0x00112233_4455_6677_8899_aabbccddeeff,
    0x01020304_0506_0708_090a_0b0c0d0e0f10,
    0x01234567_89ab_cdef_0123_456789abcdef,
    0x0a0a0a0a_0a0a_0a0a_0a0a_0a0a0a0a0a0a,
    0x12345678_1234_1234_1234_123456789012,
    0x12345678_1234_1234_1234_123456789abc,
    0x12345678_1234_5678_1234_567812345678,
    0x12345678_1234_5678_90ab_cddeefaabbcc,
    0x4c4c4544_0000_2010_8020_80c04f202020,
    0xa1234567_89ab_cdef_a123_456789abcdef,
    0xffffffff_ffff_0000_0000_000000000000,
];
/// In a serial number's letters and digits.
#[rustfmt::skip]
const PLACEHOLDER_WORDS: [&str; 12] = [
    "default", "empty", "invalid", "none", "notapplic", "notavail", "notspec", "null", "oem", "serialnum",
    "tobefilled", "unknown",
];
const MIN_SERIAL_CHARS: usize = 4;

/// A machine's identity as its BMC reports it, without placeholders. It may be empty.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub uuid: Option<Uuid>,
    pub serial: Option<String>,
    /// The BMC's name for it. The machines of one blade can share their serial number.
    system: Option<String>,
    #[serde(flatten)]
    unknown: Unknown,
}

/// As written, as SMBIOS stores it, and as IPMI does. BMCs confuse the three.
fn byte_orders(uuid: Uuid) -> [Uuid; 3] {
    [uuid, Uuid::from_bytes(uuid.to_bytes_le()), Uuid::from_u128_le(uuid.as_u128())]
}

fn is_real_uuid(uuid: &Uuid) -> bool {
    let bytes = uuid.as_bytes();
    bytes.iter().any(|byte| *byte != bytes[0])
        && !byte_orders(*uuid).iter().any(|order| PLACEHOLDER_UUIDS.contains(&order.as_u128()))
}

fn is_real_serial(serial: &str) -> bool {
    let plain: String = serial.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect();
    plain.len() >= MIN_SERIAL_CHARS
        && plain.contains(|c: char| c.is_ascii_digit() || serial.chars().all(char::is_alphanumeric))
        && plain.chars().any(|c| !plain.starts_with(c))
        && !plain.trim_start_matches('0').starts_with("12345")
        && !PLACEHOLDER_WORDS.iter().any(|word| plain.contains(word))
}

impl Machine {
    pub fn new(uuid: Option<Uuid>, serial: Option<&str>, system: Option<&str>) -> Self {
        let short = |text: &str| text.trim().chars().filter(|c| !c.is_control()).take(64).collect::<String>();
        let serial = serial.filter(|serial| is_real_serial(serial)).map(short);
        let system = system.filter(|_| serial.is_some()).map(short);
        Self { uuid: uuid.filter(is_real_uuid), serial, system, unknown: Unknown::new() }
    }

    /// `None` if the two have nothing to compare.
    pub fn is_same_as(&self, other: &Self) -> Option<bool> {
        let serials = self.serial.as_ref().zip(other.serial.as_ref()).map(|(one, other)| one == other);
        match self.uuid.zip(other.uuid) {
            Some((one, other)) => Some(byte_orders(one).contains(&other) && serials != Some(false)),
            None => serials.map(|is_same| is_same && self.system == other.system),
        }
    }

    /// Fails if `seen` is surely another machine.
    pub fn require(&self, seen: &Self) -> Result<(), Evidence> {
        if self.is_same_as(seen) != Some(false) {
            return Ok(());
        }
        let detail = format!("The node's machine has {self}, and the one at its BMC's address has {seen}.");
        Err(Evidence::new(Cause::WrongMachine, detail))
    }
}

impl std::fmt::Display for Machine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let uuid = self.uuid.map(|uuid| format!("the UUID {uuid}"));
        let serial = self.serial.as_ref().map(|serial| format!("the serial number {serial}"));
        f.write_str(&uuid.into_iter().chain(serial).collect::<Vec<_>>().join(" and "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(uuid: &str, serial: &str, system: &str) -> Machine {
        Machine::new(uuid.parse().ok(), Some(serial), Some(system))
    }

    #[test]
    fn placeholders_identify_nothing() {
        let uuids = [
            "00000000-0000-0000-0000-000000000000",
            "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
            "03000200-0400-0500-0006-000700080009",
            "",
        ];
        let serials = [
            "",
            "N/A",
            "0000000000",
            "....................",
            "0123456789",
            "To Be Filled By O.E.M.",
            "Default string",
            "System Serial Number",
            "Not Specified",
            "not set",
            "XXXXXXXX",
        ];
        for (uuid, serial) in uuids.into_iter().cycle().zip(serials) {
            assert_eq!(machine(uuid, serial, "1"), Machine::default(), "{uuid} {serial}");
        }
    }

    #[test]
    fn machines_are_compared_by_what_both_have() {
        const UUID: &str = "6173ecec-6ef5-11ee-834a-0a8fc3a58a71";
        const OTHER: &str = "6173ecec-6ef5-11ee-834a-0a8fc3a5718a";
        let known = machine(UUID, "J105958B", "1");
        for (seen, is_same) in [
            (machine(UUID, "J105958B", "Self"), Some(true)),
            (machine("ecec7361-f56e-ee11-834a-0a8fc3a58a71", "", ""), Some(true)),
            (machine("718aa5c3-8f0a-4a83-ee11-f56eecec7361", "", ""), Some(true)),
            (machine("", "J105958B", "1"), Some(true)),
            (machine("", "J105958B", "2"), Some(false)),
            (machine(OTHER, "J105958B", "1"), Some(false)),
            (machine(UUID, "J105959C", "1"), Some(false)),
            (Machine::default(), None),
        ] {
            assert_eq!(known.is_same_as(&seen), is_same, "{seen:?}");
        }
    }
}
