//! Disk images, partition tables, config drives and root device hints.

use std::fs::{self, File};
use std::sync::LazyLock;

use bytes::Bytes;
use ironlease_agent::inventory::DiskFacts;
use ironlease_agent::{Disk, Image, ImageClient, Trust, root_disk, write_image};
use ironlease_drivers::config_drive::{self, ConfigDrive};
use ironlease_sim::{FileMachine, sample_image};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::scratch;

const DISK_BYTES: u64 = 8 << 20;

/// Random bytes never get past a magic number, so each three of them change one byte of a valid image,
/// within its first 64 KiB.
fn edited(valid: &[u8], edits: &[u8]) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for &[high, low, value] in edits.as_chunks::<3>().0 {
        bytes[usize::from(u16::from_be_bytes([high, low])) % valid.len()] = value;
    }
    bytes
}

/// qcow2, raw, and either of them compressed, as the agent downloads and writes them.
pub fn disk_image(data: &[u8]) {
    static SERVED: Mutex<Bytes> = Mutex::new(Bytes::new());
    static SERVER: LazyLock<(Runtime, ImageClient, Image)> = LazyLock::new(|| {
        let runtime = Runtime::new().expect("a runtime can be made");
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).expect("loopback has a free port");
        let url = format!("http://{}/image", listener.local_addr().expect("it is bound"));
        runtime.spawn(
            axum::serve(listener, axum::Router::new().fallback(async || SERVED.lock().clone())).into_future(),
        );
        let client = ImageClient::new(&Trust::Anyone).expect("a client can be made");
        (runtime, client, Image { urls: vec![url.parse().expect("it is a URL")], checksum: None })
    });
    let (runtime, client, image) = &*SERVER;
    *SERVED.lock() = Bytes::copy_from_slice(data);
    let file = tempfile::tempfile()
        .and_then(|file| file.set_len(DISK_BYTES).map(|()| file))
        .expect("a file can be made");
    let disk = Disk::new(file.try_clone().expect("it is open"), "disk", 512).expect("a file has a size");
    let _inside = runtime.enter();
    let _ = write_image(client, image, &disk, None);
    assert_eq!(
        File::metadata(&file).map(|it| it.len()).ok(),
        Some(DISK_BYTES),
        "it wrote past the disk's end"
    );
}

/// GPT and MBR, as the agent searches them for a config drive.
pub fn partitions(data: &[u8]) {
    static VALID: LazyLock<Vec<u8>> =
        LazyLock::new(|| sample_image(b"root").expect("the sample can be made"));
    let directory = scratch();
    let machine = FileMachine::create(directory.path(), &[], &[DISK_BYTES]).expect("its files can be made");
    fs::write(machine.path("sda"), edited(&VALID, data)).expect("its disk can be written");
    let _ = machine.config_drive("sda");
}

pub fn config_drive(data: &[u8]) {
    static VALID: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let drive =
            ConfigDrive::from_json(&json!({"meta_data": {"name": "web"}, "user_data": "#cloud-config"}));
        drive.and_then(|drive| config_drive::build(&drive)).expect("the sample can be made")
    });
    let _ = config_drive::read(&edited(&VALID, data));
    if let Ok(Ok(drive)) = serde_json::from_slice(data).map(|value| ConfigDrive::from_json(&value))
        && let Ok(image) = config_drive::build(&drive)
    {
        assert!(config_drive::read(&image).is_ok(), "what was built cannot be read");
    }
}

/// A node, as JSON, with its root device hints and the disks that it skips.
pub fn root_device(data: &[u8]) {
    let Ok(node) = serde_json::from_slice(data) else { return };
    let disk = |name: &str, size| DiskFacts {
        name: name.into(),
        size,
        model: Some("Fast Disk".into()),
        ..DiskFacts::default()
    };
    let _ =
        root_disk(&node, vec![disk("/dev/sda", 0), disk("/dev/sdb", 1 << 40), disk("/dev/sdc", u64::MAX)]);
}
