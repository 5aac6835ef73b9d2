//! Disk images that cannot boot, which ironic-python-agent would write without complaint.

use std::io::{Cursor, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};
use ironlease_drivers::{Agent, DriverError, ImageChecker, ImageLimits, Transport};
use ironlease_sim::sample_image;
use ironlease_types::Cause::{self, ImageInvalid};
use ironlease_types::agent::{Address, Call, DiskImage, Request};
use ironlease_types::hardware::BootMode::{self, Bios};
use ironlease_types::{ImageSource, Sealed};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::rig::{Rig, reply, script};

const MIB: usize = 1 << 20;
const CLUSTER: usize = 64 << 10;
const LIMITS: ImageLimits = ImageLimits { max_size_bytes: 1 << 30, ..crate::images::LIMITS };
const EXT_MAGIC: (usize, &[u8]) = (1080, b"\x53\xef");

fn patched(mut bytes: Vec<u8>, patches: &[(usize, &[u8])]) -> Vec<u8> {
    patches.iter().for_each(|(at, patch)| bytes[*at..][..patch.len()].copy_from_slice(patch));
    bytes
}

/// The disk's clusters come after `gap` unused bytes, and last first.
fn qcow2(disk: &[u8], gap: usize) -> Vec<u8> {
    let mut file = patched(vec![0; 3 * CLUSTER + gap], &[(0, b"QFI\xfb\0\0\0\x03")]);
    let mut numbers = vec![(16, 16), (24, disk.len()), (32, 1), (40, CLUSTER), (CLUSTER, 2 * CLUSTER)];
    for (index, cluster) in disk.chunks(CLUSTER).enumerate().rev().filter(|(_, it)| **it != [0; CLUSTER]) {
        numbers.push((2 * CLUSTER + index * 8, file.len()));
        file.extend_from_slice(cluster);
    }
    numbers
        .into_iter()
        .fold(file, |file, (at, number)| patched(file, &[(at, &(number as u64).to_be_bytes())]))
}

/// A disk with boot code, whose EFI system partition has only this file.
fn with_efi_file(path: Option<&str>) -> Vec<u8> {
    let mut disk = patched(sample_image(b"root").unwrap(), &[(MIB, &[0; MIB])]);
    fatfs::format_volume(Cursor::new(&mut disk[MIB..2 * MIB]), FormatVolumeOptions::new()).unwrap();
    let efi = FileSystem::new(Cursor::new(&mut disk[MIB..2 * MIB]), FsOptions::new()).unwrap();
    if let Some(path) = path {
        path.match_indices('/').for_each(|(end, _)| drop(efi.root_dir().create_dir(&path[..end]).unwrap()));
        efi.root_dir().create_file(path).unwrap().write_all(b"MZ").unwrap();
    }
    efi.unmount().unwrap();
    disk
}

/// A disk with boot code, and one partition of one MiB from its second MiB on.
fn mbr(sector_bytes: u32, disk_mib: usize, content: &[(usize, &[u8])]) -> Vec<u8> {
    let sectors = (MIB as u32 / sector_bytes).to_le_bytes();
    let table = [(0, &b"\x90"[..]), (450, b"\x83"), (454, &sectors), (458, &sectors), (510, b"\x55\xaa")];
    let content: Vec<_> = content.iter().map(|&(at, bytes)| (MIB + at, bytes)).collect();
    patched(patched(vec![0; disk_mib * MIB], &table), &content)
}

/// Also returns the count of the bytes that it has sent.
fn server(file: &[u8], takes_ranges: bool) -> (Arc<dyn Transport>, Arc<AtomicUsize>) {
    let (file, sent) = (Bytes::copy_from_slice(file), Arc::new(AtomicUsize::new(0)));
    let counter = sent.clone();
    let transport = script(move |request| {
        let range = request.headers().get("range").filter(|_| takes_ranges);
        let Some(range) = range else { return reply(200, &[], file.clone()) };
        let (first, last) = range.to_str().unwrap().trim_start_matches("bytes=").split_once('-').unwrap();
        let (first, last) = (first.parse().unwrap(), last.parse().unwrap_or(usize::MAX).min(file.len() - 1));
        counter.fetch_add(last + 1 - first, Ordering::SeqCst);
        let stated = format!("bytes {first}-{last}/{}", file.len());
        reply(206, &[("content-range", &stated)], file.slice(first..=last))
    });
    (transport, sent)
}

fn source(checksum: Option<String>) -> ImageSource {
    ImageSource::new("http://images.test/disk".parse().unwrap(), checksum)
}

