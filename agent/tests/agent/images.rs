//! Downloading, checking and decompressing.

use ironlease_sim::sample_image;
use md5::Digest;
use serde_json::json;

use crate::rig::{MIB, Rig, SDA, assert_fails, gzip, is_zero, pattern, sha256};
use crate::server::FileServer;

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    std::io::copy(&mut bzip2::read::BzEncoder::new(bytes, bzip2::Compression::fast()), &mut packed).unwrap();
    packed
}

#[tokio::test]
async fn what_follows_a_gzip_stream_counts_for_the_checksum_and_is_not_written() {
    let image = pattern(100_000);
    let file = [gzip(&image), b"\x1f signature".to_vec()].concat();
    let (rig, server) = (Rig::new(&[4]).await, FileServer::new(&file).await);
    rig.write(json!({"image_info": {"urls": [server.url], "os_hash_value": sha256(&file)}})).await.unwrap();
    assert!(rig.disk(SDA).starts_with(&[image, vec![0; 100]].concat()));
}

#[tokio::test]
async fn a_raw_image_is_written_whatever_compresses_it() {
    let image = [pattern(100_000), vec![0; 3 * MIB], pattern(70_001)].concat();
    let (first, second) = image.split_at(2 * MIB + 7);
    type Compressor = fn(&[u8]) -> Vec<u8>;
    let compressors: [Compressor; 7] = [
        <[u8]>::to_vec,
        gzip,
        bzip2,
        |bytes| liblzma::encode_all(bytes, 0).unwrap(),
        |bytes| liblzma::encode_all(bytes, 9).unwrap(),
        |bytes| zstd::encode_all(bytes, 1).unwrap(),
        // pzstd puts a skippable frame before each.
        |bytes| [&b"\x50\x2a\x4d\x18\x04\0\0\0size"[..], &zstd::encode_all(bytes, 1).unwrap()].concat(),
    ];
    let rig = Rig::new(&[8]).await;
    for compress in compressors {
        rig.soil(SDA);
        // Parallel compressors join several streams.
        rig.deploy(&[compress(first), compress(second)].concat(), None).await.unwrap();
        let disk = rig.disk(SDA);
        assert!(disk[..image.len()] == image);
        assert!(is_zero(&disk[7 * MIB..]), "an earlier backup GPT would be left");
    }
}

#[tokio::test]
async fn every_algorithm_passes_the_right_digest_and_no_other() {
    let image = pattern(5000);
    let (rig, server) = (Rig::new(&[4]).await, FileServer::new(&image).await);
    let sha512 = hex::encode(ring::digest::digest(&ring::digest::SHA512, &image));
    for (algorithm, digits) in
        [("md5", hex::encode(md5::Md5::digest(&image))), ("sha256", sha256(&image)), ("sha512", sha512)]
    {
        let write = |algorithm: Option<&str>, digits: String| {
            rig.write(json!({"image_info": {"urls": [server.url], "os_hash_algo": algorithm, "os_hash_value": digits}}))
        };
        write(Some(algorithm), digits.to_uppercase()).await.unwrap();
        assert_fails(write(None, "0".repeat(digits.len())).await, "ImageChecksumError", &digits);
        assert_fails(write(Some("sha384"), digits).await, "InvalidCommandParamsError", "algorithm");
    }
}

#[tokio::test]
async fn an_image_that_fails_its_checksum_leaves_neither_partition_table() {
    let image = sample_image(b"root").unwrap();
    let (rig, server) = (Rig::new(&[image.len() / MIB]).await, FileServer::new(&image).await);
    rig.deploy(&image, None).await.unwrap();
    let outcome =
        rig.write(json!({"image_info": {"urls": [server.url], "os_hash_value": sha256(b"other")}})).await;
    assert_fails(outcome, "ImageChecksumError", "sha256");
    let disk = rig.disk(SDA);
    assert!(is_zero(&disk[..MIB]) && is_zero(&disk[disk.len() - MIB..]));
}

