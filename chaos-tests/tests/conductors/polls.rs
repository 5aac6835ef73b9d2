//! Power polls notice changes, and are otherwise invisible.

use ironlease::local::{Plan, Stage};
use ironlease_sim::MachineFault;
use serde_json::json;

use crate::support::*;

on_both_stores!(an_idle_fleet_writes_nothing);

async fn polled(plan: Plan) -> Stage {
    enrolled(plan.set("polls-interval", "100ms").set("lease-ttl", "5s")).await
}

async fn an_idle_fleet_writes_nothing(plan: Plan) {
    let stage = polled(plan.machines(5)).await;
    stage.deploy(0, "good.iso").await.unwrap();
    finish_deploys(&stage, &[0]).await;
    let client = stage.client();
    let writes = async || match stage.etcd {
        Some(_) => etcd_contents(&stage).await.0 as f64,
        None => metric(client, "ironlease_store_commit_duration_seconds_count").await,
    };
    let renewals = async || metric(client, "ironlease_lease_renewals_total").await;

    let (writes_before, renewals_before) = (writes().await, renewals().await);
    after_polls(client, 25).await;
    until("two renewals", async || renewals().await >= renewals_before + 2.0).await;
    stage.nodes().await.unwrap();
    assert_eq!(writes().await, writes_before);
}

#[tokio::test]
async fn a_poll_records_a_power_change_made_behind_our_back_and_leaves_it() {
    let stage = polled(embedded().machines(1)).await;
    let system = stage.sim.driver_info(&stage.sim_url, 0)["redfish_system_id"].clone();
    let reset = format!("POST {}/Actions/ComputerSystem.Reset", text(&system));
    let bmc = ironlease::client::Client::new(&stage.sim_url).unwrap();
    for (reset_type, power) in [("On", "power on"), ("ForceOff", "power off")] {
        let command = request(&bmc, &reset, json!({"ResetType": reset_type}));
        bmc.send(command.basic_auth("admin", Some("sim-secret"))).await.unwrap();
        node_when(&stage, 0, |node| node["power_state"] == power).await;
        after_polls(stage.client(), 3).await;
    }
    assert_eq!(stage.sim.machine(0).commands.len(), 2);
}

#[tokio::test]
async fn polls_make_no_request_fail_even_when_one_hangs() {
    let stage = polled(embedded().machines(1).set("timeouts-bmc-request", "10m")).await;
    let (client, enough) = (stage.client(), metric(stage.client(), POLLS).await + 10.0);
    until("ten polls among the patches", async || {
        let node = send(client, "PATCH /v1/nodes/sim-0000", add("/extra/key", 1)).await.is(200).json();
        assert_eq!(node["reservation"], json!(null));
        metric(client, POLLS).await >= enough
    })
    .await;

    stage.sim.set_faults(0, &[MachineFault::Hung]);
    let requests = stage.sim.machine(0).requests;
    until("a poll to hang", async || stage.sim.machine(0).requests > requests).await;
    send(client, "PATCH /v1/nodes/sim-0000", add("/extra/key", 2)).await.is(200);
    stage.provision(0, "manage").await.unwrap();
    stage.provision(0, "provide").await.unwrap();
    node_when(&stage, 0, |node| node["reservation"] == "conductor-1").await;
}

#[tokio::test]
async fn a_bmc_that_dies_while_idle_holds_its_node_until_it_answers_again() {
    let stage = polled(embedded().machines(1)).await;
    stage.sim.set_faults(0, &[MachineFault::Dead]);
    node_when(&stage, 0, |node| node["holds"][0]["kind"] == "power_fault").await;
    let node = stage.client().get("/v1/nodes/sim-0000").await.unwrap();
    assert_has(&node, json!({"maintenance": true, "fault": "power failure", "power_state": null}));
    assert_eq!(stage.client().list("/v1/nodes?fault=power+failure").await.unwrap().len(), 1);
    after_polls(stage.client(), 5).await;
    assert_eq!(stage.client().list("/fleet/v1/hints").await.unwrap().len(), 1);

    stage.sim.set_faults(0, &[]);
    node_when(&stage, 0, |node| node["holds"] == json!([]) && node["power_state"] == "power off").await;
    assert_eq!(json!(stage.client().list("/fleet/v1/tickets?state=open").await.unwrap()), json!([]));
}
