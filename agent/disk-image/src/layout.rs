//! What the start of a disk image says about the machines that can boot it.

use std::collections::BTreeSet;

use ironlease_types::agent::{Error, ErrorKind, Result};
use ironlease_types::hardware::BootMode;

use crate::Content;
use crate::partitions::{Found, Gpt, Mbr, Partition, SECTOR_SIZES};

const BOOT_CODE_BYTES: usize = 440;
/// Past the signatures of the file systems below.
const VOLUME_START_BYTES: usize = 2048;
const ISO_MAGIC: (u64, &[u8]) = (32769, b"CD001");
const EXT_SUPERBLOCK: u64 = 1024;
const EXT_MAGIC: (u64, &[u8]) = (EXT_SUPERBLOCK + 56, b"\x53\xef");

/// What is often taken for a disk image. Some end their first sector as an MBR does.
const NOT_DISKS: [((u64, &[u8]), &str); 12] = [
    ((257, b"ustar"), "a tar archive"),
    ((0, b"07070"), "a cpio archive"),
    (EXT_MAGIC, "a bare ext file system"),
    ((0, b"XFSB"), "a bare XFS file system"),
    ((0, b"hsqs"), "a bare SquashFS file system"),
    ((54, b"FAT1"), "a bare FAT file system"),
    ((82, b"FAT32"), "a bare FAT file system"),
    ((3, b"NTFS    "), "a bare NTFS file system"),
    ((512, b"LABELONE"), "a bare LVM volume"),
    ((0, b"LUKS\xba\xbe"), "a bare LUKS volume"),
    ((514, b"HdrS"), "a Linux kernel"),
    (ISO_MAGIC, "an ISO that boots only from a CD"),
];

pub struct Layout {
    /// The size that a GPT was made for. An MBR does not say.
    gpt_sector_bytes: Option<u64>,
    /// Up to the end of its last partition.
    pub(crate) least_bytes: u64,
    may_have_efi_partition: bool,
    has_boot_code: bool,
}

impl Layout {
    /// Refuses what no machine can boot. `sector_bytes` is the size that an MBR is taken to count in.
    pub fn read(image: &impl Content, sector_bytes: u64) -> Result<Self> {
        let has_boot_code =
            image.bytes_at(0, BOOT_CODE_BYTES)?.is_some_and(|code| code != [0; BOOT_CODE_BYTES]);
        let mbr = Mbr::find(image, sector_bytes)?;
        if mbr.as_ref().is_some_and(Mbr::protects_gpt) {
            return Self::read_gpt(image, sector_bytes, has_boot_code);
        }
        let partitions = mbr.as_ref().map_or(Vec::new(), Mbr::listed);
        // A hybrid ISO may list only itself, from sector 0. So does a file system that mformat has made.
        let is_iso = image.has(ISO_MAGIC.0, ISO_MAGIC.1)?;
        if partitions.iter().any(|partition| partition.bytes.start > 0 || is_iso) {
            let mut layout = Self::of(&partitions, None, has_boot_code);
            // Logical partitions are listed further on in the image.
            layout.may_have_efi_partition |= mbr.as_ref().is_some_and(Mbr::has_extended_partition);
            return Ok(layout);
        }
        // BIOS needs no table, and extlinux boots a file system that fills the disk.
        if has_boot_code
            && image.has(510, b"\x55\xaa")?
            && let Some(least_bytes) = ext_bytes(image)?
        {
            return Ok(Self { least_bytes, ..Self::of(&[], None, true) });
        }
        if let Some(name) = volume_name(image)? {
            return Err(not_a_disk(&format!("is {name}")));
        }
        Err(not_a_disk(if mbr.is_some() { "has no partitions" } else { "has no partition table" }))
    }

    fn read_gpt(image: &impl Content, sector_bytes: u64, has_boot_code: bool) -> Result<Self> {
        for sector_bytes in [sector_bytes].into_iter().chain(SECTOR_SIZES) {
            match Gpt::find(image, sector_bytes, 1)? {
                Found::Table(gpt) if gpt.listed().is_empty() => return Err(not_a_disk("has no partitions")),
                Found::Table(gpt) => return Ok(Self::of(&gpt.listed(), Some(sector_bytes), has_boot_code)),
                Found::HeaderOnly { entries_end } => {
                    return Ok(Self {
                        gpt_sector_bytes: Some(sector_bytes),
                        least_bytes: entries_end,
                        may_have_efi_partition: true,
                        has_boot_code,
                    });
                }
                Found::Nothing => {}
            }
        }
        Err(damaged_table())
    }

