//! Passwords are masked everywhere.

use ironlease::local::Plan;
use ironlease_sim::MachineFault;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

/// The simulator's own password, and the one that the test puts everywhere else.
const SECRETS: [&str; 2] = ["sim-secret", "hunter2"];

on_both_stores!(no_password_is_answered_logged_measured_announced_or_stored_as_plain_text);

#[track_caller]
fn assert_clean(place: &str, text: &str) {
    for secret in SECRETS {
        let found = text.lines().find(|line| line.contains(secret));
        assert!(found.is_none(), "{place} shows {secret}: {:.2000}", found.unwrap_or_default());
    }
}

async fn no_password_is_answered_logged_measured_announced_or_stored_as_plain_text(plan: Plan) {
    let plan = plan.machines(5).set("log-level", "debug").set("timeouts-bmc-retry", "200ms");
    let mut stage = plan.start().await.unwrap();
    let client = stage.client().clone();
    let mut events = client.send(request(&client, "GET /fleet/v1/events", json!(null))).await.unwrap();
    stage.enrol().await.unwrap();

    let with_login = |url: &str| url.replace("://", "://me:hunter2@");
    let signed = |image| format!("{}?X-Amz-Signature=hunter2", with_login(&stage.image(image)));
    stage.sim.set_faults(3, &[MachineFault::Dead]);
    for (index, image, (path, value), ending) in [
        (0, "good.iso", ("/driver_info/more", json!([{"snmp_auth_key": "hunter2"}])), "active"),
        (1, "absent.iso", ("/instance_info/image_url", json!("hunter2")), "deploy failed"),
        (2, "good.iso", ("/driver_info/redfish_password", json!("hunter2")), "deploy failed"),
        (3, "good.iso", ("/driver_info/proxy", json!(with_login(&stage.sim_url))), "deploy failed"),
        (4, "good.iso", ("/instance_info/boot_iso_checksum", json!(signed("absent"))), "deploy failed"),
    ] {
        let line = format!("PATCH /v1/nodes/{}", stage.name(index));
        for patch in [add("/instance_info/boot_iso", signed(image)), add(path, value)] {
            assert_clean(&line, &send(&client, &line, patch).await.is(200).says("******").text);
        }
        stage.provision(index, "deploy").await.unwrap();
        assert_ends_as(&stage, index, ending).await;
        for below in ["", "/states", "/validate", "/management/boot_device"] {
            let line = format!("GET /v1/nodes/{}{below}", stage.name(index));
            assert_clean(&line, &ask(&client, &line).await.text);
        }
    }
    let patch = add("/driver_info/redfish_address", with_login(&stage.sim_url));
    assert_clean("a node", &send(&client, "PATCH /v1/nodes/sim-0001", patch).await.is(200).text);
    let refusal = stage.provision(1, "deploy").await.unwrap_err().to_string();
    assert_says(&refusal, "holds a login");
    assert_clean("a refusal", &refusal);
    for path in ["/v1/nodes/detail", "/fleet/v1/nodes", "/fleet/v1/hints", "/fleet/v1/tickets", "/metrics"] {
        assert_clean(path, &ask(&client, &format!("GET {path}")).await.is(200).text);
    }

    create_fake(&client, "last-event").await;
    let mut stream = String::new();
    while !stream.contains("last-event") {
        stream += &String::from_utf8_lossy(&events.chunk().await.unwrap().unwrap());
    }
    assert_says(&stream, "hint.published");
    assert_clean("the event stream", &stream);

    let conductor = &mut stage.conductors[0];
    conductor.signal(Signal::SIGTERM).unwrap();
    conductor.exited().await.unwrap();
    assert_says(&conductor.log(), "DEBUG");
    assert_clean("the log", &conductor.log());

    let stored = match stage.etcd {
        Some(_) => etcd_contents(&stage).await.1.into_iter().flat_map(|entry| entry.value).collect(),
        None => std::fs::read(stage.files.path().join("conductor-1/store.redb")).unwrap(),
    };
    let stored = String::from_utf8_lossy(&stored);
    assert_says(&stored, "redfish_username");
    assert_clean("the store", &stored);
}

#[tokio::test]
async fn a_node_that_is_read_and_written_back_keeps_its_password() {
    let stage = enrolled(embedded().machines(1).set("timeouts-bmc-retry", "200ms")).await;
    let mut shown = stage.client().get("/v1/nodes/sim-0000").await.unwrap()["driver_info"].take();
    assert_eq!(shown["redfish_password"], "******");
    shown["redfish_auth_type"] = "basic".into();
    stage.client().patch("/v1/nodes/sim-0000", add("/driver_info", shown)).await.unwrap();
    stage.deploy(0, "good.iso").await.unwrap();
    finish_deploys(&stage, &[0]).await;
}
