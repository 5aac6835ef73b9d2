//! The demo checks its own story, and fails if anything turns out otherwise.

use tokio::process::Command;

use crate::support::*;

async fn story(arguments: &[&str], etcd: Option<&str>) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let mut demo = Command::new(PROGRAM);
    demo.envs(etcd.map(|path| ("ETCD_BINARY", path)));
    let output =
        demo.args(arguments).env("TMPDIR", scratch.path()).kill_on_drop(true).output().await.unwrap();
    let story = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{story}\n{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0, "the demo left files behind");
    story
}

#[tokio::test]
async fn the_demo_shows_a_host_fault_and_a_client_fault() {
    let story = story(&["demo"], Some("no such file")).await;
    assert_says(&story, "bmc_unreachable");
    assert_says(&story, "image_invalid");
    assert_says(&story, "boot_silent");
    assert_says(&story, "With etcd on PATH");
}

#[tokio::test]
async fn with_etcd_at_hand_the_demo_kills_a_conductor() {
    assert_says(&story(&["demo"], None).await, "the survivors had resumed them all");
}