    fn of(partitions: &[Partition], gpt_sector_bytes: Option<u64>, has_boot_code: bool) -> Self {
        Self {
            gpt_sector_bytes,
            least_bytes: partitions.iter().map(|partition| partition.bytes.end).max().unwrap_or(0),
            may_have_efi_partition: partitions.iter().any(Partition::is_efi_system),
            has_boot_code,
        }
    }

    /// A backup GPT may be missing, since a deploy writes a new one.
    pub fn check_length(&self, image_bytes: u64) -> Result<()> {
        if image_bytes >= self.least_bytes {
            return Ok(());
        }
        Err(unbootable(&format!(
            "is cut short: it describes a disk of at least {} bytes, and has {image_bytes}. Upload all of it",
            self.least_bytes
        )))
    }

    /// The size of the sectors that the image was made for, if that can be told. An MBR does not state it, but
    /// only one size may fit its partitions into the image, or put a known volume at the start of one.
    pub fn sector_bytes(&self, image: &impl Content, image_bytes: Option<u64>) -> Result<Option<u64>> {
        let (None, Some(image_bytes)) = (self.gpt_sector_bytes, image_bytes) else {
            return Ok(self.gpt_sector_bytes);
        };
        let mut fitting = Vec::new();
        for sector_bytes in SECTOR_SIZES {
            let partitions = Mbr::find(image, sector_bytes)?.map_or(Vec::new(), |mbr| mbr.listed());
            if partitions.iter().all(|partition| partition.bytes.end <= image_bytes) {
                fitting.push((sector_bytes, partitions));
            }
        }
        if let [(only, _)] = fitting[..] {
            return Ok(Some(only));
        }
        let mut with_volume = BTreeSet::new();
        for (sector_bytes, partitions) in fitting {
            for partition in partitions {
                let Some(start) = image.bytes_at(partition.bytes.start, VOLUME_START_BYTES)? else {
                    return Ok(None);
                };
                with_volume.extend(volume_name(&&start[..])?.map(|_| sector_bytes));
            }
        }
        Ok(with_volume.pop_first().filter(|_| with_volume.is_empty()))
    }

    pub fn check_mode(&self, mode: BootMode) -> Result<()> {
        match mode {
            BootMode::Uefi if !self.may_have_efi_partition => Err(unbootable(
                "has no EFI system partition, and the machine boots by UEFI. \
                 Use an image for UEFI, or ask for the boot_mode bios",
            )),
            BootMode::Bios if !self.has_boot_code => Err(unbootable(
                "has no boot code in its first sector, and the machine boots by BIOS. \
                 Use an image for BIOS, or ask for the boot_mode uefi",
            )),
            _ => Ok(()),
        }
    }

    pub fn has_gpt(&self) -> bool {
        self.gpt_sector_bytes.is_some()
    }
}

/// Refuses an image that was made for sectors of another size than the disk's.
pub fn check_sectors(image_sector_bytes: u64, disk_sector_bytes: u64) -> Result<()> {
    if image_sector_bytes == disk_sector_bytes {
        return Ok(());
    }
    Err(unbootable(&format!(
        "is made for {image_sector_bytes}-byte sectors, and the disk's have {disk_sector_bytes} bytes. \
         Use an image for that size, or choose another disk with root_device"
    )))
}

fn volume_name(content: &impl Content) -> Result<Option<&'static str>> {
    for ((offset, magic), name) in NOT_DISKS {
        if content.has(offset, magic)? {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// The size of the ext2, ext3 or ext4 file system that the image starts with, if it does.
fn ext_bytes(image: &impl Content) -> Result<Option<u64>> {
    let Some(superblock) = image.bytes_at(EXT_SUPERBLOCK, 28)? else { return Ok(None) };
    let (fields, _) = superblock.as_chunks();
    let (blocks, block_shift) = (u32::from_le_bytes(fields[1]), u32::from_le_bytes(fields[6]));
    Ok(image.has(EXT_MAGIC.0, EXT_MAGIC.1)?.then(|| u64::from(blocks) << (10 + block_shift.min(6))))
}

fn not_a_disk(why: &str) -> Error {
    unbootable(&format!("{why}. Use a whole-disk image, with a partition table and a boot loader"))
}

pub fn damaged_table() -> Error {
    unbootable(
        "has a GPT that is damaged, or whose partitions leave no room for its backup. Check it with `sgdisk -v`",
    )
}

pub fn unbootable(why: &str) -> Error {
    ErrorKind::InvalidImage.because(format!("The image {why}."))
}
