//! What the agent says to conductors, and how it takes their commands.

use std::io::Read;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use ironlease_agent::{Agent, Parameters, Shutdown, TlsListener, Trust};
use ironlease_sim::FileMachine;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use crate::rig::{MAC, MIB, Rig, SDA, TOKEN, assert_fails, is_zero, pattern, until, write_step};
use crate::server::{FileServer, serve};

/// Returns when two MiB are on the disk, with the token that lets the download go on.
async fn hold_a_write(rig: &Rig) -> Arc<CancellationToken> {
    let server = FileServer::new(&pattern(6 * MIB)).await;
    let resumed = Arc::<CancellationToken>::default();
    server.behaviour.lock().pause = Some((3 * MIB, resumed.clone()));
    let step = write_step(json!({"image_info": {"urls": [server.url]}}));
    let (_, report) = rig.send("deploy.execute_deploy_step", step, false).await;
    assert_eq!([&report["command_name"], &report["command_status"]], ["execute_deploy_step", "RUNNING"]);
    until(|| rig.disk(SDA)[MIB..3 * MIB] == pattern(3 * MIB)[MIB..]).await;
    resumed
}

#[tokio::test]
async fn it_reports_its_inventory_looks_up_and_beats_past_a_failing_conductor() {
    let failing = serve(Router::new().fallback(async || StatusCode::SERVICE_UNAVAILABLE)).await;
    let line = |api: &str| {
        format!(
            "ipa-api-url={failing},{api}/ ipa-inspection-callback-url={failing},{api}/v1/continue_inspection \
             BOOTIF=01-52-54-00-12-34-56"
        )
    };
    let rig = Rig::boot(&[2, 4], |_| {}, line).await;
    let heard = rig.heard.lock();
    let [report] = &heard.inspections[..] else { panic!("{:?}", heard.inspections) };
    assert_eq!(report["inventory"]["interfaces"][0]["mac_address"], MAC);
    assert_eq!(report["inventory"]["boot"], json!({"current_boot_mode": "uefi", "pxe_interface": MAC}));
    assert_eq!(report["root_disk"], report["inventory"]["disks"][1]);
    assert_eq!(json!(heard.lookups), json!([{"addresses": MAC, "node_uuid": "inspected"}]));
    assert_eq!(
        [&heard.heartbeats[0]["callback_url"], &heard.heartbeats[0]["agent_token"]],
        [&rig.url, TOKEN]
    );
}

#[tokio::test]
async fn nothing_is_done_or_shown_without_the_token() {
    let rig = Rig::new(&[2]).await;
    for query in ["", "?agent_token=", "?agent_token=the-secret"] {
        let url = |path| format!("{}/v1/{path}{query}", rig.url);
        let off = json!({"name": "standby.power_off", "params": {}});
        for request in [
            rig.client.get(url("commands/")),
            rig.client.get(url("disk")),
            rig.client.post(url("commands/")).json(&off),
        ] {
            assert_eq!(request.send().await.unwrap().status(), 401);
        }
    }
    assert_eq!(rig.machine.take_shutdown(), None);
    rig.run("standby.power_off", json!({})).await.unwrap();
    assert_eq!(rig.machine.take_shutdown(), Some(Shutdown::PowerOff));
}

#[tokio::test]
async fn steps_are_listed_at_once_and_bad_commands_are_named() {
    let rig = Rig::new(&[2]).await;
    let (_, report) = rig.send("clean.get_clean_steps", json!({}), false).await;
    assert_eq!(report["command_result"]["largest_disk_bytes"], rig.disk(crate::rig::SDA).len());
    let steps = report["command_result"]["clean_steps"]["ironlease_agent"].as_array().unwrap();
    assert_eq!(
        steps.iter().map(|step| json!([step["step"], step["priority"]])).collect::<Value>(),
        json!([
            ["erase_devices_metadata", 99],
            ["erase_devices", 10],
            ["erase_devices_express", 0],
            ["burnin_cpu", 0],
            ["burnin_memory", 0],
            ["burnin_disk", 0]
        ])
    );
    assert_eq!(rig.send("standby.dance", json!({}), true).await.0, 400);
    assert_eq!(rig.send("standby.sync", json!([]), true).await.0, 400);
    let run = |params| rig.run("service.execute_service_step", params);
    assert_fails(
        run(json!({"step": {"step": "dance"}})).await,
        "HardwareManagerMethodNotFound",
        "write_image",
    );
    assert_fails(run(json!({"step": 7})).await, "InvalidCommandParamsError", "step");
    assert_fails(run(write_step(json!("text"))).await, "InvalidCommandParamsError", "urls");
    assert_fails(run(json!({"service_version": {"other": "1"}})).await, "VersionMismatch", "again");
}

