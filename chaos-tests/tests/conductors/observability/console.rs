//! The console's files, the timeline that it reads, and the cluster for its tests in a browser.

use ironlease_sim::MachineFault;
use ironlease_test_backends::OpenIpmi;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use super::in_project;
use crate::support::*;

#[tokio::test]
async fn every_file_is_served_under_the_policy() {
    let stage = embedded().start().await.unwrap();
    for file in std::fs::read_dir(in_project("api/src/console/assets")).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap().replace("index.html", "");
        let answer = ask(stage.client(), &format!("GET /ui/{name}")).await.is(200);
        assert_eq!(answer.text, std::fs::read_to_string(file.path()).unwrap());
        assert_says(answer.header("content-security-policy").unwrap(), "default-src 'none'");
    }
    ask(stage.client(), "GET /ui/..%2Fmod.rs").await.is(404);
}

#[tokio::test]
async fn a_timeline_has_one_nodes_events_and_hints_newest_first_whatever_the_page_size() {
    let stage = enrolled(embedded().machines(2)).await;
    stage.sim.set_faults(0, &[MachineFault::RefusesLogin]);
    stage.deploy(0, "good.iso").await.unwrap();
    let node = assert_ends_as(&stage, 0, "deploy failed").await;
    let path = format!("/fleet/v1/nodes/{}/events", stage.name(0));
    let whole = stage.client().get(&path).await.unwrap()["events"].as_array().unwrap().clone();
    assert!(whole.iter().all(|event| event["subject"] == node["uuid"]));
    assert_eq!(whole.last().unwrap()["type"], "node.created");
    assert!(whole[..2].iter().any(|event| event["data"]["code"] == "bmc_login_refused"), "{whole:#?}");

    let (mut paged, mut next) = (Vec::<Value>::new(), json!(format!("{path}?limit=1")));
    while let Some(url) = next.as_str() {
        let mut page = stage.client().get(url.trim_start_matches(stage.client().url())).await.unwrap();
        paged.push(page["events"][0].take());
        next = page["next"].take();
    }
    assert_eq!(paged, whole);
    ask(stage.client(), "GET /fleet/v1/nodes/absent/events").await.is(404);
}

/// The machine behind a serial port. It echoes what is typed in capitals, and draws a menu for the up arrow.
async fn be_serial_machine(mut port: TcpStream) -> std::io::Result<()> {
    loop {
        let answer = match port.read_u8().await? {
            0x1b => {
                port.read_u16().await?;
                b"\x1b[2J\x1b[3;5H\x1b[1;37;44m<b>Boot Manager</b>\x1b[0m\x1b[5;5H\x1b[7mNetwork\x1b[0m"
                    .to_vec()
            }
            typed => vec![typed.to_ascii_uppercase()],
        };
        port.write_all(&answer).await?;
    }
}

#[tokio::test]
#[ignore = "run by scripts/test-console"]
async fn in_a_browser() {
    /// Of `pässword:1`.
    const HASH: &str = "$2b$04$i2ZXHgAzTEfhwt9I4pWQyOAjJWIwra9K2lZgLtoZc9Q7YV1LhF5Hy";
    let plan = on_etcd(2).machines(96).set("timeouts-bmc-retry", "2s").set("quarantine-max-share", "0.2");
    let snapshots = tempfile::tempdir().unwrap();
    let plan =
        plan.set("timeouts-image-retry", "2s").set("image-store", &snapshots.path().display().to_string());
    let (mut stage, empty) = (enrolled(plan).await, embedded().start().await.unwrap());
    let token = |name, grant| {
        format!("{name} sha256:{} {grant}\n", hex::encode(Sha256::digest(format!("{name}-token"))))
    };
    let tokens = token("watcher", "reader") + &token("shopper", "member shop");
    for (flag, text) in [("auth-htpasswd-file", format!("ada:{HASH}")), ("auth-tokens-file", tokens)] {
        let file = stage.files.path().join(flag);
        std::fs::write(&file, text).unwrap();
        stage.plan.flags.insert(flag.into(), file.display().to_string());
    }
    // Its name begins with another's.
    stage.add_conductor("conductor-10").await.unwrap();
    let mut bmc = OpenIpmi::start(stage.files.path(), None).await.unwrap();
    tokio::spawn(be_serial_machine(bmc.serial.take().unwrap()));

    let conductors = stage.conductors.iter().map(|one| json!({"url": one.client().url(), "pid": one.pid()}));
    let cluster = json!({
        "sim": stage.sim_url,
        "tokensFile": stage.plan.flags["auth-tokens-file"],
        "conductors": conductors.collect::<Vec<_>>(),
        "emptyUrl": empty.client().url(),
        "serialBmc": bmc.driver_info(),
    });
    let mut node = Command::new("node");
    node.current_dir(in_project("chaos-tests/console")).args(["--test-reporter=spec", "console.test.js"]);
    assert!(node.env("CLUSTER", cluster.to_string()).kill_on_drop(true).status().await.unwrap().success());
}