async fn assert_judged(name: &str, disk: &[u8], expected: Result<Option<BootMode>, Cause>) {
    for (container, file) in
        [("qcow2", qcow2(disk, 0)), ("late", qcow2(disk, 2 * MIB)), ("raw", disk.to_vec())]
    {
        let checksum = hex::encode(Sha256::digest(&file));
        for (takes_ranges, checksum) in [(true, None), (false, None), (true, Some(checksum))] {
            let checker = ImageChecker::new(server(&file, takes_ranges).0, LIMITS);
            let checked = checker.check(&source(checksum)).await;
            let found = checked.map(|image| image.needs.only_boots_by).map_err(|evidence| evidence.cause);
            assert_eq!(found, expected, "{name} as {container}, ranges: {takes_ranges}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_qcow2_is_judged_by_the_disk_in_it_wherever_that_starts() {
    assert_judged("bare ext", &patched(vec![0; MIB], &[EXT_MAGIC]), Err(ImageInvalid)).await;
    assert_judged("for BIOS", &mbr(512, 2, &[]), Ok(Some(Bios))).await;
}

#[tokio::test(start_paused = true)]
async fn an_efi_partition_without_a_loader_does_not_boot_by_uefi() {
    for (name, disk, expected) in [
        ("empty", with_efi_file(None), Ok(Some(Bios))),
        ("no program", with_efi_file(Some("EFI/debian/grub.cfg")), Ok(Some(Bios))),
        ("not formatted", patched(with_efi_file(None), &[(MIB, &[0; 512])]), Ok(Some(Bios))),
        ("no boot code either", patched(with_efi_file(None), &[(0, &[0; 440])]), Err(ImageInvalid)),
        ("the usual loader", with_efi_file(Some("EFI/BOOT/BOOTX64.EFI")), Ok(None)),
        ("Windows", with_efi_file(Some("EFI/Microsoft/Boot/bootmgfw.efi")), Ok(None)),
        // Firmware asks less of a FAT boot sector than our reader does.
        ("no signature", patched(with_efi_file(Some("a.efi")), &[(MIB + 510, &[0, 0])]), Ok(None)),
    ] {
        assert_judged(name, &disk, expected).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_reads_little_of_a_large_image() {
    let (transport, sent) = server(&qcow2(&with_efi_file(None), 30 * MIB), true);
    let checked = ImageChecker::new(transport, LIMITS).check(&source(None)).await.unwrap();
    assert_eq!(checked.needs.only_boots_by, Some(Bios));
    assert!(sent.load(Ordering::SeqCst) < 2 * MIB);
}

/// Answers as ironic-python-agent's source does, on a machine whose root disk has sectors of this size.
fn python_agent(sector_bytes: u32) -> Arc<dyn Transport> {
    let disks = format!(
        "KNAME=\"sda\" PATH=\"/dev/sda\" LOG-SEC=\"2048\"\nKNAME=\"sdb\" PATH=\"/dev/sdb\" LOG-SEC=\"{sector_bytes}\"\n"
    );
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for (name, text) in [("journal", "It wrote the image."), ("lsblk-full", &disks)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    let logs = BASE64_STANDARD.encode(archive.into_inner().unwrap().finish().unwrap());
    let commands = Mutex::new(Vec::new());
    script(move |request| {
        if let Ok(sent) = serde_json::from_slice::<Value>(request.body()) {
            let written = "prepare_image: image (a) written to device /dev/sdb root_uuid=0x01020304";
            let result = match sent["name"].as_str().unwrap() {
                "log.collect_system_logs" => json!({"system_logs": logs}),
                _ => json!({"deploy_result": {"result": written}}),
            };
            let listed = json!({"command_name": sent["name"], "command_status": "SUCCEEDED", "command_result": result});
            commands.lock().push(listed);
        }
        reply(200, &[], json!({"commands": *commands.lock()}).to_string())
    })
}

#[tokio::test(start_paused = true)]
async fn an_mbr_for_another_sector_size_fails_its_write() {
    for (name, disk, sector_bytes, expected) in [
        ("too short for large sectors", mbr(512, 2, &[]), 4096, Some(ImageInvalid)),
        ("a file system at a small sector", mbr(512, 16, &[EXT_MAGIC]), 4096, Some(ImageInvalid)),
        ("a file system at a large sector", mbr(4096, 2, &[EXT_MAGIC]), 512, Some(ImageInvalid)),
        ("small on small", mbr(512, 16, &[EXT_MAGIC]), 512, None),
        ("large on large", mbr(4096, 2, &[EXT_MAGIC]), 4096, None),
        ("nothing tells, on small", mbr(4096, 2, &[]), 512, None),
        ("nothing tells, on large", mbr(4096, 2, &[]), 4096, None),
    ] {
        let images = ImageChecker::new(server(&qcow2(&disk, 0), true).0, LIMITS);
        let checked = images.check(&source(None)).await.unwrap();
        let image =
            DiskImage { node: uuid::Uuid::nil(), urls: Vec::new(), checked, source: Some(source(None)) };
        let call = Call {
            disk_bytes: None,
            address: Address { url: "http://agent.test".into(), certificate: None, version: None },
            token: Sealed::new("token"),
            commands_settled: 0,
            node: ironlease_types::agent::CalledNode::default(),
            ports: Vec::new(),
            versions: Value::Null,
            request: Request::WriteImage(Box::new(image), None),
        };
        let (transport, terms) = (python_agent(sector_bytes), Rig::new(&[]).terms);
        let cause = match (Agent {
            transport: &*transport,
            images: &images,
            call: &call,
            erase: Default::default(),
            terms: &terms,
        })
        .run()
        .await
        {
            Ok(_) => None,
            Err(DriverError::Failed(evidence)) => Some(evidence.cause),
            Err(error) => panic!("{error}"),
        };
        assert_eq!(cause, expected, "{name}");
    }
}
