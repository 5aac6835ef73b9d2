//! Machines whose firmware or disk refuses what others take.

use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use crate::guest::Firmware;
use crate::lab::{Boot, Lab, NODE, until};
use crate::stories::{MARKER, TINY_DISK_MB, assert_boots_with_marker, lab};

async fn set(lab: &Lab, path: &str, value: impl Into<Value>) {
    let patch = json!([{"op": "add", "path": path, "value": value.into()}]);
    lab.stage.client().patch(NODE, patch).await.unwrap();
}

async fn assert_refused(lab: &Lab, fault: &str, words: &str) {
    let is_idle = async || Ok(Some(lab.node().await?).filter(|node| node["operation"].is_null()));
    let node = until("the refusal", is_idle).await.unwrap();
    assert!(
        node["hint"]["fault"] == fault && node["hint"]["message"].to_string().contains(words),
        "{node:#}"
    );
    assert_eq!(node["holds"], json!([]));
}

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn secure_boot_stays_on_and_what_is_unsigned_is_refused() {
    const IS_ON: &str = "secureboot: Secure boot enabled";
    let lab = lab(Boot::VirtualMedia, Firmware::SecureUefi, TINY_DISK_MB).await;
    set(&lab, "/driver_info/kernel_append_params", "console=ttyS0").await;
    set(&lab, "/driver_info/deploy_iso", lab.files.url("unsigned.iso")).await;
    lab.begin(json!({"target": "inspect"})).await.unwrap();
    assert_refused(&lab, "service", "unsigned.iso is not signed").await;
    assert!(!lab.guest.is_on().await && lab.guest.console().is_empty());

    set(&lab, "/driver_info/deploy_iso", lab.files.url("agent/agent.iso")).await;
    lab.inspect().await.unwrap();
    assert_eq!(lab.guest.console().matches(IS_ON).count(), 1);

    // Now from an ISO that the conductor makes.
    set(&lab, "/driver_info/deploy_iso", "").await;
    set(&lab, "/driver_info/deploy_kernel", lab.files.url("agent/agent.kernel")).await;
    set(&lab, "/driver_info/deploy_ramdisk", lab.files.url("agent/agent.initramfs")).await;
    lab.clean().await.unwrap();
    assert_eq!(lab.guest.console().matches(IS_ON).count(), 2);

    lab.begin_deploy("uefi-512.raw", MARKER, "none").await.unwrap();
    assert_refused(&lab, "client", "uefi-512.raw is not signed").await;
    assert!(lab.guest.is_on().await, "the idle agent is left for the next deploy");
    assert_eq!(lab.guest.console().matches(IS_ON).count(), 2);
}

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn a_4k_disk_boots_a_4k_image_and_refuses_another() {
    let lab = lab(Boot::VirtualMedia, Firmware::Uefi, TINY_DISK_MB).await;
    lab.guest.sector_bytes.store(4096, Ordering::SeqCst);
    set(&lab, "/automated_clean", false).await;
    lab.provision(json!({"target": "provide"}), "available").await.unwrap();

    lab.begin_deploy("uefi-512.raw", MARKER, "none").await.unwrap();
    assert_refused(&lab, "client", "sector").await;

    lab.begin_deploy("uefi-4096.raw", MARKER, "none").await.unwrap();
    assert_boots_with_marker(&lab).await;
}
