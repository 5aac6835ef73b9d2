//! A small disk image to deploy on simulated machines.

use std::io::{self, Cursor, Write};

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};
use gptman::{GPT, GPTPartitionEntry};
use uuid::{Uuid, uuid};

const MIB: u64 = 1 << 20;
const EFI_SYSTEM: Uuid = uuid!("c12a7328-f81f-11d2-ba4b-00a0c93ec93b");
const LINUX_DATA: Uuid = uuid!("0fc63daf-8483-4772-8e79-3d69d8477de4");

/// Where `sample_image` puts its payload.
pub const SAMPLE_PAYLOAD_OFFSET: u64 = 2 * MIB;

/// An x86 jump to itself.
const BOOT_CODE: [u8; 2] = [0xeb, 0xfe];

/// A raw GPT image for BIOS and UEFI, whose loaders only stand for real ones, with a root partition
/// that starts with `payload`.
pub fn sample_image(payload: &[u8]) -> io::Result<Vec<u8>> {
    image_with_loader(payload, "BOOTX64.EFI", b"MZ")
}

pub(super) fn format_efi(volume: &mut [u8], loader: &str, program: &[u8]) -> io::Result<()> {
    fatfs::format_volume(Cursor::new(&mut *volume), FormatVolumeOptions::new())?;
    let file_system = FileSystem::new(Cursor::new(volume), FsOptions::new())?;
    file_system.root_dir().create_dir("EFI")?.create_dir("BOOT")?.create_file(loader)?.write_all(program)?;
    file_system.unmount()
}

pub(super) fn image_with_loader(payload: &[u8], loader: &str, program: &[u8]) -> io::Result<Vec<u8>> {
    let root =
        SAMPLE_PAYLOAD_OFFSET..SAMPLE_PAYLOAD_OFFSET + (payload.len() as u64 + 1).next_multiple_of(MIB);
    let mut image = vec![0; (root.end + MIB) as usize];
    image[root.start as usize..][..payload.len()].copy_from_slice(payload);

    format_efi(&mut image[MIB as usize..root.start as usize], loader, program)?;

    let mut stream = Cursor::new(&mut image[..]);
    let mut table = GPT::new_from(&mut stream, 512, [0xd1; 16]).map_err(io::Error::other)?;
    for (number, kind, bytes) in [(1, EFI_SYSTEM, MIB..root.start), (2, LINUX_DATA, root)] {
        table[u32::from(number)] = GPTPartitionEntry {
            partition_type_guid: kind.to_bytes_le(),
            unique_partition_guid: [number; 16],
            starting_lba: bytes.start / 512,
            ending_lba: bytes.end / 512 - 1,
            ..GPTPartitionEntry::empty()
        };
    }
    table.write_into(&mut stream).map_err(io::Error::other)?;
    GPT::write_protective_mbr_into(&mut stream, 512).map_err(io::Error::other)?;
    image[..BOOT_CODE.len()].copy_from_slice(&BOOT_CODE);
    Ok(image)
}
