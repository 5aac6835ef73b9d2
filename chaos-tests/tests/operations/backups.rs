//! `ironlease backup` and `ironlease restore`.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use ironlease::local::{Plan, Stage};
use ironlease_cluster::store::{Store, Txn, Write};
use ironlease_model::{FORMAT, Identity, Key, restore};
use serde_json::{Value, json};

use crate::encryption::new_key;
use crate::secured::*;
use crate::support::*;

/// All that the API shows, less what depends on the conductor that shows it, and the load's nodes.
async fn fleet(stage: &Stage) -> Value {
    let mut all = json!({});
    let fleet = ["instances", "images", "networks", "vifs", "tickets", "hints"]
        .map(|plural| format!("/fleet/v1/{plural}"));
    let others = [
        "/v1/nodes/detail?resource_class=sim",
        "/v1/allocations",
        "/heat/v1/demo/stacks",
        "/heat/v1/demo/stacks/web/events",
    ];
    for path in fleet.iter().map(String::as_str).chain(others) {
        let mut items = stage.client().list(path).await.unwrap();
        for item in &mut items {
            item.as_object_mut()
                .unwrap()
                .retain(|field, _| !["observed", "driver_internal_info"].contains(&field.as_str()));
        }
        all[path] = items.into();
    }
    all["template"] = stage.client().get("/heat/v1/demo/stacks/web/template").await.unwrap();
    serde_json::from_str(&all.to_string().replace(stage.client().url(), "")).unwrap()
}

