//! The images of the agent, and of systems for it to write. Each disk image holds its own name.

use std::io::Read;

use bytes::Bytes;
use bzip2::Compression;
use bzip2::read::BzEncoder;
use ironlease_drivers::media::PARAMETER_MARK;

use super::sample_image;
use crate::images::{ISO_BLOCKS, iso};

pub const KERNEL: &[u8] = b"MZ: the simulated agent's kernel.";
pub const NEVER_BOOTS: &str = "never-boots.img";
/// Past the volume descriptors, at the start of a block.
const PARAMETER_AREA: usize = 20 * 2048;

pub fn named(name: &str) -> Option<Bytes> {
    match name {
        "agent.iso" => {
            let mut bytes = iso(name, ISO_BLOCKS).to_vec();
            bytes[PARAMETER_AREA..][..PARAMETER_MARK.len()].copy_from_slice(PARAMETER_MARK.as_bytes());
            Some(bytes.into())
        }
        "agent.kernel" => Some(KERNEL.into()),
        "agent.initramfs" => Some("070701: the simulated agent's initramfs.".into()),
        "half.img" => spoilt(name, |image| image.truncate(image.len() / 2)),
        "uefi-only.img" => spoilt(name, |image| image[..440].fill(0)),
        // Its protective record becomes that of one Linux partition.
        "bios-only.img" => spoilt(name, |image| image[450] = 0x83),
        "arm.img" => {
            crate::agents::sample::image_with_loader(name.as_bytes(), "BOOTAA64.EFI").ok().map(Into::into)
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

fn spoilt(name: &str, spoil: fn(&mut Vec<u8>)) -> Option<Bytes> {
    let mut image = sample_image(name.as_bytes()).ok()?;
    spoil(&mut image);
    Some(image.into())
}
