//! What an ISO's El Torito catalogue says about the machines that can boot it.

use ironlease_types::ImageNeeds;
use ironlease_types::hardware::BootMode;

use crate::Content;
use crate::loaders;

const BLOCK_BYTES: u64 = 2048;
const BOOT_RECORD: (u64, &[u8]) = (17 * BLOCK_BYTES, b"\0CD001\x01EL TORITO SPECIFICATION");
/// In the boot record: the block of the catalogue.
const CATALOGUE_POINTER: u64 = 0x47;
const ENTRY_BYTES: usize = 32;
const PLATFORM_EFI: u8 = 0xef;

/// Nothing is asked of a machine on the strength of a part that is not at hand.
pub fn needs(iso: &impl Content) -> ImageNeeds {
    read(iso).unwrap_or_default()
}

fn read(iso: &impl Content) -> Option<ImageNeeds> {
    let offset = |block: &[u8]| Some(u64::from(u32::from_le_bytes(*block.first_chunk()?)) * BLOCK_BYTES);
    iso.has(BOOT_RECORD.0, BOOT_RECORD.1).ok().filter(|is_bootable| *is_bootable)?;
    let pointer = iso.bytes_at(BOOT_RECORD.0 + CATALOGUE_POINTER, 4).ok()??;
    let catalogue = iso.bytes_at(offset(&pointer)?, BLOCK_BYTES as usize).ok()??;
    let (mut platform, mut has_bios, mut efi_images) = (0, false, Vec::new());
    for entry in catalogue.chunks(ENTRY_BYTES) {
        match entry[0] {
            // The validation entry and the section headers name the platform of the entries after them.
            0x01 | 0x90 | 0x91 => platform = entry[1],
            0x88 => {
                let start = offset(&entry[8..])?;
                iso.bytes_at(start, 512).ok()??;
                // Some firmware starts a FAT image by UEFI whatever platform it is listed under.
                if platform == PLATFORM_EFI || loaders::is_fat(iso, start).ok()? {
                    efi_images.push(start);
                }
                has_bios |= platform == 0;
            }
            _ => {}
        }
    }
    let efi_image = efi_images.first().copied();
    let only_boots_by = match (has_bios, efi_image) {
        (true, None) => Some(BootMode::Bios),
        (false, Some(_)) => Some(BootMode::Uefi),
        _ => None,
    };
    let architecture = efi_image.and_then(|start| loaders::architecture(iso, start..u64::MAX));
    // Of several, firmware may start any.
    let only = efi_image.filter(|first| efi_images.iter().all(|start| start == first));
    let is_signed = only.and_then(|start| loaders::is_any_signed(iso, start..u64::MAX));
    Some(ImageNeeds { architecture, only_boots_by, is_signed, ..ImageNeeds::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a catalogue in block 18, and one boot image in block 19 for each of `platforms`.
    fn iso(platforms: &[u8]) -> Vec<u8> {
        let block = |number| number * BLOCK_BYTES as usize;
        let mut iso = vec![0; block(20)];
        iso[block(17)..][..BOOT_RECORD.1.len()].copy_from_slice(BOOT_RECORD.1);
        iso[block(17) + CATALOGUE_POINTER as usize] = 18;
        for (number, (pair, platform)) in
            iso[block(18)..].chunks_mut(2 * ENTRY_BYTES).zip(platforms).enumerate()
        {
            (pair[0], pair[1]) = (if number == 0 { 0x01 } else { 0x91 }, *platform);
            (pair[ENTRY_BYTES], pair[ENTRY_BYTES + 8]) = (0x88, 19);
        }
        iso
    }

    #[test]
    fn a_boot_mode_is_needed_only_if_the_catalogue_has_no_entry_for_the_other() {
        let mode = |platforms: &[u8]| needs(&&iso(platforms)[..]).only_boots_by;
        assert_eq!(mode(&[0]), Some(BootMode::Bios));
        assert_eq!(mode(&[PLATFORM_EFI]), Some(BootMode::Uefi));
        assert_eq!((mode(&[0, PLATFORM_EFI]), mode(&[])), (None, None));
    }

    #[test]
    fn a_boot_image_that_is_not_at_hand_rules_nothing_out() {
        assert_eq!(needs(&&iso(&[0])[..19 * BLOCK_BYTES as usize]), ImageNeeds::default());
    }
}
