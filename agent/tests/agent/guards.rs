//! Which disks are erased or overwritten, and which are left alone.

use std::io::Cursor;
use std::os::unix::fs::{FileExt, PermissionsExt};

use gptman::GPT;
use ironlease_agent::inventory::DiskFacts;
use ironlease_sim::{FileMachine, sample_image};
use serde_json::{Value, json};
use uuid::uuid;

use crate::cleaning::clean;
use crate::partitions::{gpt_image, mbr_image};
use crate::rig::{MIB, Rig, SDA, assert_fails, config_drive, is_zero, patched};

const SDB: &str = "/dev/sdb";
const STEPS: [&str; 3] = ["erase_devices_metadata", "erase_devices_express", "erase_devices"];
const GFS2: &[u8] = b"\x01\x16\x19\x70\0\0\0\x01";

async fn rig_with(disk_mib: &[usize], adjust: impl FnOnce(&mut [DiskFacts])) -> Rig {
    let adjust = |machine: &mut FileMachine| adjust(&mut machine.inventory.disks);
    let line =
        |api: &str| format!("ipa-api-url={api} ipa-inspection-callback-url={api}/v1/continue_inspection");
    Rig::boot(disk_mib, adjust, line).await
}

/// Replaces a disk's content, and returns all of it.
fn put(rig: &Rig, disk: &str, start: &[u8]) -> Vec<u8> {
    let content = patched(&vec![0; rig.disk(disk).len()], 0, start);
    std::fs::write(rig.machine.path(disk), &content).unwrap();
    content
}

fn write_protect(rig: &Rig, disk: &str) {
    std::fs::set_permissions(rig.machine.path(disk), PermissionsExt::from_mode(0o444)).unwrap();
}

fn inspected(rig: &Rig) -> Value {
    let disks = rig.heard.lock().inspections[0]["inventory"]["disks"].clone();
    disks.as_array().unwrap().iter().map(|disk| disk["name"].clone()).collect()
}

fn with_partition_of(kind: uuid::Uuid, sector_bytes: u64) -> Vec<u8> {
    let mut image = Cursor::new(gpt_image(sector_bytes));
    let mut table = GPT::read_from(&mut image, sector_bytes).unwrap();
    table[2].partition_type_guid = kind.to_bytes_le();
    table.write_into(&mut image).unwrap();
    image.into_inner()
}

#[tokio::test]
async fn a_shared_volume_stops_every_erase_and_deploy_before_any_disk_changes() {
    let vmfs = |sector_bytes| with_partition_of(uuid!("aa31e02a-400f-11db-9590-000c2911d1b8"), sector_bytes);
    let (blank, mbr_vmfs) = (vec![0; 4 * MIB], patched(&mbr_image(2), 466, &[0xfb]));
    let lvm = patched(&blank, 512, b"LABELONE");
    let rig = Rig::new(&[2, 4]).await;
    rig.soil(SDA);
    for (content, words) in [
        (vmfs(512), "VMFS"),
        (vmfs(4096), "VMFS"),
        // Only its backup table is whole.
        (patched(&vmfs(512), 520, b"damage"), "VMFS"),
        (mbr_vmfs.clone(), "VMFS"),
        // It reaches past the disk's end.
        (patched(&mbr_vmfs, 477, &[1]), "VMFS"),
        (patched(&blank, MIB, &0xc001_d00d_u32.to_le_bytes()), "VMFS"),
        (with_partition_of(uuid!("37affc90-ef7d-4e96-91c3-2d7ae055b174"), 512), "GPFS"),
        (patched(&blank, 64 << 10, GFS2), "GFS2"),
        (patched(&gpt_image(512), 2 * MIB + (64 << 10), GFS2), "GFS2"),
        (patched(&mbr_image(1), MIB + 8192, b"OCFSV2"), "OCFS2"),
        (patched(&blank, 32, b"ORCLDISK"), "ASM"),
        (patched(&lvm, 4700, b"lock_type = \"dlm\""), "LVM"),
    ] {
        let content = put(&rig, SDB, &content);
        for step in STEPS {
            assert_fails(clean(&rig, step, json!({})).await, "ProtectedDeviceError", words);
        }
        assert_fails(rig.deploy(&sample_image(b"root").unwrap(), None).await, "ProtectedDeviceError", SDB);
        assert!(rig.disk(SDB) == content && rig.disk(SDA) == vec![0xee; 2 * MIB], "{words}");
    }
    put(&rig, SDB, &lvm);
    clean(&rig, STEPS[0], json!({})).await.unwrap();
}

