//! Which images count as a system that the machine can boot.

use std::io::Cursor;

use ironlease_disk_image::Previewer;
use ironlease_sim::FileMachine;
use ironlease_types::hardware::BootMode::{self, Bios, Uefi};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::partitions::{gpt_image, mbr_image};
use crate::qcow2_builder::Section::{Data, Gap, L1, L2};
use crate::qcow2_builder::{Packing, build};
use crate::rig::{MIB, Rig, SDA, assert_fails, config_drive, gzip, is_zero, patched, pattern};

async fn machine(mode: BootMode, sector_bytes: u64) -> Rig {
    let adjust = |machine: &mut FileMachine| {
        machine.inventory.boot.current_boot_mode = mode;
        machine.inventory.disks[0].logical_sectors = sector_bytes;
    };
    Rig::boot(&[6], adjust, |api| format!("ipa-api-url={api}")).await
}

fn in_each_container(image: &[u8]) -> [Vec<u8>; 3] {
    [image.to_vec(), zstd::encode_all(image, 1).unwrap(), build(image, Packing::Plain, &[L1, L2, Data])]
}

/// As a conductor does it.
fn preview(file: &[u8]) -> Result<Option<BootMode>, String> {
    let start = &file[..file.len().min(64 << 10)];
    let mut previewer = Previewer::new(start, Some(file.len() as u64)).map_err(|error| error.details)?;
    loop {
        let preview = previewer.judge().map_err(|error| error.details)?;
        let Some(range) = previewer.wanted() else { return Ok(preview.needs.only_boots_by) };
        previewer.add(range.clone(), file[range.start as usize..range.end as usize].to_vec());
    }
}

fn mbr_with_efi() -> Vec<u8> {
    patched(&patched(&mbr_image(2), 450, &[0xef]), MIB, &gpt_image(512)[MIB..2 * MIB])
}

fn mbr_for_large_sectors() -> Vec<u8> {
    patched(&patched(&mbr_image(1), 454, &[0, 1, 0, 0, 0, 1, 0, 0]), MIB, &ext4())
}

/// Of one MiB.
fn ext4() -> Vec<u8> {
    patched(&patched(&vec![0; MIB], 1080, b"\x53\xef"), 1028, &1024_u32.to_le_bytes())
}

fn ext4_with_extlinux() -> Vec<u8> {
    patched(&patched(&ext4(), 0, &[0x90; 510]), 510, b"\x55\xaa")
}

fn root_tar() -> Vec<u8> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(4);
    archive.append_data(&mut header, "etc/hostname", &b"web\n"[..]).unwrap();
    archive.into_inner().unwrap()
}

fn with_loader_renamed(name: &str) -> Vec<u8> {
    let mut image = gpt_image(512);
    let efi = fatfs::FileSystem::new(Cursor::new(&mut image[MIB..2 * MIB]), fatfs::FsOptions::new()).unwrap();
    efi.root_dir().rename("EFI/BOOT/BOOTX64.EFI", &efi.root_dir(), name).unwrap();
    efi.unmount().unwrap();
    image
}

#[tokio::test]
async fn an_image_that_cannot_boot_fails_in_any_container_and_leaves_no_table() {
    let gpt = gpt_image(512);
    for (mode, sector_bytes, image, words) in [
        (Uefi, 512, root_tar(), "tar archive"),
        (Bios, 512, ext4(), "bare ext"),
        (Bios, 512, config_drive(MIB, 1), "bare FAT"),
        (Bios, 512, vec![7; MIB], "no partition table"),
        (Bios, 512, mbr_image(0), "no partitions"),
        (Uefi, 512, gpt[..2 * MIB].to_vec(), "cut short"),
        (Uefi, 512, gpt[..4096].to_vec(), "cut short"),
        (Bios, 512, mbr_image(2)[..3 * MIB - 512].to_vec(), "cut short"),
        (Bios, 512, ext4_with_extlinux()[..MIB / 2].to_vec(), "cut short"),
        (Uefi, 512, patched(&gpt, 1100, b"damage"), "damaged"),
        (Uefi, 512, gpt_image(4096), "4096-byte sectors"),
        (Uefi, 4096, gpt.clone(), "512-byte sectors"),
        (Uefi, 4096, mbr_with_efi(), "512-byte sectors"),
        (Bios, 512, mbr_for_large_sectors(), "4096-byte sectors"),
        (Uefi, 512, mbr_image(2), "no EFI system partition"),
        (Uefi, 512, ext4_with_extlinux(), "no EFI system partition"),
        (Uefi, 512, patched(&gpt, MIB, &[0; 512]), "EFI system partition is damaged"),
        (Uefi, 512, with_loader_renamed("EFI/BOOT/BOOTAA64.EFI"), "no boot loader for x86_64"),
        (Bios, 512, patched(&gpt, 0, &[0; 440]), "no boot code"),
    ] {
        let rig = machine(mode, sector_bytes).await;
        for file in in_each_container(&image) {
            assert_fails(rig.deploy(&file, None).await, "InvalidImage", words);
            assert!(is_zero(&rig.disk(SDA)[..MIB]), "{words}");
        }
    }
}