#[tokio::test]
async fn a_broken_download_is_resumed_with_or_without_ranges() {
    let image = pattern(3 * MIB);
    for ignores_ranges in [false, true] {
        let (rig, server) = (Rig::new(&[8]).await, FileServer::new(&image).await);
        server.behaviour.lock().breaks = vec![MIB + 5, 2 * MIB + 9];
        server.behaviour.lock().ignores_ranges = ignores_ranges;
        let info = json!({"urls": [format!("{}/moved", server.base)], "os_hash_value": sha256(&image)});
        rig.write(json!({"image_info": info})).await.unwrap();
        assert!(rig.disk(SDA)[..image.len()] == image);
        let requests = server.requests();
        assert!(requests.len() == 3 && requests[2] > 0, "{requests:?}");
    }
}

#[tokio::test]
async fn two_versions_of_a_file_are_never_joined() {
    let (rig, server) = (Rig::new(&[16]).await, FileServer::new(&pattern(8 * MIB)).await);
    server.behaviour.lock().breaks = vec![7 * MIB];
    server.behaviour.lock().next_content = Some(vec![7; 8 * MIB].into());
    assert_fails(
        rig.write(json!({"image_info": {"urls": [server.url]}})).await,
        "ImageDownloadError",
        "changed",
    );
}

#[tokio::test]
async fn a_failed_download_names_its_cause_but_no_secret_and_gives_way_to_a_mirror() {
    let (rig, server) = (Rig::new(&[4]).await, FileServer::new(&pattern(1024)).await);
    let missing = format!("{}/hunter2/gone?sig=hunter2", server.base);
    let write = |urls: &[&str]| rig.write(json!({"image_info": {"urls": urls}}));
    let outcome = write(&[&missing]).await;
    assert!(!format!("{outcome:?}").contains("hunter2"));
    assert_fails(outcome, "ImageDownloadError", "404");
    assert_fails(write(&[&format!("{}/loop", server.base)]).await, "ImageDownloadError", "redirects");
    assert_fails(write(&["image.raw"]).await, "InvalidCommandParamsError", "http");
    write(&[&missing, &server.url]).await.unwrap();
    assert!(rig.disk(SDA).starts_with(&pattern(1024)));
}

#[tokio::test]
async fn an_image_that_is_known_to_be_unusable_leaves_the_disk_alone() {
    let rig = Rig::new(&[2]).await;
    rig.soil(SDA);
    let wide_zstd = [0x28, 0xb5, 0x2f, 0xfd, 0, 18 << 3, 1, 0, 0];
    for (image, kind, words) in [
        (pattern(2 * MIB + 1), "ImageDownloadOutofSpaceError", "2097153 bytes"),
        (Vec::new(), "InvalidImage", "empty"),
        (gzip(b"KDMV and so on"), "InvalidImage", "VMDK"),
        (wide_zstd.to_vec(), "InvalidImage", "window"),
    ] {
        assert_fails(rig.deploy(&image, None).await, kind, words);
        assert!(rig.disk(SDA) == vec![0xee; 2 * MIB], "{words}");
    }
}

#[tokio::test]
async fn a_compressed_image_that_is_cut_or_too_large_is_refused() {
    let (rig, image) = (Rig::new(&[2]).await, pattern(100_000));
    for whole in [
        gzip(&image),
        bzip2(&image),
        liblzma::encode_all(&image[..], 0).unwrap(),
        zstd::encode_all(&image[..], 1).unwrap(),
    ] {
        assert_fails(rig.deploy(&whole[..whole.len() - 2], None).await, "InvalidImage", "cut short");
    }
    let bomb = zstd::encode_all(&[pattern(1024), vec![0; 3 * MIB]].concat()[..], 1).unwrap();
    assert_fails(rig.deploy(&bomb, None).await, "ImageDownloadOutofSpaceError", SDA);
}

#[tokio::test]
async fn a_failing_disk_is_blamed_and_not_the_image() {
    let rig = Rig::new(&[4]).await;
    rig.machine.fail_writes(true);
    assert_fails(rig.deploy(&pattern(2 * MIB), None).await, "ImageWriteError", "Bad file descriptor");
}