#[tokio::test]
async fn a_disk_that_cannot_be_shared_is_guarded_only_as_ironic_python_agent_does() {
    let blank = vec![0; 4 * MIB];
    for (tran, is_local) in [("sata", true), ("usb", true), ("mmc", true), ("pmem", true), ("sas", false)] {
        let rig = rig_with(&[4], |disks| disks[0].tran = Some(tran.into())).await;
        for (content, is_always_guarded) in [
            (patched(&mbr_image(2), 466, &[0xfb]), true),
            (with_partition_of(uuid!("37affc90-ef7d-4e96-91c3-2d7ae055b174"), 512), true),
            (patched(&blank, 64 << 10, GFS2), true),
            (patched(&blank, MIB, &0xc001_d00d_u32.to_le_bytes()), false),
            (patched(&mbr_image(1), MIB + 8192, b"OCFSV2"), false),
            (patched(&blank, 32, b"ORCLDISK"), false),
            (patched(&patched(&blank, 512, b"LABELONE"), 4700, b"lock_type = \"dlm\""), false),
        ] {
            put(&rig, SDA, &content);
            let erased = clean(&rig, "erase_devices", json!({})).await;
            if is_local && !is_always_guarded {
                assert!(erased.is_ok() && is_zero(&rig.disk(SDA)), "{tran}: {erased:?}");
            } else {
                assert_fails(erased, "ProtectedDeviceError", SDA);
            }
        }
    }
}

#[tokio::test]
async fn persistent_memory_that_is_no_disk_fails_every_erase_until_it_is_skipped() {
    let namespace = DiskFacts { name: "namespace0.0".into(), size: 1 << 30, ..DiskFacts::default() };
    let adjust = |machine: &mut FileMachine| machine.diskless_namespaces.push(namespace);
    let rig = Rig::boot(&[2], adjust, |api| format!("ipa-api-url={api}")).await;
    for step in STEPS {
        assert_fails(clean(&rig, step, json!({})).await, "ProtectedDeviceError", "namespace0.0");
    }
    let skipping = json!({"properties": {"skip_block_devices": [{"name": "namespace0.0"}]}});
    assert_eq!(clean(&rig, STEPS[2], skipping).await.unwrap(), json!({SDA: "truncation"}));
}

#[tokio::test]
async fn a_shared_volume_can_be_skipped_or_given_up() {
    let volume = patched(&vec![0; MIB], 64 << 10, GFS2);
    let rig = Rig::new(&[2, 2]).await;
    let content = put(&rig, SDB, &volume);
    let node = json!({"properties": {"skip_block_devices": [{"name": SDB}]}});
    assert_eq!(clean(&rig, "erase_devices", node).await.unwrap(), json!({SDA: "truncation"}));
    assert!(rig.disk(SDB) == content);

    let rig =
        Rig::boot(&[2], |_| {}, |api| format!("ipa-api-url={api} ipa-guard-special-filesystems=False")).await;
    put(&rig, SDA, &volume);
    clean(&rig, "erase_devices", json!({})).await.unwrap();
    assert!(is_zero(&rig.disk(SDA)));
}

