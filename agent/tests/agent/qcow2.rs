//! Converting qcow2 from a stream.

use std::process::Command;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::qcow2_builder::Section::{Data, Gap, L1, L2};
use crate::qcow2_builder::{CLUSTER, Packing, build};
use crate::rig::{MIB, Rig, SDA, assert_fails, is_zero, pattern, sha256};
use crate::server::FileServer;

/// Has holes within a table and of a whole table, and ends within a cluster.
fn content() -> Vec<u8> {
    [pattern(70_000), vec![0; MIB - 90_000], pattern(50_000), vec![0; 4 * MIB], pattern(9 * 512)].concat()
}

#[tokio::test]
async fn parts_in_any_order_give_the_same_disk_from_as_few_downloads_as_can_be() {
    let (rig, content) = (Rig::new(&[8]).await, content());
    for (packing, order, downloads) in [
        (Packing::Plain, &[L1, L2, Gap, Data][..], 1),
        (Packing::Deflate, &[L1, L2, Data], 1),
        (Packing::Zstd, &[Data, L2, L1], 1),
        (Packing::Deflate, &[L1, Data, Gap, L2], 2),
        (Packing::Plain, &[Data, Gap, L2, Gap, L1], 3),
    ] {
        let plain = build(&content, packing, order);
        for file in [zstd::encode_all(&plain[..], 1).unwrap(), plain] {
            rig.soil(SDA);
            let server = FileServer::new(&file).await;
            rig.write(json!({"image_info": {"urls": [server.url], "os_hash_value": sha256(&file)}}))
                .await
                .unwrap();
            assert!(rig.disk(SDA)[..content.len()] == content, "{packing:?} {order:?}");
            assert_eq!(server.requests().len(), downloads, "{packing:?} {order:?}");
        }
    }
}

#[tokio::test]
async fn a_file_that_changes_between_downloads_is_refused() {
    let mut file = build(&content(), Packing::Plain, &[L1, Data, Gap, L2]);
    let (rig, server) = (Rig::new(&[8]).await, FileServer::new(&file).await);
    file[4 * CLUSTER] ^= 1;
    server.behaviour.lock().next_content = Some(file.into());
    assert_fails(
        rig.write(json!({"image_info": {"urls": [server.url]}})).await,
        "ImageDownloadError",
        "changed",
    );
    assert!(is_zero(&rig.disk(SDA)[..MIB]));
}

#[tokio::test]
async fn what_is_not_one_plain_whole_image_is_refused() {
    let (rig, sound) = (Rig::new(&[8]).await, build(&content(), Packing::Plain, &[L1, L2, Data]));
    for (offset, byte, words) in [
        (15, 200, "backing file"),
        (79, 4, "data file"),
        (35, 2, "encrypted"),
        (79, 2, "corrupt"),
        (78, 1, "unknown feature"),
        (7, 1, "version 1"),
        (23, 63, "cluster size"),
        (39, 1, "L1 table"),
        (CLUSTER + 6, 0x22, "middle of a cluster"),
    ] {
        let mut file = sound.clone();
        file[offset] = byte;
        assert_fails(rig.deploy(&file, None).await, "InvalidImage", words);
    }
    for length in [50, CLUSTER + 4, sound.len() - CLUSTER] {
        assert_fails(rig.deploy(&sound[..length], None).await, "InvalidImage", "cut short");
    }
    assert_fails(Rig::new(&[4]).await.deploy(&sound, None).await, "ImageDownloadOutofSpaceError", SDA);
}

#[tokio::test]
async fn damage_to_any_table_is_the_images_fault_and_never_a_crash() {
    let (rig, mut random) = (Rig::new(&[2]).await, StdRng::seed_from_u64(5));
    let files = [Packing::Plain, Packing::Deflate, Packing::Zstd]
        .map(|packing| build(&pattern(3 * CLUSTER), packing, &[L1, L2, Data]));
    let (server, mut refusals) = (FileServer::new(b"").await, 0);
    for round in 0..150 {
        let mut file = files[round % files.len()].clone();
        let (start, length) =
            [(4, 101), (CLUSTER, 8), (2 * CLUSTER, 24), (3 * CLUSTER, 64)][random.random_range(0..4)];
        file[start + random.random_range(0..length)] = random.random();
        server.behaviour.lock().content = file.into();
        if let Err(error) = rig.write(json!({"image_info": {"urls": [server.url]}})).await {
            assert!(
                ["InvalidImage", "ImageDownloadOutofSpaceError"].iter().any(|kind| error.starts_with(kind)),
                "round {round}: {error}"
            );
            refusals += 1;
        }
    }
    assert!(refusals > 30, "the damage reached too little: {refusals}");
}

#[tokio::test]
#[ignore = "run by scripts/test-agent"]
async fn what_qemu_makes_is_read_as_qemu_reads_it() {
    let rig = Rig::new(&[48]).await;
    let qemu = |program: &str, arguments: &[&str]| {
        let output =
            Command::new(program).args(arguments).current_dir(rig.directory.path()).output().unwrap();
        assert!(output.status.success(), "{program} {arguments:?}: {output:?}");
    };
    let source = [pattern(11 * MIB + 100), vec![0; 20 * MIB], pattern(3 * MIB + 412)].concat();
    std::fs::write(rig.directory.path().join("source"), source).unwrap();
    for options in [
        "-o compat=0.10",
        "-o compat=0.10 -c",
        "-o cluster_size=512",
        "-o cluster_size=4k -c",
        "-o cluster_size=2M",
        "-o cluster_size=2M -c",
        "-o compression_type=zstd -c",
        "-o extended_l2=on",
        "-o extended_l2=on -c",
        "-o preallocation=metadata,lazy_refcounts=on",
    ] {
        qemu(
            "qemu-img",
            &format!("convert -f raw -O qcow2 {options} source image").split(' ').collect::<Vec<_>>(),
        );
        // A used image has its tables copied to its end, and clusters that are zeroed or partly written.
        for is_used in [false, true] {
            if is_used {
                qemu("qemu-img", &["resize", "-f", "qcow2", "image", "40M"]);
                qemu("qemu-img", &["snapshot", "-c", "before", "image"]);
                let edits =
                    ["write -P 9 39M 3k", "write -P 7 15M 5k", "write -z 2M 2100k", "write -P 5 1k 1k"];
                qemu(
                    "qemu-io",
                    &edits.iter().flat_map(|edit| ["-c", edit]).chain(["image"]).collect::<Vec<_>>(),
                );
            }
            qemu("qemu-img", &["convert", "-f", "qcow2", "-O", "raw", "image", "expected"]);
            let [image, expected] =
                ["image", "expected"].map(|name| std::fs::read(rig.directory.path().join(name)).unwrap());
            let server = FileServer::new(&image).await;
            rig.soil(SDA);
            rig.write(json!({"image_info": {"urls": [server.url]}})).await.expect(options);
            assert!(rig.disk(SDA)[..expected.len()] == expected, "{options}, used: {is_used}");
            assert!(is_used || server.requests().len() == 1, "{options} took {:?}", server.requests());
        }
    }
}
