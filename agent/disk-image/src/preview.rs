//! Judges an image by a few of its parts, for a conductor that has not yet touched a machine.
//!
//! Invariant: a verdict rests only on bytes that were seen. What is not at hand counts in the image's favour,
//! so the caller may stop fetching at any point.

use std::io::Read;
use std::ops::Range;

use ironlease_types::agent::{Error, Result};
use ironlease_types::hardware::BootMode;
use ironlease_types::{ImageFormat, ImageNeeds};

use crate::compression::decompress;
use crate::layout::{Layout, unbootable};
use crate::qcow2::{self, Header};
use crate::sparse::Sparse;
use crate::stream::{START_BYTES, refuse_unsupported};
use crate::{iso, loaders, partitions};

/// Past every signature that `Layout` looks for.
const ENOUGH_BYTES: u64 = 36 << 10;
/// Of a compressed file. qemu-img puts a qcow2's first data at 320 KiB.
const UNPACKED_BYTES: u64 = 1 << 20;

/// What an image asks of a machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Preview {
    pub needs: ImageNeeds,
    /// The size of the sectors that its MBR counts in.
    pub mbr_sector_bytes: Option<u64>,
}

/// Does no I/O: the caller judges, adds what is [`wanted`](Self::wanted), and judges again.
pub struct Previewer {
    file: Sparse,
    /// Then only its start can be read.
    is_compressed: bool,
    is_iso: bool,
    /// With the disk in it.
    qcow2: Option<(Header, Sparse)>,
}

impl Previewer {
    /// `start` is the file's first 64 KiB.
    pub fn new(start: &[u8], file_bytes: Option<u64>) -> Result<Self> {
        if ImageFormat::of(start) == Some(ImageFormat::Iso) {
            let file = Sparse::new(start.to_vec(), file_bytes);
            return Ok(Self { file, is_compressed: false, is_iso: true, qcow2: None });
        }
        let (is_compressed, stream) = decompress(start)?;
        let mut content = Vec::new();
        // A decoder fails where `start` ends, and keeps what it has unpacked until then.
        let is_whole = match stream.take(UNPACKED_BYTES).read_to_end(&mut content) {
            Ok(count) => count < UNPACKED_BYTES as usize && start.len() < START_BYTES,
            Err(error) => error.downcast::<Error>().map_or(Ok(false), Err)?,
        };
        if is_whole || !content.is_empty() {
            refuse_unsupported(&content)?;
        }
        let size = file_bytes.filter(|_| !is_compressed).or(is_whole.then_some(content.len() as u64));
        let qcow2 = Header::parse(&content).ok().filter(|_| is_qcow2(&content));
        let qcow2 = qcow2.map(|header| (header, Sparse::new(Vec::new(), Some(header.virtual_bytes))));
        Ok(Self { file: Sparse::new(content, size), is_compressed, is_iso: false, qcow2 })
    }

    /// Refuses a disk image that no machine can boot.
    pub fn judge(&mut self) -> Result<Preview> {
        if self.is_iso {
            return Ok(Preview { needs: iso::needs(&self.file), mbr_sector_bytes: None });
        }
        let Some((header, disk)) = &mut self.qcow2 else {
            let is_unreadable = self.file.exactly(0, 4).is_some_and(is_qcow2);
            return if is_unreadable { Ok(Preview::default()) } else { judge_disk(&self.file) };
        };
        qcow2::check_length(&self.file, header)?;
        loop {
            let preview = judge_disk(disk)?;
            let Some(range) = disk.wanted() else { return Ok(preview) };
            let Some(bytes) = qcow2::read_disk(&self.file, header, range.clone()) else { return Ok(preview) };
            disk.add(range, bytes);
        }
    }

    /// The range of the file that would let the last judgement go further.
    pub fn wanted(&self) -> Option<Range<u64>> {
        self.file.wanted().filter(|_| !self.is_compressed)
    }

    pub fn add(&mut self, range: Range<u64>, bytes: Vec<u8>) {
        self.file.add(range, bytes);
    }
}

fn is_qcow2(start: &[u8]) -> bool {
    ImageFormat::of_container(start) == Some(ImageFormat::Qcow2)
}

fn judge_disk(disk: &Sparse) -> Result<Preview> {
    if disk.up_to(0, ENOUGH_BYTES).is_none() {
        return Ok(Preview::default());
    }
    let layout = Layout::read(disk, 512)?;
    disk.size.map_or(Ok(()), |bytes| layout.check_length(bytes))?;
    let mbr_sector_bytes = layout.sector_bytes(disk, disk.size)?.filter(|_| !layout.has_gpt());
    let by_uefi =
        layout.check_mode(BootMode::Uefi).is_ok() && (loaders::may_have_any(disk)? || disk.has_missed());
    let only_boots_by = match (by_uefi, layout.check_mode(BootMode::Bios).is_ok()) {
        (true, true) => None,
        (true, false) => Some(BootMode::Uefi),
        (false, true) => Some(BootMode::Bios),
        (false, false) => {
            return Err(unbootable(
                "has no EFI system partition with a loader, and no boot code in its first sector. \
                 Install a boot loader in it",
            ));
        }
    };
    let mut efi_partitions =
        partitions::of_any_sector_size(disk)?.into_iter().filter(|it| it.is_efi_system());
    let first = efi_partitions.next().map(|partition| partition.bytes);
    let architecture = first.clone().and_then(|bytes| loaders::architecture(disk, bytes));
    // Of several, firmware may start from any.
    let only = first.filter(|_| efi_partitions.next().is_none());
    let is_signed = only.and_then(|bytes| loaders::is_any_signed(disk, bytes));
    let disk_bytes = Some(disk.size.unwrap_or(layout.least_bytes));
    let needs = ImageNeeds { architecture, only_boots_by, is_signed, disk_bytes, is_own_agent: false };
    Ok(Preview { needs, mbr_sector_bytes })
}
