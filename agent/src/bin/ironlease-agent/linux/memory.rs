//! This machine's memory: how much, in which modules, and with how many errors.

use ironlease_agent::inventory::{Memory, MemoryModule};

use super::facts::values;
use super::sysfs::{entries, number, text};

/// In bytes, by its name in `/proc/meminfo`.
pub fn counted(name: &str) -> u64 {
    let listing = text("/proc/meminfo").unwrap_or_default();
    let kib = values(&listing, name).find_map(|value| value.strip_suffix(" kB")?.parse::<u64>().ok());
    kib.unwrap_or(0) << 10
}

pub fn describe() -> Memory {
    let total = counted("MemTotal");
    let modules = modules(&std::fs::read("/sys/firmware/dmi/tables/DMI").unwrap_or_default());
    Memory {
        total,
        physical_mb: modules.iter().map(|module| module.size_mb).sum::<u64>().max(total >> 20),
        modules,
    }
}

/// None is counted unless the kernel has a driver for the memory's controller.
pub fn errors() -> u64 {
    let controllers = entries("/sys/devices/system/edac/mc");
    let counts = controllers.iter().flat_map(|path| ["ce_count", "ue_count"].map(|name| path.join(name)));
    counts.filter_map(number::<u64>).sum()
}

/// The filled slots in an SMBIOS table. Each record is followed by its strings and two zeros.
fn modules(mut table: &[u8]) -> Vec<MemoryModule> {
    const MEMORY_DEVICE: u8 = 17;
    let mut modules = Vec::new();
    while let [kind, length, ..] = *table
        && let Some((record, rest)) = table.split_at_checked(length.into())
        && let Some(end) = rest.windows(2).position(|pair| pair == [0, 0])
    {
        let field = |range| {
            record
                .get(range)
                .map_or(0, |bytes: &[u8]| bytes.iter().rfold(0, |sum, byte| (sum << 8) | u64::from(*byte)))
        };
        let string = |at: usize| {
            let bytes =
                rest[..end].split(|byte| *byte == 0).nth(usize::from(*record.get(at)?).checked_sub(1)?)?;
            Some(String::from_utf8_lossy(bytes).trim().to_owned())
        };
        let size_mb = match field(0x0c..0x0e) {
            _ if kind != MEMORY_DEVICE => 0,
            0xffff => 0,
            0x7fff => field(0x1c..0x20),
            kib @ 0x8000.. => (kib & 0x7fff) >> 10,
            mib => mib,
        };
        modules.extend((size_mb > 0).then(|| MemoryModule {
            slot: string(0x10),
            size_mb,
            manufacturer: string(0x17),
            serial: string(0x18),
            part_number: string(0x1a),
        }));
        table = &rest[end + 2..];
    }
    modules
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_modules_are_listed_in_all_their_units() {
        let record = |kind: u8, size: u16, extended: u32| {
            let mut record = [0; 0x20];
            record[..2].copy_from_slice(&[kind, 0x20]);
            record[0x0c..0x0e].copy_from_slice(&size.to_le_bytes());
            (record[0x10], record[0x1a]) = (1, 2);
            record[0x1c..].copy_from_slice(&extended.to_le_bytes());
            [&record[..], b"DIMM A\0M393A \0\0"].concat()
        };
        let table = [
            record(4, 9, 0),
            record(17, 8192, 0),
            record(17, 0x7fff, 65536),
            record(17, 0xffff, 0),
            record(17, 0x8800, 0),
        ];
        let found = modules(&table.concat());
        assert_eq!(Vec::from_iter(found.iter().map(|module| module.size_mb)), [8192, 65536, 2]);
        let (slot, part_number) = (Some("DIMM A".into()), Some("M393A".into()));
        let first = MemoryModule { slot, size_mb: 8192, part_number, ..MemoryModule::default() };
        assert_eq!(modules(&table.concat()[..100]), [first]);
    }
}
