use std::sync::atomic::Ordering;

use ironlease::local::Plan;
use serde_json::json;
use tempfile::TempDir;

use crate::files;
use crate::guest::{Device, Firmware, MEMORY_MB};
use crate::lab::{Boot, Lab, NODE, PROGRAM, from_script, until};
use crate::network::configure_dnsmasq;

const TINY: &str = "tiny.raw";
pub const TINY_DISK_MB: u64 = 128;
const READY: &str = "the guest is ready";
pub const MARKER: &str = "marker-7f3a";

pub async fn lab(boot: Boot, firmware: Firmware, disk_mb: u64) -> Lab {
    Lab::start(Plan::embedded(PROGRAM), boot, firmware, disk_mb).await.unwrap()
}

pub async fn assert_boots_with_marker(lab: &Lab) {
    lab.ends_as("active").await.unwrap();
    lab.guest.shows(READY, 1).await.unwrap();
    assert!(lab.guest.console().contains(&format!("user data: {MARKER}")));
}

async fn inspect_clean_and_deploy(lab: &Lab) {
    lab.inspect().await.unwrap();
    lab.clean().await.unwrap();
    lab.begin_deploy(TINY, MARKER, "none").await.unwrap();
    assert_boots_with_marker(lab).await;
}

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn by_virtual_media() {
    inspect_clean_and_deploy(&lab(Boot::VirtualMedia, Firmware::Bios, TINY_DISK_MB).await).await;
}

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn an_intake_finds_a_worn_disk_and_burns_the_machine_in_without_it() {
    let lab = lab(Boot::VirtualMedia, Firmware::Bios, TINY_DISK_MB).await;
    let (client, ticket) =
        (lab.stage.client(), async || Ok(lab.node().await?["tickets"][0].as_str().map(str::to_owned)));
    for name in ["nvme", "ata"] {
        std::fs::File::create(lab.guest.path(name)).unwrap().set_len(32 << 20).unwrap();
    }
    let order = json!([{"op": "add", "path": "/properties/ordered_memory_mb", "value": MEMORY_MB}]);
    client.patch(NODE, order).await.unwrap();
    client.post("/fleet/v1/nodes/guest/intake", json!({})).await.unwrap();
    let path = format!("/fleet/v1/tickets/{}", until("a ticket", ticket).await.unwrap());
    let detail = "/dev/nvme0n1 reports that its reliability is degraded. Its serial number is worn.";
    assert_eq!(client.get(&path).await.unwrap()["evidence"]["detail"], detail);
    let found = client.get(&format!("{NODE}/inventory")).await.unwrap()["inventory"].take();
    let ata = found["disks"].as_array().unwrap().iter().find(|disk| disk["tran"] == "sata").unwrap();
    assert!(ata["health"]["failure"].is_null() && ata["health"]["power_on_hours"].is_u64(), "{ata}");
    assert_eq!(
        (&found["memory"]["modules"][0]["size_mb"], &found["cpu"]["socket_count"]),
        (&json!(MEMORY_MB), &json!(1))
    );
    assert!(found["pci_devices"].as_array().unwrap().iter().any(|it| it["class"] == "010802"), "{found}");

    std::fs::remove_file(lab.guest.path("nvme")).unwrap();
    client.post(&format!("{path}/resolve"), json!({})).await.unwrap();
    let has_stopped = async || Ok((lab.node().await?["intake"]["is_running"] != true).then_some(()));
    until("the intake", has_stopped).await.unwrap();
    lab.ends_as("available").await.unwrap();
    assert_eq!(lab.guest.console().matches("1 pass(es) with no error").count(), 3);
}

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn a_tenants_disk_that_looks_like_the_agents_iso_is_not_started() {
    let iso = std::fs::read(from_script("QEMU_IMAGES").unwrap().join("agent/agent.iso")).unwrap();
    let lab = lab(Boot::VirtualMedia, Firmware::Bios, 256).await;
    // This copy has no kernel parameters, so its agent would find no conductor.
    lab.guest.write_disk(0, &iso).unwrap();
    lab.inspect().await.unwrap();
}

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn by_ipmi_and_ipxe() {
    let lab = lab(Boot::Ipxe, Firmware::Bios, TINY_DISK_MB).await;
    inspect_clean_and_deploy(&lab).await;

    lab.guest.power_off().await.unwrap();
    lab.guest.power_on(Device::Network).await.unwrap();
    // With nothing to boot from the network, it goes on to its disk.
    lab.guest.shows(READY, 2).await.unwrap();
}

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn uefi_firmware_gets_ipxe_by_tftp_or_by_http() {
    for firmware in [Firmware::Uefi, Firmware::UefiHttp] {
        let lab = lab(Boot::Ipxe, firmware, TINY_DISK_MB).await;
        lab.inspect().await.unwrap();
        let is_by_tftp =
            lab.dnsmasq_log().lines().any(|line| line.contains("tftp") && line.contains("snponly.efi to"));
        assert_eq!(is_by_tftp, firmware == Firmware::Uefi);
        // Its idle agent would keep the tap device from the next machine.
        lab.guest.power_off().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn dnsmasq_accepts_every_form_of_the_configuration() {
    let directory = TempDir::new().unwrap();
    let with_gateway = ["--range", "10.0.0.9", "10.0.0.99", "--router", "10.0.0.1", "--dns", "10.0.0.2"];
    for arguments in [&["--proxy", "10.0.0.0/24"][..], &with_gateway] {
        configure_dnsmasq(&directory.path().join("conf"), "http://10.0.0.1:6385", arguments).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn with_the_owner_killed_during_the_write() {
    let plan = Plan::on_etcd(PROGRAM, 2);
    let mut lab = Lab::start(plan, Boot::WrappedMedia, Firmware::Bios, TINY_DISK_MB).await.unwrap();
    lab.inspect().await.unwrap();
    lab.clean().await.unwrap();
    assert!(!lab.guest.disk_holds("lost+found").await.unwrap());

    // With a checksum the conductor would have the whole image before the machine starts, and no download to hold.
    lab.begin_deploy_of(json!({"image_source": lab.files.url(TINY), "boot_check": "none"}), MARKER)
        .await
        .unwrap();
    until("the agent to boot", async || Ok(lab.guest.is_on().await.then_some(()))).await.unwrap();
    let gate = lab.files.gate.clone();
    let holding = gate.lock.write().await;
    let is_half_written = async || {
        Ok((gate.is_holding.load(Ordering::SeqCst) && lab.guest.disk_holds("lost+found").await?)
            .then_some(()))
    };
    until("half of the image to be written", is_half_written).await.unwrap();

    let node = lab.node().await.unwrap();
    assert!(!node["operation"].is_null(), "{node}");
    let mut owner = lab.stage.take_conductor(node["owner"].as_str().unwrap()).unwrap();
    owner.signal(nix::sys::signal::SIGKILL).unwrap();
    owner.exited().await.unwrap();
    drop(holding);
    assert_boots_with_marker(&lab).await;
}

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn debian_under_uefi_applies_its_user_data() {
    let lab = lab(Boot::VirtualMedia, Firmware::Uefi, 900).await;
    lab.inspect().await.unwrap();
    lab.clean().await.unwrap();
    let user_data = "#cloud-config\nssh_genkeytypes: []\nwrite_files: [{path: /etc/marker, content: written-by-cloud-init}]\n\
                     runcmd: ['echo \"read back: $(cat /etc/marker)\" >/dev/ttyS0']\n";
    let memory_kb = lab.peak_memory_kb().unwrap();
    lab.begin_deploy("debian.qcow2", user_data, "phone_home").await.unwrap();
    lab.ends_as("active").await.unwrap();
    assert!(lab.guest.console().contains("read back: written-by-cloud-init"), "cloud-init phones home last");
    let growth_kb = lab.peak_memory_kb().unwrap() - memory_kb;
    eprintln!("the conductor's peak memory grew by {growth_kb} KiB");
    assert!(growth_kb < 32 << 10, "the image is ten times that");
    lab.guest.shows("Datasource DataSourceConfigDrive", 1).await.unwrap();
}

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn a_restore_brings_a_file_back_and_an_undeploy_leaves_no_data() {
    const STACK: &str = "/heat/v1/demo/stacks/s";
    let lab = lab(Boot::VirtualMedia, Firmware::Bios, TINY_DISK_MB).await;
    let (client, guest) = (lab.stage.client(), &lab.guest);
    let completes = async |status: &str, boots| {
        let has_ended = async || {
            let stack = client.get(STACK).await?["stack"].take();
            Ok((!stack["stack_status"].to_string().contains("IN_PROGRESS")).then_some(stack))
        };
        let stack = until(status, has_ended).await.unwrap();
        assert_eq!(stack["stack_status"], status, "{stack:#}");
        guest.shows(READY, boots).await.unwrap();
    };
    lab.clean().await.unwrap();
    let image = json!({"name": "tiny", "url": lab.files.url(TINY), "checksum": files::sha256(TINY).unwrap()});
    client.post("/fleet/v1/images", image).await.unwrap();
    let server = json!({"image": "tiny", "flavor": "qemu", "user_data": MARKER, "user_data_format": "RAW"});
    let resources = json!({"server": {"type": "OS::Nova::Server", "properties": server}});
    let template = json!({"heat_template_version": "wallaby", "resources": resources});
    client.post("/heat/v1/demo/stacks", json!({"stack_name": "s", "template": template})).await.unwrap();
    completes("CREATE_COMPLETE", 1).await;

    let write =
        async |text| guest.run(&format!("echo {text} >/disk/file; sync; cat /disk/file")).await.unwrap();
    assert_eq!(write("first-contents").await, "first-contents");
    client.post(&format!("{STACK}/snapshots"), json!({"name": "before"})).await.unwrap();
    completes("SNAPSHOT_COMPLETE", 2).await;
    assert_eq!(write("second-contents").await, "second-contents");
    client.post(&format!("{STACK}/snapshots/before/restore"), json!({})).await.unwrap();
    completes("RESTORE_COMPLETE", 3).await;
    assert_eq!(guest.run("cat /disk/file").await.unwrap(), "first-contents");

    let tenant_data = ["first-contents", MARKER, "lost+found"];
    for text in tenant_data {
        assert!(guest.disk_holds(text).await.unwrap(), "{text}");
    }
    client.delete(STACK).await.unwrap();
    let is_released = async || Ok((lab.node().await?["provision_state"] != "active").then_some(()));
    until("the undeploy to begin", is_released).await.unwrap();
    lab.ends_as("available").await.unwrap();
    for text in tenant_data {
        assert!(!guest.disk_holds(text).await.unwrap(), "{text}");
    }
}