#[tokio::test]
async fn the_paths_to_one_disk_are_one_disk() {
    let rig = rig_with(&[6, 6, 2, 2], |disks| {
        for (index, disk) in disks.iter_mut().enumerate() {
            (disk.wwn, disk.serial) = (Some("0x600a098038303053".into()), Some("lun".into()));
            // USB bridges of one make give all their disks the same name.
            disk.tran = Some(if index < 2 { "fc" } else { "usb" }.into());
        }
    })
    .await;
    std::fs::remove_file(rig.machine.path(SDB)).unwrap();
    std::fs::hard_link(rig.machine.path(SDA), rig.machine.path(SDB)).unwrap();
    assert_eq!(inspected(&rig), json!([SDA, "/dev/sdc", "/dev/sdd"]));
    let erased = async |node| {
        let methods = clean(&rig, "erase_devices", node).await.unwrap();
        methods.as_object().unwrap().keys().cloned().collect::<Value>()
    };
    assert_eq!(erased(json!({})).await, inspected(&rig));

    rig.soil(SDA);
    let skipping = json!({"properties": {"skip_block_devices": [{"name": SDB}]}});
    assert_eq!(erased(skipping).await, json!(["/dev/sdc", "/dev/sdd"]));
    assert!(rig.disk(SDA) == vec![0xee; 6 * MIB]);

    // A standby path answers no read.
    std::fs::remove_file(rig.machine.path(SDA)).unwrap();
    std::fs::write(rig.machine.path(SDA), []).unwrap();
    erased(json!({"properties": {"root_device": {"name": SDB}}})).await;
    assert!(is_zero(&rig.disk(SDB)));
    rig.deploy(&sample_image(b"root").unwrap(), None).await.unwrap();
    assert!(rig.disk(SDB)[2 * MIB..].starts_with(b"root"));
}

#[tokio::test]
async fn usb_disks_are_erased_but_not_preferred_and_virtual_media_are_neither() {
    let rig = rig_with(&[4, 6, 6, 6, 6], |disks| {
        disks[1..].iter_mut().for_each(|disk| disk.tran = Some("usb".into()));
        // RAID controllers use the word too.
        disks[0].model = Some("Virtual Disk".into());
        disks[2].model = Some("Virtual HDisk0".into());
    })
    .await;
    let labelled = patched(&vec![0; MIB], 32808, format!("{:32}", "IRONLEASE").as_bytes());
    put(&rig, SDB, &labelled);
    let media = [("/dev/sdc", vec![0xee; MIB]), ("/dev/sdd", labelled), ("/dev/sde", config_drive(MIB, 1))]
        .map(|(disk, start)| (disk, put(&rig, disk, &start)));
    ["/dev/sdd", "/dev/sde"].into_iter().for_each(|disk| write_protect(&rig, disk));
    let methods = clean(&rig, "erase_devices", json!({})).await.unwrap();
    assert_eq!(methods, json!({SDA: "truncation", SDB: "truncation"}));
    rig.deploy(&sample_image(b"root").unwrap(), None).await.unwrap();
    assert!(!is_zero(&rig.disk(SDA)) && is_zero(&rig.disk(SDB)));
    assert!(media.iter().all(|(disk, content)| rig.disk(disk) == *content));
}

#[tokio::test]
async fn a_write_protected_disk_fails_every_erase_until_it_is_skipped() {
    let rig = Rig::new(&[4, 6]).await;
    std::fs::File::options()
        .write(true)
        .open(rig.machine.path(SDB))
        .unwrap()
        .write_all_at(b"kept", 0)
        .unwrap();
    write_protect(&rig, SDB);
    for step in STEPS {
        assert_fails(clean(&rig, step, json!({})).await, "ProtectedDeviceError", "sdb is write-protected");
    }
    rig.deploy(&sample_image(b"root").unwrap(), None).await.unwrap();
    clean(&rig, STEPS[2], json!({"properties": {"skip_block_devices": [{"name": SDB}]}})).await.unwrap();
    assert!(rig.disk(SDB).starts_with(b"kept"));
}

#[tokio::test]
async fn erasing_no_disk_is_no_success() {
    let skipping = json!({"properties": {"skip_block_devices": [{"name": SDA}]}});
    for (rig, node) in [(Rig::new(&[]).await, json!({})), (Rig::new(&[2]).await, skipping)] {
        for step in STEPS {
            assert_fails(clean(&rig, step, node.clone()).await, "DeviceNotFound", "automated_clean");
        }
    }
}
