//! Config drives, boot entries and snapshots.

use std::io::Cursor;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use gptman::{GPT, GPTHeader};
use ironlease_sim::{SAMPLE_PAYLOAD_OFFSET, sample_image};
use mbrman::{CHS, MBR, MBRPartitionEntry};
use serde_json::json;

use crate::rig::{MIB, Rig, SDA, assert_fails, config_drive, gzip, is_zero, patched, pattern};
use crate::server::FileServer;

/// In MiB, after checking that the backup is at the disk's end and agrees.
fn gpt_layout(disk: &[u8]) -> Vec<(u64, u64)> {
    let (table, mut stream) = (GPT::read_from(&mut Cursor::new(disk), 512).unwrap(), Cursor::new(disk));
    stream.set_position(disk.len() as u64 - 512);
    let backup = GPTHeader::read_from(&mut stream).unwrap();
    assert_eq!((table.header.primary_lba, table.header.backup_lba), (backup.backup_lba, backup.primary_lba));
    backup.read_partitions(&mut stream, 512).unwrap();
    assert_eq!(backup.partition_entry_array_crc32, table.header.partition_entry_array_crc32);
    let used = table.iter().filter(|(_, entry)| entry.is_used());
    used.map(|(_, entry)| (entry.starting_lba / 2048, (entry.ending_lba + 1) / 2048)).collect()
}

/// With a partition of one MiB in each of `partitions` entries.
pub fn mbr_image(partitions: usize) -> Vec<u8> {
    let mut image = Cursor::new(vec![0; (partitions + 1) * MIB]);
    let mut table = MBR::new_from(&mut image, 512, [1, 2, 3, 4]).unwrap();
    table.header.bootstrap_code = [0x90; 440];
    for number in 1..=partitions {
        let (first_chs, last_chs, starting_lba) = (CHS::empty(), CHS::empty(), number as u32 * 2048);
        table[number] =
            MBRPartitionEntry { boot: 0, first_chs, sys: 0x83, last_chs, starting_lba, sectors: 2048 };
    }
    table.write_into(&mut image).unwrap();
    image.into_inner()
}

/// The sample image, with its table made again for sectors of this size.
pub fn gpt_image(sector_bytes: u64) -> Vec<u8> {
    let sample = sample_image(b"root").unwrap();
    let entries = GPT::read_from(&mut Cursor::new(&sample), 512).unwrap();
    let mut image = Cursor::new(patched(&vec![0; sample.len()], MIB, &sample[MIB..3 * MIB]));
    let mut table = GPT::new_from(&mut image, sector_bytes, [1; 16]).unwrap();
    for number in [1, 2] {
        table[number] = entries[number].clone();
        table[number].starting_lba /= sector_bytes / 512;
        table[number].ending_lba /= sector_bytes / 512;
    }
    table.write_into(&mut image).unwrap();
    GPT::write_protective_mbr_into(&mut image, sector_bytes).unwrap();
    patched(image.get_ref(), 0, &[0x90; 440])
}

fn drive_on(rig: &Rig, bytes: usize) -> Vec<u8> {
    let mut drive = rig.machine.config_drive(SDA).unwrap().unwrap();
    assert!(is_zero(&drive.split_off(bytes)));
    drive
}

#[tokio::test]
async fn the_backup_gpt_moves_to_the_end_and_the_config_drive_goes_before_it() {
    let (rig, image, drive) =
        (Rig::new(&[80]).await, sample_image(b"root").unwrap(), config_drive(MIB / 4, 1));
    rig.soil(SDA);
    rig.deploy(&image, None).await.unwrap();
    assert_eq!(gpt_layout(&rig.disk(SDA)), [(1, 2), (2, 3)]);
    rig.deploy(&image, Some(&drive)).await.unwrap();
    assert_eq!(gpt_layout(&rig.disk(SDA)), [(1, 2), (2, 3), (15, 79)]);
    assert!(drive_on(&rig, drive.len()) == drive);
}

#[tokio::test]
async fn an_mbr_gains_a_config_drive_from_a_url_and_keeps_its_boot_code() {
    let (rig, drive) = (Rig::new(&[8]).await, config_drive(MIB / 4, 1));
    let (image, encoded) =
        (FileServer::new(&mbr_image(3)).await, BASE64_STANDARD.encode(gzip(&drive)) + "\n");
    let url = FileServer::new(encoded.as_bytes()).await.url;
    rig.write(json!({"image_info": {"urls": [image.url]}, "configdrive": url})).await.unwrap();
    let table = MBR::read_from(&mut Cursor::new(rig.disk(SDA)), 512).unwrap();
    assert_eq!((table[4].starting_lba, table[4].sectors), (4 * 2048, 4 * 2048));
    assert_eq!(table.header.bootstrap_code, [0x90; 440]);
    assert!(drive_on(&rig, drive.len()) == drive);
}

