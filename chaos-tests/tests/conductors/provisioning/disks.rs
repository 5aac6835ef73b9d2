//! What is erased, and what counts as a written system.

use std::os::unix::fs::PermissionsExt;

use super::*;

fn booting_by(mode: &str) -> Value {
    json!({"capabilities": {"boot_mode": mode}})
}

#[tokio::test]
async fn a_node_whose_disk_was_not_erased_is_held_with_the_reason() {
    let rack = Rack::manageable(embedded().machines(3), Value::Null).await;
    let file = |index| rack.agents.machine(index).path(DISK);
    rack.disk(0).write_all_at(&0xc001_d00d_u32.to_le_bytes(), 1 << 20).unwrap();
    std::fs::set_permissions(file(1), PermissionsExt::from_mode(0o444)).unwrap();
    std::fs::remove_file(file(2)).unwrap();
    for (index, code, words) in [
        (0, "disk_protected", "VMFS"),
        (1, "disk_protected", "write-protected"),
        (2, "root_disk_missing", "no disk"),
    ] {
        let node = rack.run(index, json!({"target": "provide"}), "clean failed").await;
        assert_has(&node["hint"], json!({"fault": "host", "certainty": "confirmed", "code": code}));
        assert_says(text(&node["hint"]["message"]), words);
        assert_eq!(node["holds"][0]["kind"], "clean_fault");
    }
    assert!(!rack.is_blank(0));
}

#[tokio::test]
async fn an_image_that_the_machine_cannot_boot_is_the_clients_fault() {
    let rack = Rack::available(embedded().machines(1)).await;
    for (image, mode, words) in [
        ("half.img", "uefi", "cut short"),
        ("bios-only.img", "uefi", "no EFI system partition"),
        ("uefi-only.img", "bios", "no boot code"),
        ("no-loader.img", "uefi", "no EFI system partition with a loader"),
    ] {
        let node = rack.deploy(0, image, booting_by(mode), "deploy failed").await;
        let hint = json!({"fault": "client", "code": "image_invalid", "field": "instance_info.image_source"});
        assert_has(&node["hint"], hint);
        assert_says(text(&node["hint"]["message"]), words);
        assert_has(&node, json!({"holds": []}));
    }
    assert_eq!(rack.stage.client().list("/fleet/v1/tickets").await.unwrap(), [] as [Value; 0]);
    rack.deploy(0, "bios-only.img", booting_by("bios"), "active").await;
    rack.choose(0, "uefi-only.img", booting_by("uefi")).await;
    rack.run(0, json!({"target": "rebuild"}), "active").await;
}

#[tokio::test]
async fn an_image_that_cannot_boot_is_refused_before_the_machine_is_touched() {
    let rack = Rack::available(embedded().machines(1)).await;
    let boots = rack.stage.sim.machine(0).boots;
    for (image, info) in [
        ("half.img", json!({})),
        ("bios-only.img", json!({})),
        ("no-loader.img", json!({})),
        ("uefi-only.img", booting_by("bios")),
    ] {
        rack.deploy(0, image, info, "deploy failed").await;
        assert_eq!(rack.stage.sim.machine(0).boots, boots, "{image}");
    }
}

#[tokio::test]
async fn a_bzip2_image_passes_its_check_and_is_written() {
    let rack = Rack::available(embedded().machines(1)).await;
    rack.deploy(0, "good.img.bz2", json!({}), "active").await;
    assert_eq!(rack.system(0), "good.img.bz2");
}
