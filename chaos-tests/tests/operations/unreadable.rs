//! A record that cannot be read is unknown, and never taken to be gone.

use ironlease::local::Stage;
use ironlease_cluster::store::{Store, Txn, Values, Write};
use serde_json::json;

use crate::secured::*;
use crate::support::*;

async fn write(stage: &Stage, write: Write) {
    etcd_store(stage).commit(&[Txn { guards: Vec::new(), writes: vec![write] }]).await.unwrap();
}

/// Cuts the first record of a kind short. Returns its key, and the write that mends it.
async fn damage(stage: &Stage, kind: &str) -> (String, Write) {
    let entry = etcd_store(stage).scan(&format!("live/{kind}/"), Values::Include).await.unwrap().1.remove(0);
    let key = entry.key;
    write(stage, Write::Put { key: key.clone(), value: entry.value.slice(..40), lease: None }).await;
    let audit = async || ask(stage.client(), "GET /fleet/v1/audit").await.json().to_string().contains(&key);
    until("the damage", audit).await;
    (key.clone(), Write::Put { key, value: entry.value, lease: None })
}

#[tokio::test]
async fn its_image_outlasts_a_repair_a_restore_and_the_deletion_of_its_stack() {
    let stage = on_etcd(1).start().await.unwrap();
    ironlease_chaos_tests::add_fake_node(&stage, "fake", "sim").await.unwrap();
    let client = stage.client();
    let stack = create_stack(client, "demo", "web", json!({"it": server(&stage.image("good.iso"))})).await;
    let path = format!("/heat/v1/demo/stacks/web/{}", text(&stack["id"]));
    client.post(&format!("{path}/snapshots"), json!({})).await.unwrap();
    assert_eq!(settled_stack(client, "demo", "web").await["stack_status"], "SNAPSHOT_COMPLETE");
    let (key, mend) = damage(&stage, "upload").await;

    let report = client.post("/fleet/v1/audit/repair", json!({})).await.unwrap();
    assert_has(&report, json!({"repaired": [], "missing": []}));
    assert_eq!(report["unreadable"][0]["name"], key);
    let (_, mend_server) = damage(&stage, "instance").await;
    assert_eq!(client.get("/fleet/v1/audit").await.unwrap()["missing"], json!([]));
    write(&stage, mend_server).await;
    until("the server", async || metric(client, "ironlease_unreadable_records").await == 1.0).await;
    assert_eq!(metric(client, "ironlease_unreadable_records").await, 1.0);
    assert_says(&ironlease(&["audit", "--url", client.url()]).await.unwrap_err(), &key);

    let (file, mut restored) =
        (stage.files.path().join("backup").display().to_string(), unstarted(embedded()).await);
    on_store(&stage, &["backup", &file]).await.unwrap();
    assert_says(&on_store(&restored, &["restore", &file]).await.unwrap(), &key);
    restored.add_conductor("conductor-1").await.unwrap();
    assert_eq!(metric(restored.client(), "ironlease_unreadable_records").await, 1.0);

    client.delete(&path).await.unwrap();
    let reason = async || client.get(&path).await.unwrap()["stack"]["stack_status_reason"].to_string();
    until("the deletion to wait", async || reason().await.contains(&key)).await;
    write(&stage, mend).await;
    until("the stack to go", async || ask(client, &format!("GET {path}")).await.status == 404).await;
    assert_has(&client.get("/fleet/v1/audit").await.unwrap(), json!({"leaks": [], "missing": []}));
    assert_eq!(metric(client, "ironlease_unreadable_records").await, 0.0);
}

