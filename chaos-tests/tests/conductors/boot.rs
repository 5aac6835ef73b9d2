//! What `/boot` serves, and to whom. The machines never start, so their offers stay open.

use std::os::unix::fs::symlink;

use axum::Router;
use axum::routing::get;
use ironlease::local::{Plan, Stage};
use ironlease_sim::MachineFault;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::support::{
    Answer, add, ask, assert_ends_as, assert_says, embedded, enrolled, node_when, on_etcd, request,
};

const MAC: &str = "52-54-00-00-00-01";
const MARK: &str = "# ironlease kernel parameters, format 1\n";

/// Four sectors, of which the third is the area for parameters.
fn iso() -> String {
    format!("{}{MARK:2048}{}", "a".repeat(4096), "z".repeat(2048))
}

/// A node that has been told to boot its agent, which has these `files`.
async fn inspecting(plan: Plan, boot_interface: &str, files: &[&str], parameters: &str) -> Stage {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let router = Router::new()
        .route("/iso", get(async || iso()))
        .route("/kernel", get(async || "the kernel"))
        .route("/ramdisk", get(async || "the ramdisk"));
    tokio::spawn(axum::serve(listener, router).into_future());

    let stage = plan.machines(1).start().await.unwrap();
    stage.sim.set_faults(0, &[MachineFault::StallsPowerOn]);
    let mut driver_info = stage.sim.driver_info(&stage.sim_url, 0);
    driver_info
        .extend(files.iter().map(|file| (format!("deploy_{file}"), format!("{server}/{file}").into())));
    driver_info.insert("kernel_append_params".into(), parameters.into());
    let node = json!({
        "name": stage.name(0), "driver": "redfish", "driver_info": driver_info,
        "boot_interface": boot_interface, "inspect_interface": "agent",
    });
    let node = stage.client().post("/v1/nodes", node).await.unwrap();
    stage.client().post("/v1/ports", json!({"node_uuid": node["uuid"], "address": MAC})).await.unwrap();
    stage.provision(0, "manage").await.unwrap();
    assert_ends_as(&stage, 0, "manageable").await;
    assert!(!script(&stage).await.is(200).text.contains("kernel"));
    stage.provision(0, "inspect").await.unwrap();
    node_when(&stage, 0, |node| node["step"] == "power_on" || node["hint"].is_object()).await;
    stage
}

async fn script(stage: &Stage) -> Answer {
    ask(stage.client(), &format!("GET /boot/macs/{MAC}/ipxe")).await
}

#[tokio::test]
async fn any_conductor_serves_a_bmc_its_own_iso_in_ranges() {
    let stage = inspecting(on_etcd(2), "redfish-virtual-media", &["iso"], "console=ttyS1").await;
    let url = stage.sim.machine(0).media.unwrap();
    let path = &url[url.find("/boot/").unwrap()..];
    let whole = ask(stage.client(), &format!("GET {path}")).await.is(200).text;
    assert_eq!((&whole[..4096], &whole[6144..]), (&iso()[..4096], &iso()[6144..]));
    for parameter in ["'console=ttyS1'", "'ipa-agent-token=", "'ipa-api-url=http://127.0.0.1:"] {
        assert_says(&whole[4096..6144], parameter);
    }

    for conductor in &stage.conductors {
        let head = ask(conductor.client(), &format!("HEAD {path}")).await.is(200);
        assert_eq!(
            (head.header("content-length"), head.header("accept-ranges")),
            (Some("8192"), Some("bytes"))
        );
        for (range, status, place, part) in [
            ("bytes=4150-4199", 206, Some("bytes 4150-4199/8192"), Some(4150..4200)),
            ("bytes=-3000", 206, Some("bytes 5192-8191/8192"), Some(5192..8192)),
            ("bytes=8000-99999", 206, Some("bytes 8000-8191/8192"), Some(8000..8192)),
            ("bytes=0-1,5-6", 200, None, Some(0..8192)),
            ("bytes=8192-", 416, Some("bytes */8192"), None),
        ] {
            let asking =
                request(conductor.client(), &format!("GET {path}"), Value::Null).header("range", range);
            let answer = Answer::to(asking).await.is(status);
            assert_eq!(answer.header("content-range"), place);
            assert!(part.is_none_or(|part| answer.text == whole[part]), "{range}");
        }
    }

    let (node, secret) = path.strip_suffix("/boot.iso").unwrap().rsplit_once('/').unwrap();
    for closed in [
        format!("{node}/0{secret}/boot.iso"),
        format!("{node}/{secret}/image"),
        format!("/boot/macs/{MAC}/boot.iso"),
    ] {
        ask(stage.client(), &format!("GET {closed}")).await.is(404);
    }
    assert!(!script(&stage).await.is(200).text.contains("boot.iso"));
}

