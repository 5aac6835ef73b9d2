//! Erasing disks.

use std::io::Cursor;

use ironlease_sim::sample_image;
use mbrman::MBR;
use serde_json::{Value, json};

use crate::partitions::mbr_image;
use crate::rig::{MIB, Rig, SDA, assert_fails, config_drive, is_zero};

pub async fn clean(rig: &Rig, step: &str, node: Value) -> Result<Value, String> {
    let result = rig.run("clean.execute_clean_step", json!({"step": {"step": step}, "node": node})).await?;
    assert_eq!(result["clean_step"]["step"], step);
    Ok(result["clean_result"].clone())
}

#[tokio::test]
async fn each_step_uses_the_best_method_that_the_disk_has() {
    for (has_secure_erase, step, method) in [
        (true, "erase_devices", "truncation"),
        (true, "erase_devices_express", "truncation"),
        (true, "erase_devices_metadata", "metadata"),
        (false, "erase_devices", "overwrite"),
        (false, "erase_devices_express", "metadata"),
    ] {
        let adjust = |machine: &mut ironlease_sim::FileMachine| machine.has_secure_erase = has_secure_erase;
        let rig = Rig::boot(&[20, 2, 2], adjust, |api| format!("ipa-api-url={api}")).await;
        for disk in [SDA, "/dev/sdb", "/dev/sdc"] {
            rig.soil(disk);
        }
        let node = json!({"properties": {"skip_block_devices": [{"serial": "file-c"}]}});
        assert_eq!(clean(&rig, step, node).await.unwrap(), json!({SDA: method, "/dev/sdb": method}));
        assert_eq!(is_zero(&rig.disk(SDA)), method != "metadata", "{step} by {method}");
        assert!(is_zero(&rig.disk("/dev/sdb")));
        assert!(rig.disk("/dev/sdc") == vec![0xee; 2 * MIB]);
    }
}

#[tokio::test]
async fn erasing_metadata_reaches_partitions_and_the_config_drive() {
    let rig = Rig::new(&[100]).await;
    rig.deploy(&sample_image(&vec![1; 20 * MIB - 1]).unwrap(), Some(&config_drive(MIB / 4, 1)))
        .await
        .unwrap();
    clean(&rig, "erase_devices_metadata", json!({})).await.unwrap();
    let disk = rig.disk(SDA);
    assert!(is_zero(&disk[..18 * MIB]) && is_zero(&disk[21 * MIB..22 * MIB]) && is_zero(&disk[23 * MIB..]));
}

#[tokio::test]
async fn erasing_metadata_follows_logical_partitions_even_round_a_loop() {
    let rig = Rig::new(&[64]).await;
    let mut disk = Cursor::new([mbr_image(1), vec![0; 62 * MIB]].concat());
    let mut table = MBR::read_from(&mut disk, 512).unwrap();
    (table[1].sys, table[1].sectors) = (0x05, 62 * 2048);
    table.push(0x83, 2048, 30 * 2048).unwrap();
    let last = table.push(0x83, 32 * 2048, 20 * 2048).unwrap().clone();
    table.write_into(&mut disk).unwrap();
    let mut disk = disk.into_inner();
    disk[last.partition.starting_lba as usize * 512..][..4].copy_from_slice(b"LUKS");
    // The last record's link gains a type, and so points back at the first.
    disk[last.absolute_ebr_lba as usize * 512 + 466] = 0x05;
    std::fs::write(rig.machine.path(SDA), &disk).unwrap();
    clean(&rig, "erase_devices_metadata", json!({})).await.unwrap();
    assert!(is_zero(&rig.disk(SDA)[last.partition.starting_lba as usize * 512..][..4]));
}

#[tokio::test]
async fn a_disk_that_cannot_be_erased_fails_every_step() {
    let rig = Rig::new(&[2]).await;
    rig.machine.fail_writes(true);
    for step in ["erase_devices", "erase_devices_express", "erase_devices_metadata"] {
        assert_fails(clean(&rig, step, json!({})).await, "BlockDeviceEraseError", SDA);
    }
}