#[tokio::test]
async fn it_is_not_answered_as_missing_and_can_be_made_again_once_deleted() {
    let stage = on_etcd(1).start().await.unwrap();
    let (client, node) = (stage.client(), json!({"name": "n1", "driver": "fake-hardware"}));
    for by_hand in [true, false] {
        let made = client.post("/v1/nodes", node.clone()).await.unwrap();
        let (key, _) = damage(&stage, "node").await;
        for ident in ["n1", text(&made["uuid"])] {
            ask(client, &format!("GET /v1/nodes/{ident}")).await.is(503).says(&key);
        }
        send(client, "POST /v1/nodes", node.clone()).await.is(503).says(&key);
        if by_hand {
            write(&stage, Write::Delete { key }).await;
        } else {
            ironlease(&["audit", "--discard", &key, "--url", client.url()]).await.unwrap();
        }
        until("the node to be gone", async || ask(client, "GET /v1/nodes/n1").await.status == 404).await;
        let again = send(client, "POST /v1/nodes", node.clone()).await.is(201).json();
        let sound = format!("/fleet/v1/audit/unreadable/node/{}", text(&again["uuid"]));
        ask(client, &format!("DELETE {sound}")).await.is(404);
        client.delete("/v1/nodes/n1").await.unwrap();
    }
}

#[tokio::test]
async fn a_snapshot_is_not_restored_without_its_part_and_no_image_is_forgotten_without_the_identity() {
    let stage = on_etcd(1).start().await.unwrap();
    ironlease_chaos_tests::add_fake_node(&stage, "fake", "sim").await.unwrap();
    let client = stage.client();
    let stack = create_stack(client, "demo", "web", json!({"it": server(&stage.image("good.iso"))})).await;
    let path = format!("/heat/v1/demo/stacks/web/{}", text(&stack["id"]));
    let snapshot = client.post(&format!("{path}/snapshots"), json!({})).await.unwrap();
    assert_eq!(settled_stack(client, "demo", "web").await["stack_status"], "SNAPSHOT_COMPLETE");
    let snapshot = format!("{path}/snapshots/{}", text(&snapshot["id"]));

    let (key, mend) = damage(&stage, "part").await;
    client.post(&format!("{snapshot}/restore"), json!({})).await.unwrap();
    let reason = async || client.get(&path).await.unwrap()["stack"]["stack_status_reason"].to_string();
    until("the restore to wait", async || reason().await.contains(&key)).await;
    write(&stage, mend).await;
    assert_eq!(settled_stack(client, "demo", "web").await["stack_status"], "RESTORE_COMPLETE");

    let (key, mend) = damage(&stage, "identity").await;
    let refusal = ironlease(&["audit", "--discard", &key, "--url", client.url()]).await.unwrap_err();
    assert_says(&refusal, "restore a backup");
    client.delete(&snapshot).await.unwrap();
    let shown = async || ask(client, &format!("GET {snapshot}")).await;
    until("the deletion to wait", async || shown().await.json().to_string().contains(&key)).await;
    write(&stage, mend).await;
    until("the snapshot to go", async || shown().await.status == 404).await;
    assert_has(&client.get("/fleet/v1/audit").await.unwrap(), json!({"leaks": [], "missing": []}));
}

#[tokio::test]
async fn no_second_node_takes_the_machine_of_an_unreadable_one() {
    let stage = enrolled(on_etcd(1).machines(1)).await;
    stage.deploy(0, "good.iso").await.unwrap();
    assert_ends_as(&stage, 0, "active").await;
    let (client, info) = (stage.client(), stage.sim.driver_info(&stage.sim_url, 0));
    let (key, mend) = damage(&stage, "node").await;
    client
        .post("/v1/nodes", json!({"name": "twin", "driver": "redfish", "driver_info": info}))
        .await
        .unwrap();
    client.put("/v1/nodes/twin/states/provision", json!({"target": "manage"})).await.unwrap();
    let twin = async || client.get("/fleet/v1/nodes/twin").await.unwrap();
    assert_says(text(&twin().await["waiting_for"]), &key);
    write(&stage, mend).await;
    until("the twin to be found out", async || twin().await["hint"]["code"] == "wrong_machine").await;
}