#[tokio::test]
async fn a_mac_address_opens_the_kernel_and_no_secret() {
    let stage = inspecting(embedded(), "ipxe", &["kernel", "ramdisk"], "console=ttyS1").await;
    let script = script(&stage).await.is(200).says("console=ttyS1").says("ipa-inspection-callback-url=").text;
    assert!(!script.contains("token") && !script.contains("/boot/nodes"), "{script}");
    for file in ["kernel", "ramdisk"] {
        let answer = ask(stage.client(), &format!("GET /boot/macs/{MAC}/{file}")).await;
        assert_eq!(answer.is(200).text, format!("the {file}"));
    }
    ask(stage.client(), "GET /boot/macs/52-54-00-00-00-02/ipxe").await.is(200).says("nothing");
    ask(stage.client(), "GET /boot/macs/52-54-00-00-00-02/kernel").await.is(404);
    ask(stage.client(), "GET /boot/macs/junk/ipxe").await.is(400).says("not a MAC address");
}

#[tokio::test]
async fn a_refusal_names_its_remedy() {
    let stage = inspecting(embedded(), "ipxe", &["kernel", "ramdisk"], "quiet || shell").await;
    script(&stage).await.is(409).says("kernel_append_params");

    let plan = embedded().set("images-allowed-hosts", "images.example");
    let stage = inspecting(plan, "ipxe", &["kernel", "ramdisk"], "quiet").await;
    let hint = assert_ends_as(&stage, 0, "inspect failed").await["hint"].take();
    assert!(
        hint["code"] == "agent_image_missing" && hint["message"].to_string().contains("images.allowed_hosts"),
        "{hint}"
    );
}

#[tokio::test]
async fn only_the_plain_files_of_the_boot_directory_are_served() {
    let parent = TempDir::new().unwrap();
    let directory = parent.path().join("boot");
    std::fs::create_dir_all(directory.join("inner")).unwrap();
    for name in ["ipxe.efi", ".hidden", "../outside", "inner/file"] {
        std::fs::write(directory.join(name), "0123456789").unwrap();
    }
    let stage = embedded().set("boot-directory", directory.to_str().unwrap()).start().await.unwrap();
    let asking =
        request(stage.client(), "GET /boot/files/ipxe.efi", Value::Null).header("range", "bytes=2-4");
    let answer = Answer::to(asking).await.is(206);
    assert_eq!((answer.header("content-type"), answer.text.as_str()), (Some("application/efi"), "234"));
    for name in ["absent", ".hidden", "..%2Foutside", "inner", "inner%2Ffile"] {
        ask(stage.client(), &format!("GET /boot/files/{name}")).await.is(404);
    }
}

#[tokio::test]
async fn an_iso_that_the_conductor_cannot_make_or_cannot_sign_is_refused_before_any_command() {
    // The check only looks for the tools, so any files stand for them.
    let tools = TempDir::new().unwrap();
    let install = |name: &str| {
        let path = tools.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink("/bin/sh", path).unwrap();
    };
    ["grub-mkimage", "mformat", "mmd", "mcopy", "xorriso"].into_iter().for_each(install);
    let (mut plan, directory) = (embedded().machines(1), tools.path().display());
    plan.environment.push(("PATH".into(), format!("{directory}:/usr/bin:/bin")));
    plan.environment.push(("GRUB_MODULES".into(), format!("{directory}/grub")));
    let stage = enrolled(plan).await;
    stage.sim.set_secure_boot(0, true);
    let info = json!({"kernel": stage.image("arm.kernel"), "ramdisk": stage.image("agent.initramfs")});
    stage.client().patch("/v1/nodes/sim-0000", add("/instance_info", info)).await.unwrap();

    for (words, missing) in [
        ("Install grub-common, grub-efi-arm64-bin", "grub/arm64-efi/kernel.img"),
        ("ISO is not signed", "grub/arm64-efi-signed/gcdaa64.efi.signed"),
        ("ISO is not signed", "shim/shimaa64.efi.signed"),
    ] {
        stage.provision(0, "deploy").await.unwrap();
        let node = assert_ends_as(&stage, 0, "deploy failed").await;
        assert_says(&node["hint"]["message"].to_string(), words);
        assert_eq!((&node["hint"]["fault"], stage.sim.machine(0).commands.len()), (&json!("service"), 0));
        install(missing);
    }
    stage.provision(0, "deploy").await.unwrap();
    assert_ends_as(&stage, 0, "active").await;
}
