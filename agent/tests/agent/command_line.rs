//! `ironlease-agent write`.

use tokio::process::Command;

use crate::rig::{MIB, gzip, pattern, sha256};
use crate::server::FileServer;

#[tokio::test]
async fn write_puts_a_checked_image_in_a_file() {
    let (directory, image) = (tempfile::tempdir().unwrap(), pattern(70_000));
    let (target, server) = (directory.path().join("disk"), FileServer::new(&gzip(&image)).await);
    let write = async |checksum: String| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ironlease-agent"));
        let output = command
            .args(["write", "--checksum", &checksum, &server.url])
            .arg(&target)
            .output()
            .await
            .unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let (status, said) = write(sha256(&gzip(&image))).await;
    assert!(status == Some(1) && said.contains("truncate -s"), "{said}");
    std::fs::write(&target, vec![1; 2 * MIB]).unwrap();
    let (status, said) = write(sha256(&image)).await;
    assert!(status == Some(1) && said.contains("as it is served"), "{said}");
    let (status, said) = write(sha256(&gzip(&image))).await;
    assert!(status == Some(0) && said.contains("wrote 70000 bytes"), "{said}");
    assert!(std::fs::read(&target).unwrap().starts_with(&image));
}
