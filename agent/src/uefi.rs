//! Tells UEFI firmware to boot the disk that was just written.

use std::io;
use std::path::{Path, PathBuf};

use ironlease_disk_image::loaders;
use ironlease_disk_image::partitions::{Partition, Signature};
use ironlease_types::agent::{ErrorKind, Result};

use crate::disk::Disk;
use crate::partitions::Table;

const GLOBAL_VARIABLES: &str = "8be4df61-93ca-11d2-aa0d-00e098032b8c";
/// Non-volatile, and visible both to boot services and at run time.
const ATTRIBUTES: [u8; 4] = [7, 0, 0, 0];
const ACTIVE: [u8; 4] = [1, 0, 0, 0];
const DESCRIPTION: &str = "ironlease";

/// Returns the loader's path, or `None` if the disk has no EFI system partition with a loader.
pub fn add_boot_entry(disk: &Disk, variables: &Path, architecture: &str) -> Result<Option<String>> {
    let Some((partition, loader)) = find_loader(disk, architecture)? else { return Ok(None) };
    let option = load_option(&partition, disk.sector_bytes, &loader);
    disk.power.change(|| put_first(variables, &option))?.map_err(|error| {
        ErrorKind::Disk.because(format!("The firmware refused a boot entry: {error}. Its store may be full."))
    })?;
    Ok(Some(loader))
}

/// The first EFI system partition that has a loader, and the loader's path.
pub fn find_loader(disk: &Disk, architecture: &str) -> Result<Option<(Partition, String)>> {
    let partitions = Table::read(disk)?.map_or(Vec::new(), |table| table.partitions(disk));
    for partition in partitions.into_iter().filter(Partition::is_efi_system) {
        if let Some(loader) = loaders::best(disk, &partition, architecture)? {
            return Ok(Some((partition, loader)));
        }
    }
    Ok(None)
}

/// An EFI_LOAD_OPTION whose device path names only the partition and the file, which leaves the
/// firmware to find the disk.
fn load_option(partition: &Partition, sector_bytes: u64, loader: &str) -> Vec<u8> {
    let node = |kind: [u8; 2], data: &[u8]| [&kind, &(data.len() as u16 + 4).to_le_bytes(), data].concat();
    let signature = match partition.signature {
        Signature::Gpt(guid) => [&guid[..], &[2, 2]].concat(),
        Signature::Mbr(id) => [&id[..], &[0; 12], &[1, 1]].concat(),
    };
    let (start, end) = (partition.bytes.start / sector_bytes, partition.bytes.end / sector_bytes);
    let drive =
        [&partition.number.to_le_bytes()[..], &start.to_le_bytes(), &(end - start).to_le_bytes(), &signature]
            .concat();
    let path = [node([4, 1], &drive), node([4, 4], &utf16(loader)), node([0x7f, 0xff], &[])].concat();
    [&ACTIVE[..], &(path.len() as u16).to_le_bytes(), &utf16(DESCRIPTION), &path].concat()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}

/// Reuses the entry of an earlier deploy, so that the firmware's small store does not fill.
fn put_first(variables: &Path, option: &[u8]) -> io::Result<()> {
    let entry = |number: u16| variable(variables, &format!("Boot{number:04X}"));
    let mut existing = Vec::new();
    for file in std::fs::read_dir(variables)? {
        let name = file?.file_name().to_string_lossy().into_owned();
        let number =
            name.strip_prefix("Boot").and_then(|name| name.strip_suffix(GLOBAL_VARIABLES)?.strip_suffix('-'));
        existing.extend(number.and_then(|digits| u16::from_str_radix(digits, 16).ok()));
    }
    let is_ours = |number: &u16| {
        read_variable(&entry(*number))
            .is_ok_and(|option| option.get(6..).is_some_and(|rest| rest.starts_with(&utf16(DESCRIPTION))))
    };
    let number = existing.iter().copied().find(is_ours);
    let number = number.or_else(|| (0..=u16::MAX).find(|number| !existing.contains(number)));
    let number = number.ok_or(io::ErrorKind::StorageFull)?;
    // efivarfs takes a variable in a single write.
    std::fs::write(entry(number), [&ATTRIBUTES, option].concat())?;

    let (order, first) = (variable(variables, "BootOrder"), number.to_le_bytes());
    let others = read_variable(&order)?;
    let others = others.chunks_exact(2).filter(|other| **other != first);
    std::fs::write(order, [&ATTRIBUTES[..], &first].into_iter().chain(others).collect::<Vec<_>>().concat())
}

fn variable(variables: &Path, name: &str) -> PathBuf {
    variables.join(format!("{name}-{GLOBAL_VARIABLES}"))
}

/// Empty if there is no such variable.
fn read_variable(path: &Path) -> io::Result<Vec<u8>> {
    match std::fs::read(path) {
        Ok(content) => Ok(content.get(ATTRIBUTES.len()..).unwrap_or_default().to_vec()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
