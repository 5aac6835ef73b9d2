//! The images of the agent, and of systems for it to write. Each disk image holds its own name.

use std::io::Read;

use bytes::Bytes;
use bzip2::Compression;
use bzip2::read::BzEncoder;
use ironlease_drivers::media::PARAMETER_MARK;

use super::sample::{format_efi, image_with_loader};
use super::sample_image;
use crate::images::{ISO_BLOCKS, iso};

pub const KERNEL: &[u8] = b"MZ: the simulated agent's kernel.";
pub const NEVER_BOOTS: &str = "never-boots.img";
/// Past the volume descriptors, at the start of a block.
const PARAMETER_AREA: usize = 20 * BLOCK_BYTES;
const LABEL: usize = 16 * BLOCK_BYTES + 40;
const BLOCK_BYTES: usize = 2048;
/// The machines of a PE file.
const X64: u16 = 0x8664;
const AA64: u16 = 0xaa64;

pub fn named(name: &str) -> Option<Bytes> {
    match name {
        "agent.iso" => Some(agent_iso(name).into()),
        // A conductor takes these two for ironic-python-agent's.
        "other-agent.iso" => {
            let mut bytes = agent_iso(name);
            put(&mut bytes, LABEL, b"OTHER    ");
            Some(bytes.into())
        }
        "other-agent.initramfs" => Some("070701: another agent's initramfs.".into()),
        "signed.iso" => uefi_iso(name, "BOOTX64.EFI", &program(X64, true)),
        "unsigned.iso" => uefi_iso(name, "BOOTX64.EFI", &program(X64, false)),
        "arm.iso" => uefi_iso(name, "BOOTAA64.EFI", &program(AA64, true)),
        "unsigned.kernel" => Some(program(X64, false).into()),
        "arm.kernel" => Some(program(AA64, true).into()),
        "agent.kernel" => Some(KERNEL.into()),
        "agent.initramfs" => {
            Some(format!("{:0<110}ironlease-agent\0: the simulated initramfs.", "070701").into())
        }
        "half.img" => spoilt(name, |image| image.truncate(image.len() / 2)),
        "uefi-only.img" => spoilt(name, |image| image[..440].fill(0)),
        // Its protective record becomes that of one Linux partition.
        "bios-only.img" => spoilt(name, |image| image[450] = 0x83),
        "arm.img" => image_with_loader(name.as_bytes(), "BOOTAA64.EFI", b"MZ").ok().map(Into::into),
        "signed.img" | "unsigned.img" => {
            let loader = program(X64, name == "signed.img");
            image_with_loader(name.as_bytes(), "BOOTX64.EFI", &loader).ok().map(Into::into)
        }
        "no-loader.img" => spoilt(name, |image| image[1 << 20..2 << 20].fill(0)),
        "good.img.bz2" => {
            let (image, mut packed) = (sample_image(name.as_bytes()).ok()?, Vec::new());
            BzEncoder::new(&image[..], Compression::fast()).read_to_end(&mut packed).ok()?;
            Some(packed.into())
        }
        _ if name == NEVER_BOOTS || (name.starts_with("good") && name.ends_with(".img")) => {
            sample_image(name.as_bytes()).ok().map(Into::into)
        }
        _ => None,
    }
}

fn agent_iso(name: &str) -> Vec<u8> {
    let mut bytes = iso(name, ISO_BLOCKS).to_vec();
    put(&mut bytes, PARAMETER_AREA, PARAMETER_MARK.as_bytes());
    put(&mut bytes, LABEL, format!("{:32}", "IRONLEASE").as_bytes());
    bytes
}

/// The agent's, with an El Torito catalogue in block 19 and an EFI image after its end.
fn uefi_iso(name: &str, loader: &str, program: &[u8]) -> Option<Bytes> {
    let (mut bytes, mut efi) = (agent_iso(name), vec![0; 1 << 20]);
    put(&mut bytes, 17 * BLOCK_BYTES, b"\0CD001\x01EL TORITO SPECIFICATION");
    put(&mut bytes, 17 * BLOCK_BYTES + 0x47, &[19]);
    put(&mut bytes, 19 * BLOCK_BYTES, &[0x01, 0xef]);
    put(&mut bytes, 19 * BLOCK_BYTES + 32, &[0x88]);
    put(&mut bytes, 19 * BLOCK_BYTES + 40, &ISO_BLOCKS.to_le_bytes());
    format_efi(&mut efi, loader, program).ok()?;
    Some([bytes, efi].concat().into())
}

/// The headers of a PE file. Its table of certificates has a size if it `is_signed`.
fn program(machine: u16, is_signed: bool) -> Vec<u8> {
    let mut bytes = vec![0; 512];
    let headers = [(0, &b"MZ"[..]), (0x3c, &[0x80]), (0x80, b"PE"), (0x98, &[0x0b, 2]), (0x104, &[16])];
    headers.into_iter().for_each(|(at, part)| put(&mut bytes, at, part));
    put(&mut bytes, 0x84, &machine.to_le_bytes());
    put(&mut bytes, 0x12c, &[is_signed.into()]);
    bytes
}

fn put(bytes: &mut [u8], at: usize, part: &[u8]) {
    bytes[at..][..part.len()].copy_from_slice(part);
}

fn spoilt(name: &str, spoil: fn(&mut Vec<u8>)) -> Option<Bytes> {
    let mut image = sample_image(name.as_bytes()).ok()?;
    spoil(&mut image);
    Some(image.into())
}
