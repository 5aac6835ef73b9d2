//! Several conductors behave as one service.

use futures_util::future::join_all;
use ironlease::local::{Plan, Stage};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_write_through_one_conductor_is_read_through_the_others() {
    let stage = on_etcd(3).start().await.unwrap();
    create_fake(stage.client(), "shared").await;
    for round in 0..60 {
        let [writer, readers @ ..] = [0, 1, 2].map(|step| stage.conductors[(round + step) % 3].client());
        writer.patch("/v1/nodes/shared", add("/extra/round", round)).await.unwrap();
        for node in join_all(readers.map(|reader| reader.get("/v1/nodes/shared"))).await {
            assert_eq!(node.unwrap()["extra"]["round"], round);
        }
    }
}

/// Sends nine requests at once, spread over the conductors, and returns their statuses in order.
async fn race(stage: &Stage, line: &str, body: impl Fn(usize) -> Value) -> Vec<u16> {
    let racers = (0..9).map(|racer| send(stage.conductors[racer % 3].client(), line, body(racer)));
    let mut statuses: Vec<_> = join_all(racers).await.iter().map(|answer| answer.status).collect();
    statuses.sort_unstable();
    statuses
}

#[tokio::test]
async fn racing_creates_of_one_name_or_mac_make_one() {
    let stage = on_etcd(3).start().await.unwrap();
    let one_winner = [201, 409, 409, 409, 409, 409, 409, 409, 409];
    for round in 0..10 {
        let node = json!({"name": format!("node-{round}"), "driver": "fake-hardware"});
        assert_eq!(race(&stage, "POST /v1/nodes", |_| node.clone()).await, one_winner);
    }
    let nodes = stage.nodes().await.unwrap();
    assert_eq!(nodes.len(), 10);
    for round in 0..10 {
        let port = |racer: usize| json!({"address": format!("52:54:00:00:00:0{round}"), "node_uuid": nodes[racer]["uuid"]});
        assert_eq!(race(&stage, "POST /v1/ports", port).await, one_winner);
    }
    assert_eq!(stage.client().list("/v1/ports").await.unwrap().len(), 10);
}

#[tokio::test]
async fn racing_patches_of_one_node_all_apply() {
    let stage = on_etcd(3).start().await.unwrap();
    create_fake(stage.client(), "shared").await;
    let statuses =
        race(&stage, "PATCH /v1/nodes/shared", |racer| add(&format!("/extra/{racer}"), true)).await;
    assert_eq!(statuses, [200; 9]);
    let node = stage.client().get("/v1/nodes/shared").await.unwrap();
    assert_eq!(node["extra"].as_object().unwrap().len(), 9, "{node}");
}

#[tokio::test]
async fn without_a_quorum_requests_get_503_and_with_it_work_resumes() {
    let mut stage = enrolled(Plan { etcd_members: 3, ..on_etcd(1) }.machines(3)).await;
    stall_deploys(&stage, &[0, 1, 2]).await;
    stage.etcd.as_mut().unwrap().pause(0).unwrap();
    until("two members to serve", async || stage.client().get("/v1/nodes").await.is_ok()).await;

    stage.etcd.as_mut().unwrap().kill(1).unwrap();
    let (client, node) = (stage.client(), json!({"name": "refused", "driver": "fake-hardware"}));
    let reads = ["GET /v1/nodes", "GET /fleet/v1/nodes", "GET /readyz"].map(|line| ask(client, line));
    let (reads, write) = tokio::join!(join_all(reads), send(client, "POST /v1/nodes", node));
    for answer in reads.into_iter().chain([write]) {
        assert!(answer.is(503).header("retry-after").unwrap().parse::<u32>().unwrap() > 0);
    }
    ask(client, "GET /healthz").await.is(200);
    let failed_renewals = r#"ironlease_lease_renewals_total{outcome="failed"}"#;
    until("renewals to fail", async || metric(client, failed_renewals).await > 0.0).await;

    stage.etcd.as_mut().unwrap().resume(0).unwrap();
    until("the quorum to be back", async || stage.client().get("/readyz").await.is_ok()).await;
    finish_deploys(&stage, &[0, 1, 2]).await;
    ask(stage.client(), "GET /v1/nodes/refused").await.is(404);
}

#[tokio::test]
async fn only_a_conductor_of_its_group_commands_a_node() {
    let mut stage = enrolled(on_etcd(1).machines(6)).await;
    let regroup = add("/conductor_group", "Rack-7");
    send(stage.client(), "PATCH /v1/nodes/sim-0000", regroup.clone()).await.is(400).says("--conductor-group");
    stage.plan.flags.insert("conductor-group".into(), "rack-7".into());
    stage.add_conductor("in-rack").await.unwrap();

    for index in 0..6 {
        if index < 3 {
            stage.client().patch(&format!("/v1/nodes/{}", stage.name(index)), regroup.clone()).await.unwrap();
        }
        stage.deploy(index, "good.iso").await.unwrap();
    }
    finish_deploys(&stage, &[0, 1, 2, 3, 4, 5]).await;
    for index in 0..6 {
        let owner = if index < 3 { "in-rack" } else { "conductor-1" };
        stage.sim.machine(index).commands.iter().for_each(|command| assert_says(&command.sender, owner));
    }
    assert_eq!(stage.client().list("/v1/nodes?conductor_group=RACK-7").await.unwrap().len(), 3);

    drop(stage.take_conductor("in-rack"));
    node_when(&stage, 0, |node| node["owner"].is_null()).await;
    let undeploy =
        send(stage.client(), "PUT /v1/nodes/sim-0000/states/provision", json!({"target": "undeploy"}));
    undeploy.await.is(503).says("rack-7");
}
