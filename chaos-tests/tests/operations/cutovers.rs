//! A cutover compares machines with records.

use ironlease::local::Stage;
use ironlease_sim::MachineFault;
use serde_json::json;

use crate::secured::*;
use crate::support::*;

/// Backs the fleet up, lets `meanwhile` happen, and restores the backup for a new conductor.
async fn restore_after(stage: &mut Stage, meanwhile: impl AsyncFnOnce(&Stage)) {
    let file = stage.files.path().join("fleet.backup").display().to_string();
    on_store(stage, &["backup", &file]).await.unwrap();
    meanwhile(stage).await;
    stage.conductors.clear();
    stage.plan.flags.insert("data-dir".into(), stage.files.path().join("restored").display().to_string());
    on_store(stage, &["restore", &file]).await.unwrap();
    stage.add_conductor("conductor-1").await.unwrap();
}

async fn cut_over(stage: &Stage, arguments: &[&str]) -> Result<String, String> {
    ironlease(&[&["cutover", "--url", stage.client().url()], arguments].concat()).await
}

#[tokio::test]
async fn a_restored_group_that_was_being_built_does_not_take_its_other_members_down() {
    let mut stage = enrolled(embedded().machines(2).set("timeouts-boot", "3m")).await;
    stage.sim.set_faults(1, &[MachineFault::StallsBoot]);
    let group = json!({"name": "web", "count": 2, "image": stage.image("good.iso")});
    stage.client().post("/fleet/v1/groups", group).await.unwrap();
    node_when(&stage, 0, |node| node["provision_state"] == "active").await;
    restore_after(&mut stage, async |_| ()).await;
    cut_over(&stage, &["sim-0000", "--trust", "record"]).await.unwrap();
    cut_over(&stage, &["sim-0001", "--trust", "machine"]).await.unwrap();
    let group = async || stage.client().get("/fleet/v1/groups/web").await.unwrap();
    until("the group to end", async || group().await["state"] != "building").await;
    assert_has(&group().await["members"], json!({"active": 1, "error": 1}));
}

#[tokio::test]
async fn a_machine_that_has_moved_on_is_held_and_the_others_are_handed_out() {
    let mut stage = enrolled(embedded().machines(4).set("polls-interval", "100ms")).await;
    restore_after(&mut stage, async |stage| {
        for index in [0, 1] {
            stage.deploy(index, "good.iso").await.unwrap();
            assert_ends_as(stage, index, "active").await;
        }
        let off = json!({"target": "power off"});
        stage.client().put("/v1/nodes/sim-0001/states/power", off).await.unwrap();
        assert_ends_as(stage, 1, "active").await;
    })
    .await;
    stage.sim.set_faults(2, &[MachineFault::Dead]);
    node_when(&stage, 0, |node| node["power_state"] == "power on").await;
    let (client, commands) = (stage.client(), || [0, 1].map(|index| stage.sim.machine(index).commands.len()));
    let before = commands();

    let rehearsal = cut_over(&stage, &["--restored", "--dry-run"]).await.unwrap_err();
    for words in
        ["is powered on", "has an image in a virtual drive", "sim-0002 cannot be compared", "would be"]
    {
        assert_says(&rehearsal, words);
    }
    let nodes = stage.nodes().await.unwrap();
    assert!(nodes.iter().all(|node| node["observed"] == true && node["holds"] == json!([])), "{nodes:?}");

    cut_over(&stage, &["--restored"]).await.unwrap_err();
    assert_eq!(column(&stage.nodes().await.unwrap(), "observed"), json!([true, true, true, false]));
    let held = client.get("/v1/nodes/sim-0000").await.unwrap();
    assert_says(text(&held["maintenance_reason"]), "may have a newer tenant");

    let request = |name| json!({"name": name, "image": stage.image("good.iso")});
    let first = send(client, "POST /fleet/v1/instances?wait=true", request("first")).await.is(201).json();
    assert_eq!(first["node_name"], "sim-0003");
    let second = client.post("/fleet/v1/instances", request("second")).await.unwrap();
    assert_says(text(&second["waiting_for"]), "ironlease cutover");
    stage.sim.set_faults(2, &[]);
    cut_over(&stage, &["sim-0002"]).await.unwrap();
    node_when(&stage, 2, |node| node["provision_state"] == "active").await;

    cut_over(&stage, &["sim-0000", "--trust", "machine"]).await.unwrap();
    assert_has(&assert_ends_as(&stage, 0, "manageable").await, json!({"holds": [], "observed": false}));
    stage.provision(0, "adopt").await.unwrap();
    assert_ends_as(&stage, 0, "active").await;
    assert_eq!(commands(), before);
    cut_over(&stage, &["sim-0001", "--trust", "record"]).await.unwrap();
    send(client, "POST /fleet/v1/instances?wait=true", request("third")).await.is(201);
}