#[tokio::test]
async fn the_nodes_hints_choose_the_disk() {
    let (rig, server) = (Rig::new(&[4, 2]).await, FileServer::new(&pattern(1024)).await);
    let write = |serial: &str| {
        let mut step = write_step(json!({"image_info": {"urls": [server.url]}}));
        step["node"] = json!({"instance_info": {"root_device": {"serial": serial}}});
        rig.run("deploy.execute_deploy_step", step)
    };
    assert_fails(write("file-z").await, "DeviceNotFound", "/dev/sdb");
    write("file-b").await.unwrap();
    assert!(rig.disk("/dev/sdb").starts_with(&pattern(1024)) && is_zero(&rig.disk(SDA)));
}

#[tokio::test]
async fn a_busy_agent_gives_only_its_logs_and_beats_as_soon_as_it_is_done() {
    let rig = Rig::new(&[8]).await;
    let resumed = hold_a_write(&rig).await;
    assert_eq!(rig.send("standby.sync", json!({}), true).await.0, 409);
    assert_eq!(rig.get("disk").await.status(), 409);

    rig.run("log.collect_system_logs", json!({})).await.unwrap();
    let logs = rig.run("log.collect_system_logs", json!({})).await.unwrap();
    let packed = BASE64_STANDARD.decode(logs["system_logs"].as_str().unwrap()).unwrap();
    let (mut archive, mut journal) =
        (tar::Archive::new(flate2::read::GzDecoder::new(&packed[..])), String::new());
    archive.entries().unwrap().next().unwrap().unwrap().read_to_string(&mut journal).unwrap();
    assert!(journal.contains("writing the image to /dev/sda") && !journal.contains(TOKEN), "{journal}");

    resumed.cancel();
    until(|| rig.heard.lock().heartbeats.len() == 2).await;
    let listed: Value = rig.get("commands/").await.json().await.unwrap();
    let shown = |command: &Value| json!([command["command_status"], command["command_result"].is_null()]);
    assert_eq!(
        listed["commands"].as_array().unwrap().iter().map(shown).collect::<Value>(),
        json!([["SUCCEEDED", false], ["SUCCEEDED", true], ["SUCCEEDED", false]])
    );
    assert!(rig.disk(SDA)[..6 * MIB] == pattern(6 * MIB));
}

#[tokio::test]
async fn losing_power_stops_a_write_and_leaves_nothing_to_boot() {
    let mut rig = Rig::new(&[8]).await;
    rig.soil(SDA);
    let resumed = hold_a_write(&rig).await;
    rig.running.abort();
    assert!((&mut rig.running).await.unwrap_err().is_cancelled());
    let at_power_off = rig.disk(SDA);
    // The server lets go of the token when the agent has ended the download.
    until(|| Arc::strong_count(&resumed) == 1).await;
    assert_eq!(rig.get("commands/").await.status(), 503);
    assert!(rig.disk(SDA) == at_power_off);
    assert!(is_zero(&at_power_off[..MIB]) && at_power_off[MIB..3 * MIB] == pattern(3 * MIB)[MIB..]);
}

#[tokio::test]
async fn its_own_certificate_verifies_it_and_a_silent_peer_delays_nobody() {
    let directory = tempfile::tempdir().unwrap();
    let machine = Arc::new(FileMachine::create(directory.path(), &[MAC], &[]).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let parameters = Parameters::parse(&format!("ipa-api-url=http://{address}")).unwrap();
    let agent = Agent::new(machine, parameters, &Trust::Authorities(Vec::new())).unwrap();
    let (listener, certificate) = TlsListener::self_signed(listener, "127.0.0.1").unwrap();
    tokio::spawn(axum::serve(listener, agent.router()).into_future());
    let _silent = TcpStream::connect(address).await.unwrap();
    let status = |trusted: Option<&str>| {
        let trusted = trusted.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).unwrap());
        let client = reqwest::Client::builder().no_proxy().tls_certs_only(trusted).build().unwrap();
        client.get(format!("https://{address}/v1/status")).send()
    };
    assert!(status(None).await.is_err());
    assert_eq!(status(Some(&certificate)).await.unwrap().status(), 200);
}