#[tokio::test]
async fn a_config_drive_that_cannot_be_placed_or_read_says_why() {
    let (rig, drive) = (Rig::new(&[6]).await, config_drive(MIB / 4, 1));
    assert_fails(rig.deploy(&mbr_image(4), Some(&drive)).await, "InvalidImage", "no free entry");
    assert_fails(rig.deploy(&vec![1; MIB], Some(&drive)).await, "InvalidImage", "whole-disk");
    let full = sample_image(&pattern(2 * MIB)).unwrap();
    assert_fails(rig.deploy(&full, Some(&drive)).await, "ImageDownloadOutofSpaceError", "no room");
    let server = FileServer::new(&full).await;
    for (given, words) in [("not base64!", "base64"), ("aGVsbG8=", "gzip")] {
        let outcome = rig.write(json!({"image_info": {"urls": [server.url]}, "configdrive": given})).await;
        assert_fails(outcome, "InvalidCommandParamsError", words);
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_capture_restores_with_a_new_config_drive_in_place_of_the_old() {
    let (old, new) = (config_drive(MIB / 4, 1), config_drive(MIB / 2, 2));
    let first = Rig::new(&[16]).await;
    first.deploy(&sample_image(b"precious").unwrap(), Some(&old)).await.unwrap();
    let snapshot = first.get("disk").await.bytes().await.unwrap();
    assert!(snapshot.len() < 16 << 10, "{} bytes", snapshot.len());
    assert!(zstd::decode_all(&snapshot[..]).unwrap() == first.disk(SDA));
    for disk_mib in [16, 24] {
        let second = Rig::new(&[disk_mib]).await;
        second.soil(SDA);
        second.deploy(&snapshot, Some(&new)).await.unwrap();
        let disk = second.disk(SDA);
        assert_eq!(gpt_layout(&disk), [(1, 2), (2, 3), (3, disk_mib as u64 - 1)]);
        assert!(disk[SAMPLE_PAYLOAD_OFFSET as usize..].starts_with(b"precious"));
        assert!(drive_on(&second, new.len()) == new);
    }
}

#[tokio::test]
async fn a_read_error_breaks_a_capture() {
    let rig = Rig::new(&[4]).await;
    rig.soil(SDA);
    rig.machine.fail_reads(true);
    let url = format!("{}/v1/disk?agent_token={}", rig.url, crate::rig::TOKEN);
    assert!(async { rig.client.get(url).send().await?.bytes().await }.await.is_err());
}

#[tokio::test]
async fn the_boot_entry_comes_first_and_a_second_deploy_reuses_it() {
    let rig = Rig::boot(&[8], |_| {}, |api| format!("ipa-api-url={api}")).await;
    let variable = |name: &str| {
        rig.directory.path().join(format!("efivars/{name}-8be4df61-93ca-11d2-aa0d-00e098032b8c"))
    };
    std::fs::write(variable("Boot0000"), b"\x07\0\0\0network").unwrap();
    std::fs::write(variable("BootOrder"), [7, 0, 0, 0, 0, 0]).unwrap();
    for _ in 0..2 {
        rig.deploy(&sample_image(b"root").unwrap(), None).await.unwrap();
        rig.run("image.install_bootloader", json!({})).await.unwrap();
        assert_eq!(std::fs::read(variable("BootOrder")).unwrap(), [7, 0, 0, 0, 1, 0, 0, 0]);
    }
    let utf16 = |text: &str| hex::encode(text.bytes().flat_map(|byte| [byte, 0]).collect::<Vec<_>>());
    let drive = format!("04012a00 01000000 0008000000000000 0008000000000000 {} 0202", "01".repeat(16));
    let (name, loader) = (utf16("ironlease\0"), utf16("\\EFI\\BOOT\\BOOTX64.EFI\0"));
    let expected = format!("07000000 01000000 5e00 {name} {drive} 04043000 {loader} 7fff0400");
    assert_eq!(hex::encode(std::fs::read(variable("Boot0001")).unwrap()), expected.replace(' ', ""));
}

#[tokio::test]
#[ignore = "run by scripts/test-agent"]
async fn sgdisk_finds_no_fault_in_its_table_after_a_deploy() {
    let rig = Rig::new(&[100]).await;
    let sgdisk = |arguments: &[&str]| {
        let output =
            Command::new("sgdisk").args(arguments).current_dir(rig.directory.path()).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let image = rig.directory.path().join("image");
    std::fs::write(&image, vec![0; 8 * MIB]).unwrap();
    sgdisk(&["-n", "14:0:+1M", "-t", "14:ef02", "-n", "1:0:0", "-c", "1:racine é", "image"]);
    let image = patched(&std::fs::read(image).unwrap(), 0, &[0x90; 440]);
    rig.deploy(&image, Some(&config_drive(MIB, 1))).await.unwrap();
    let report = sgdisk(&["--print", "--verify", "sda"]);
    assert!(
        ["No problems found", "racine é", "config-2"].iter().all(|words| report.contains(words)),
        "{report}"
    );
    assert!(!report.contains("Warning") && !report.contains("corrupt"), "{report}");
}