#[tokio::test]
async fn a_stacks_deletion_from_the_past_waits_and_says_why() {
    let mut stage = enrolled(embedded().machines(2)).await;
    let resources = json!({"it": server(&stage.image("good.iso"))});
    create_stack(stage.client(), "demo", "old", resources.clone()).await;
    let nodes = stage.nodes().await.unwrap();
    let used = nodes.iter().position(|node| node["provision_state"] == "active").unwrap();
    stage.sim.set_faults(used, &[MachineFault::Hung]);
    stage.client().delete("/heat/v1/demo/stacks/old").await.unwrap();
    node_when(&stage, used, |node| node["operation"] == "undeploy").await;
    restore_after(&mut stage, async |_| {}).await;
    stage.sim.set_faults(used, &[]);

    cut_over(&stage, &["--restored"]).await.unwrap_err();
    let new = create_stack(stage.client(), "demo", "new", resources).await;
    assert_eq!(new["stack_status"], "CREATE_COMPLETE");
    let old = stage.client().get("/heat/v1/demo/stacks/old").await.unwrap();
    assert_says(
        text(&old["stack"]["stack_status_reason"]),
        &format!("cutover of the node {}", stage.name(used)),
    );

    cut_over(&stage, &[&stage.name(used), "--trust", "record"]).await.unwrap();
    until("the stack to go", async || {
        ask(stage.client(), "GET /heat/v1/demo/stacks/old").await.status == 404
    })
    .await;
    assert_ends_as(&stage, used, "available").await;
}

#[tokio::test]
async fn a_deploy_from_the_past_does_not_restart_a_machine_that_runs_the_same_iso() {
    let mut stage = enrolled(embedded().machines(1)).await;
    stage.sim.set_faults(0, &[MachineFault::Hung]);
    stage.deploy(0, "good.iso").await.unwrap();
    restore_after(&mut stage, async |stage| {
        stage.sim.set_faults(0, &[]);
        assert_ends_as(stage, 0, "active").await;
    })
    .await;
    assert_says(&cut_over(&stage, &["--restored"]).await.unwrap_err(), "deploy operation would go on");
}

#[tokio::test]
async fn no_image_is_deleted_before_the_first_cutover_although_a_node_was_enrolled_since() {
    let images = tempfile::tempdir().unwrap();
    let mut stage = embedded().set("image-store", images.path().to_str().unwrap()).start().await.unwrap();
    ironlease_chaos_tests::add_fake_node(&stage, "fake", "sim").await.unwrap();
    let stack =
        create_stack(stage.client(), "demo", "web", json!({"it": server(&stage.image("good.iso"))})).await;
    let snapshots = format!("/heat/v1/demo/stacks/web/{}/snapshots", text(&stack["id"]));
    let snapshot = stage.client().post(&snapshots, json!({})).await.unwrap();
    settled_stack(stage.client(), "demo", "web").await;
    restore_after(&mut stage, async |_| {}).await;

    let (client, snapshot) = (stage.client(), format!("{snapshots}/{}", text(&snapshot["id"])));
    client.post("/v1/nodes", json!({"driver": "fake-hardware"})).await.unwrap();
    client.delete(&snapshot).await.unwrap();
    assert_says(&client.get(&snapshot).await.unwrap().to_string(), "ironlease cutover");
    cut_over(&stage, &["--restored"]).await.unwrap();
    until("the snapshot to go", async || ask(client, &format!("GET {snapshot}")).await.status == 404).await;
}