async fn a_backup_under_load_restores_to_an_equal_fleet(from: Plan, to: Plan) {
    let ((key, id), mut old) = (new_key().await, unstarted(from.machines(8)).await);
    give_file(&mut old, "encryption-key-file", &key);
    old.add_conductor("conductor-1").await.unwrap();
    old.enrol().await.unwrap();
    let (client, image) = (old.client(), old.image("good.iso"));
    client.post("/fleet/v1/networks", json!({"name": "private", "cidr": "10.0.0.0/24"})).await.unwrap();
    create_stack(client, "demo", "web", json!({"a": server(&image), "b": server(&image)})).await;
    let failing = json!({"name": "failing", "image": old.image("absent.iso")});
    send(client, "POST /fleet/v1/instances?wait=true", failing).await.is(422);
    let cursor = follow(client).await.headers()["x-ironlease-cursor"].to_str().unwrap().to_owned();

    // Each node is acknowledged before the next is sent, so any instant has the first so many.
    let (acknowledged, is_done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let load = async {
        while !is_done.load(SeqCst) {
            create_fake(client, &format!("load-{}", acknowledged.load(SeqCst))).await;
            acknowledged.fetch_add(1, SeqCst);
        }
    };
    let file = old.files.path().join("fleet.backup").display().to_string();
    let backing_up = async {
        until("some load", async || acknowledged.load(SeqCst) >= 20).await;
        let report = on_store(&old, &["backup", &file]).await;
        is_done.store(true, SeqCst);
        report.unwrap()
    };
    assert_says(&tokio::join!(load, backing_up).1, &format!("need the key {id}"));

    let mut new = unstarted(to).await;
    assert_says(
        &on_store(&new, &["restore", &file]).await.unwrap_err(),
        &format!("the key {id}, which is not here"),
    );
    give_file(&mut new, "encryption-key-file", &key);
    on_store(&new, &["restore", &file]).await.unwrap();
    assert_says(&on_store(&new, &["restore", &file]).await.unwrap_err(), "not empty");
    new.add_conductor("conductor-1").await.unwrap();
    assert_eq!(fleet(&new).await, fleet(&old).await);
    let loaded = new.client().list("/v1/nodes?driver=fake-hardware").await.unwrap();
    let expected: Value = (0..loaded.len().max(20)).map(|number| format!("load-{number}")).collect();
    assert_eq!(column(&loaded, "name"), expected);
    send(new.client(), "POST /v1/nodes", json!({"name": "load-0", "driver": "fake-hardware"})).await.is(409);
    ask(new.client(), &format!("GET /fleet/v1/events?after={cursor}")).await.is(410);
}

#[tokio::test]
async fn from_the_embedded_store_to_etcd() {
    a_backup_under_load_restores_to_an_equal_fleet(embedded(), on_etcd(1)).await;
}

#[tokio::test]
async fn from_etcd_to_the_embedded_store() {
    a_backup_under_load_restores_to_an_equal_fleet(on_etcd(1), embedded()).await;
}

#[tokio::test]
async fn a_bad_file_is_refused_and_a_restore_that_died_can_be_run_again() {
    let mut old = unstarted(embedded()).await;
    let file = old.files.path().join("fleet.backup").display().to_string();
    assert_says(&on_store(&old, &["backup", &file]).await.unwrap_err(), "there is no store");
    old.add_conductor("conductor-1").await.unwrap();
    create_fake(old.client(), "kept").await;
    old.conductors.clear();
    on_store(&old, &["backup", &file]).await.unwrap();
    assert_says(&on_store(&old, &["backup", &file]).await.unwrap_err(), "exists already");

    let (mut new, whole) = (unstarted(on_etcd(1)).await, std::fs::read_to_string(&file).unwrap());
    for (text, complaint) in [
        ("", "not a file that `ironlease backup` wrote"),
        (&whole[..whole.len() / 2], "cut short"),
        (&whole.replace(&format!("\"format\":{FORMAT}"), "\"format\":99"), "a later release"),
    ] {
        std::fs::write(&file, text).unwrap();
        assert_says(&on_store(&new, &["restore", &file]).await.unwrap_err(), complaint);
    }
    assert_eq!(etcd_contents(&new).await.1, []);

    let put = |key: String, value: Vec<u8>| Write::Put { key, value: value.into(), lease: None };
    let writes = vec![
        put(Key::of(Identity::ID).to_string(), restore::unfinished_mark()),
        put("unique/node/name/lost".into(), vec![]),
    ];
    etcd_store(&new).commit(&[Txn { guards: Vec::new(), writes }]).await.unwrap();
    assert_says(&refusal_of(new.command("conductor-1")).await, "was cut short");
    std::fs::write(&file, whole).unwrap();
    on_store(&new, &["restore", &file]).await.unwrap();
    new.add_conductor("conductor-1").await.unwrap();
    create_fake(new.client(), "lost").await;
    assert_eq!(column(&new.nodes().await.unwrap(), "name"), json!(["kept", "lost"]));
}

#[tokio::test]
async fn restored_work_waits_for_the_cutover_and_then_ends() {
    let mut stage = enrolled(embedded().machines(3)).await;
    stall_deploys(&stage, &[0, 1]).await;
    let file = stage.files.path().join("fleet.backup").display().to_string();
    on_store(&stage, &["backup", &file]).await.unwrap();
    stage.conductors.clear();
    stage.plan.flags.insert("data-dir".into(), stage.files.path().join("restored").display().to_string());
    on_store(&stage, &["restore", &file]).await.unwrap();
    assert_says(&on_store(&stage, &["doctor"]).await.unwrap(), "3 restored nodes are only observed");
    let commands = |stage: &Stage| [0, 1, 2].map(|index| stage.sim.machine(index).commands.len());
    let before = commands(&stage);
    stage.plan.flags.insert("polls-interval".into(), "100ms".into());
    stage.add_conductor("conductor-1").await.unwrap();

    let client = stage.client();
    client.post("/fleet/v1/instances", json!({"name": "i", "image": stage.image("good.iso")})).await.unwrap();
    assert_says(&stage.deploy(2, "good.iso").await.unwrap_err().to_string(), "cutover");
    after_polls(client, 5).await;
    assert_eq!(commands(&stage), before);
    assert_has(
        &client.get("/fleet/v1/instances/i").await.unwrap(),
        json!({"state": "building", "step": "check_image"}),
    );

    ironlease(&["cutover", "--restored", "--url", client.url()]).await.unwrap();
    finish_deploys(&stage, &[0, 1]).await;
    until("the instance", async || client.get("/fleet/v1/instances/i").await.unwrap()["state"] == "active")
        .await;
}