#[tokio::test]
async fn an_image_whose_start_shows_that_it_cannot_boot_leaves_the_disk_alone() {
    let rig = machine(Uefi, 512).await;
    rig.soil(SDA);
    for file in [gzip(&root_tar()), gzip(&mbr_image(1)), gpt_image(4096), gpt_image(512)[..2 * MIB].to_vec()]
    {
        assert_fails(rig.deploy(&file, None).await, "InvalidImage", "The image");
        assert!(rig.disk(SDA) == vec![0xee; 6 * MIB]);
    }
}

#[tokio::test]
async fn every_layout_that_boots_is_written() {
    // As isohybrid makes it: the ISO is a partition from sector 0, with the EFI partition inside it.
    let hybrid = patched(&patched(&mbr_with_efi(), 470, &[0, 0, 0, 0, 0, 24, 0, 0]), 32768, b"\x01CD001");
    for (mode, sector_bytes, image) in [
        (Uefi, 512, patched(&gpt_image(512), 0, &[0; 440])),
        (Bios, 512, gpt_image(512)),
        (Uefi, 4096, gpt_image(4096)),
        // It was trimmed after its last partition, and the agent makes the backup table anyway.
        (Uefi, 512, gpt_image(512)[..3 * MIB].to_vec()),
        (Uefi, 512, mbr_with_efi()),
        (Bios, 512, mbr_image(1)),
        (Bios, 4096, mbr_for_large_sectors()),
        (Uefi, 512, hybrid.clone()),
        (Bios, 512, hybrid),
        (Bios, 512, ext4_with_extlinux()),
    ] {
        let rig = machine(mode, sector_bytes).await;
        for file in in_each_container(&image) {
            rig.deploy(&file, None).await.unwrap();
            let needed = preview(&file).unwrap();
            assert!(needed.is_none_or(|needed| needed == mode));
            let content = 8192..image.len().min(3 * MIB);
            assert!(rig.disk(SDA)[content.clone()] == image[content], "{mode:?} {sector_bytes}");
        }
    }
}

#[test]
fn a_preview_tells_what_it_can_from_the_start_of_a_compressed_image() {
    let mut noise = vec![0; 200_000];
    StdRng::seed_from_u64(1).fill(&mut noise[..]);
    for (image, expected) in [
        (root_tar(), Err("tar archive")),
        (ext4(), Err("bare ext")),
        (b"KDMV".to_vec(), Err("VMDK")),
        (patched(&mbr_image(1), 0, &[0; 440]), Err("Install a boot loader")),
        (mbr_image(1), Ok(Some(Bios))),
        (patched(&gpt_image(4096), 0, &[0; 440]), Ok(Some(Uefi))),
        (gpt_image(512), Ok(None)),
    ] {
        // The first two are longer than what is previewed.
        let long = [&image[..image.len().min(30_000)], &noise].concat();
        for file in [
            gzip(&long),
            liblzma::encode_all(&long[..], 0).unwrap(),
            zstd::encode_all(&image[..], 1).unwrap(),
        ] {
            match (preview(&file), expected) {
                (Err(details), Err(words)) => assert!(details.contains(words), "{details}"),
                (found, expected) => assert_eq!(found, expected.map_err(String::from)),
            }
        }
    }
}

#[test]
fn a_qcow2_is_previewed_as_the_disk_in_it() {
    for packing in [Packing::Plain, Packing::Deflate, Packing::Zstd] {
        let packed = |image: &[u8]| build(image, packing, &[L1, L2, Data]);
        for image in [gpt_image(512), gpt_image(4096), mbr_image(2), ext4(), ext4_with_extlinux()] {
            assert_eq!(preview(&packed(&image)), preview(&image), "{packing:?}");
            assert_eq!(preview(&gzip(&packed(&image))), preview(&image), "{packing:?}");
        }
        assert!(preview(&packed(&gpt_image(512)[..2 * MIB])).unwrap_err().contains("cut short"));
        assert!(preview(&build(&ext4(), packing, &[Data, Gap, L2, L1])).unwrap_err().contains("bare ext"));
        let whole = packed(&pattern(3 * MIB));
        assert_eq!(preview(&whole[..whole.len() - 1]), Ok(Some(Bios)));
        assert!(preview(&whole[..whole.len() / 2]).unwrap_err().contains("qcow2 image is cut short"));
    }
}
