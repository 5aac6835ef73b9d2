//! Finds UEFI boot loaders in a disk's FAT file systems.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fatfs::{FileSystem, FsOptions};
use ironlease_types::Architecture;
use ironlease_types::agent::{Error, Result};

use crate::partitions::{self, Partition};
use crate::{Content, length, program};

/// A damaged directory can be a loop.
const MAX_READS: u32 = 200_000;
const MAX_DEPTH: usize = 16;

/// The best first. A distribution's shim passes Secure Boot, and does not reboot as the removable path's may.
pub fn names(architecture: &str) -> [String; 4] {
    let suffix = if architecture == "aarch64" { "aa64" } else { "x64" };
    ["shim{}.efi", "boot{}.efi", "grub{}.efi", "systemd-boot{}.efi"].map(|name| name.replace("{}", suffix))
}

/// The path of the partition's best loader, in a directory under `\EFI`.
pub fn best(disk: &impl Content, partition: &Partition, architecture: &str) -> Result<Option<String>> {
    let (preferred, mut loaders, mut reads_left) = (names(architecture), Vec::new(), MAX_READS);
    let volume = Volume { disk, bytes: partition.bytes.clone(), position: 0, reads_left: &mut reads_left };

    let note = |path: &[String], _: &mut dyn Read| {
        if let [_, vendor, name] = path
            && let Some(rank) = preferred.iter().position(|loader| loader.eq_ignore_ascii_case(name))
        {
            loaders.push((rank, format!("\\EFI\\{vendor}\\{name}")));
        }
        false
    };
    search(volume, is_under_efi, note)
        .map_err(|error| Error::from_parser(error, "The image's EFI system partition"))?;
    Ok(loaders.into_iter().min().map(|(_, path)| path))
}

/// False only if no firmware could find a program to start. Some read any FAT partition, know vendors' paths,
/// or fall back on a shell that runs `startup.nsh`; and most take a file system that our reader refuses.
pub fn may_have_any(disk: &impl Content) -> Result<bool> {
    let (mut partitions, mut reads_left) = (partitions::of_any_sector_size(disk)?, MAX_READS);
    partitions.sort_by_key(|partition| !partition.is_efi_system());
    let is_program = |path: &[String], _: &mut dyn Read| {
        path.last().is_some_and(|name| [".efi", ".nsh"].iter().any(|end| name.to_lowercase().ends_with(end)))
    };
    for Partition { bytes, .. } in partitions {
        if is_fat(disk, bytes.start)? {
            let volume = Volume { disk, bytes, position: 0, reads_left: &mut reads_left };
            // fatfs does its sums unchecked.
            let found = catch_unwind(AssertUnwindSafe(|| search(volume, |_| true, is_program)));
            if !matches!(found, Ok(Ok(false))) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// A FAT boot sector has a sector size of 512 to 4,096 at this place, and counts its reserved sectors and tables.
pub(crate) fn is_fat(disk: &impl Content, start: u64) -> Result<bool> {
    let fields = disk.bytes_at(start.saturating_add(11), 6)?;
    Ok(
        matches!(fields.as_deref(), Some(&[0, 2 | 4 | 8 | 16, _, low, high, 1..=255]) if (low, high) != (0, 0)),
    )
}

/// The one architecture that a volume has loaders for, by their names. `None` if not all of it could be read.
pub(crate) fn architecture(disk: &impl Content, bytes: Range<u64>) -> Option<Architecture> {
    is_fat(disk, bytes.start).ok().filter(|is_fat| *is_fat)?;
    let (mut found, mut reads_left) = (std::collections::BTreeSet::new(), MAX_READS);
    let volume = Volume { disk, bytes, position: 0, reads_left: &mut reads_left };
    let note = |path: &[String], _: &mut dyn Read| {
        let name = path.last().map(|name| name.to_lowercase()).unwrap_or_default();
        let kinds = [("x64.efi", Architecture::X86_64), ("aa64.efi", Architecture::Aarch64)];
        found.extend(kinds.into_iter().filter(|(end, _)| name.ends_with(end)).map(|(_, kind)| kind));
        false
    };
    catch_unwind(AssertUnwindSafe(|| search(volume, is_under_efi, note))).ok()?.ok()?;
    found.pop_first().filter(|_| found.is_empty())
}

/// Whether any program under a volume's `\EFI` has a signature. `None` if there is none, or one cannot be read.
pub(crate) fn is_any_signed(disk: &impl Content, bytes: Range<u64>) -> Option<bool> {
    is_fat(disk, bytes.start).ok().filter(|is_fat| *is_fat)?;
    let (mut verdict, mut reads_left) = (None, MAX_READS);
    let volume = Volume { disk, bytes, position: 0, reads_left: &mut reads_left };
    let settles_it = |path: &[String], file: &mut dyn Read| {
        if !path.last().is_some_and(|name| name.to_lowercase().ends_with(".efi")) {
            return false;
        }
        let mut start = Vec::new();
        verdict =
            file.take(program::HEADER_BYTES).read_to_end(&mut start).ok().and(program::is_signed(&start));
        verdict != Some(false)
    };
    let enters = |path: &[String]| path[0].eq_ignore_ascii_case("EFI");
    catch_unwind(AssertUnwindSafe(|| search(volume, enters, settles_it))).ok()?.ok()?;
    verdict
}

fn is_under_efi(path: &[String]) -> bool {
    path.len() <= 2 && path[0].eq_ignore_ascii_case("EFI")
}

/// Whether a file that is not empty `is_wanted`, in the directories that the search `enters`.
fn search(
    volume: Volume<'_, impl Content>,
    enters: impl Fn(&[String]) -> bool,
    mut is_wanted: impl FnMut(&[String], &mut dyn Read) -> bool,
) -> io::Result<bool> {
    let file_system = FileSystem::new(volume, FsOptions::new())?;
    let mut directories = vec![(Vec::new(), file_system.root_dir())];
    while let Some((above, directory)) = directories.pop() {
        if above.len() > MAX_DEPTH {
            return Err(io::Error::other("a directory is inside itself"));
        }
        for entry in directory.iter() {
            let (name, entry) = entry.map(|entry| (entry.file_name(), entry))?;
            let (is_hidden, path) = (name.starts_with('.'), [&above[..], &[name]].concat());
            if entry.is_dir() && !is_hidden && enters(&path) {
                directories.push((path, entry.to_dir()));
            } else if entry.is_file() && entry.len() > 0 && is_wanted(&path, &mut entry.to_file()) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// A partition that can only be read, and not without end.
struct Volume<'a, C> {
    disk: &'a C,
    bytes: Range<u64>,
    position: u64,
    reads_left: &'a mut u32,
}

impl<C: Content> Read for Volume<'_, C> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        *self.reads_left =
            self.reads_left.checked_sub(1).ok_or_else(|| io::Error::other("a directory has no end"))?;
        let offset = self.bytes.start.saturating_add(self.position).min(self.bytes.end);
        let count = buffer.len().min(length(&(offset..self.bytes.end)));
        buffer[..count]
            .copy_from_slice(&self.disk.bytes_at(offset, count)?.ok_or(io::ErrorKind::InvalidData)?);
        self.position += count as u64;
        Ok(count)
    }
}

impl<C> Seek for Volume<'_, C> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(_) => None,
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl<C> Write for Volume<'_, C> {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
