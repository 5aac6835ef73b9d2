//! Secrets at rest, and the rotation of their keys.

use ironlease::local::Plan;
use ironlease_types::secret::holds_secret;
use serde_json::json;

use crate::secured::*;
use crate::support::*;

/// A line for the key file, and its id.
pub async fn new_key() -> (String, String) {
    let line = ironlease(&["key", "new"]).await.unwrap();
    (line.clone(), line.split_whitespace().last().unwrap().to_owned())
}

async fn keys_rotate_under_a_running_conductor(plan: Plan) {
    let mut stage = unstarted(plan.machines(3)).await;
    let file = give_file(&mut stage, "encryption-key-file", "none\n");
    stage.add_conductor("conductor-1").await.unwrap();
    stage.enrol().await.unwrap();
    create_stack(stage.client(), "demo", "word", json!({"it": {"type": "OS::Heat::RandomString"}})).await;
    assert_says(&on_store(&stage, &["key", "list"]).await.unwrap(), "not encrypted");
    stall_deploys(&stage, &[0, 1]).await;

    let [(old, old_id), (new, new_id)] = [new_key().await, new_key().await];
    let mut report = String::new();
    for (keys, reloads) in [(old.clone(), 1), (format!("{new}{old}"), 2)] {
        std::fs::write(&file, keys).unwrap();
        until("a reload", async || stage.conductors[0].log().matches("reloaded").count() == reloads).await;
        report = on_store(&stage, &["key", "rotate"]).await.unwrap();
        assert!(!report.contains("not encrypted"), "{report}");
    }
    assert_says(report.lines().find(|line| line.starts_with(&old_id)).unwrap(), "unused");
    if stage.etcd.is_some() {
        assert!(etcd_contents(&stage).await.1.iter().all(|entry| !holds_secret(&entry.value)));
    }
    finish_deploys(&stage, &[0, 1]).await;

    stage.conductors.clear();
    std::fs::write(&file, old).unwrap();
    assert_says(
        &refusal_of(stage.command("conductor-1")).await,
        &format!("the key {new_id}, which is not here"),
    );
    assert_says(&on_store(&stage, &["doctor"]).await.unwrap_err(), "A key that is in use is missing");
    std::fs::write(&file, new).unwrap();
    stage.add_conductor("conductor-1").await.unwrap();
    stage.deploy(2, "good.iso").await.unwrap();
    finish_deploys(&stage, &[2]).await;
    ask(stage.client(), "GET /heat/v1/demo/stacks/word/template").await.is(200).says("RandomString");
}

#[tokio::test]
async fn keys_rotate_in_the_embedded_store() {
    keys_rotate_under_a_running_conductor(embedded()).await;
}

#[tokio::test]
async fn keys_rotate_in_etcd() {
    keys_rotate_under_a_running_conductor(on_etcd(1)).await;
}

#[tokio::test]
async fn a_conductor_that_lacks_a_key_names_it_and_serves_no_fleet_with_a_hole_in_it() {
    let mut stage = unstarted(on_etcd(1)).await;
    give_file(&mut stage, "encryption-key-file", "none");
    stage.add_conductor("late").await.unwrap();
    let (early, (key, id)) = (stage.files.path().join("early.keys"), new_key().await);
    std::fs::write(&early, &key).unwrap();
    stage.plan.flags.insert("encryption-key-file".into(), early.display().to_string());
    stage.add_conductor("early").await.unwrap();

    let node = json!({"name": "n", "driver": "fake-hardware", "driver_info": {"password": "hunter2"}});
    stage.conductors[1].client().post("/v1/nodes", node).await.unwrap();
    until("a complaint", async || stage.conductors[0].log().contains(&format!("the key {id}"))).await;
    assert!(stage.client().get("/v1/nodes").await.is_err());
}

#[tokio::test]
async fn a_new_bmc_address_gets_the_old_password_only_if_asked() {
    let stage = enrolled(embedded().machines(1)).await;
    let (line, moved) = ("PATCH /v1/nodes/sim-0000", stage.sim_url.replace("127.0.0.1", "localhost"));
    let mut whole = stage.client().get("/v1/nodes/sim-0000").await.unwrap()["driver_info"].take();
    whole["redfish_address"] = moved.clone().into();
    for patch in [add("/driver_info/redfish_address", moved), add("/driver_info", whole.clone())] {
        send(stage.client(), line, patch).await.is(400).says("keep_password=true");
    }
    whole["keep_password"] = true.into();
    assert!(
        !send(stage.client(), line, add("/driver_info", whole)).await.is(200).text.contains("keep_password")
    );
    // As Metal3 does it: all of driver_info, with the password itself.
    let with_password = stage.sim.driver_info(&stage.sim_url, 0);
    send(stage.client(), line, add("/driver_info", with_password)).await.is(200);
    stage.deploy(0, "good.iso").await.unwrap();
    finish_deploys(&stage, &[0]).await;
}
