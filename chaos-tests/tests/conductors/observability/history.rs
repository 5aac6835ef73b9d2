//! What the API keeps of who did what, and of conductors that have gone.

use ironlease::local::Stage;
use ironlease_sim::MachineFault;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

async fn found(stage: &Stage, index: usize, search: &str) -> Vec<Value> {
    let path = format!("/fleet/v1/nodes/{}/events?search={search}", stage.name(index));
    stage.client().list(&path).await.unwrap().into_iter().map(|mut event| event["data"].take()).collect()
}

#[tokio::test]
async fn each_departure_is_kept_with_its_reason_and_a_takeover_names_both_conductors() {
    let mut stage = enrolled(on_etcd(3).machines(4)).await;
    stall_deploys(&stage, &[0, 1, 2, 3]).await;
    let (victim, held) = busiest(&stage).await;
    stage.take_conductor(&victim).unwrap().signal(Signal::SIGKILL).unwrap();
    let departures = async |stage: &Stage, query: &str| {
        let all = stage.client().list(&format!("/fleet/v1/departures{query}")).await.unwrap();
        Value::from_iter(all.iter().map(|it| json!([it["name"], it["reason"], it["is_missing"]])))
    };
    until("its departure", async || departures(&stage, "").await == json!([[victim, "lease_lost", true]]))
        .await;
    until("a takeover", async || !found(&stage, held[0], "taken_over").await.is_empty()).await;
    let successor = node_when(&stage, held[0], |_| true).await["reservation"].take();
    assert_has(&found(&stage, held[0], "taken_over").await[0], json!({"from": victim, "to": successor}));

    let stopped = stage.conductors[1].name.clone();
    let mut leaver = stage.take_conductor(&stopped).unwrap();
    leaver.signal(Signal::SIGTERM).unwrap();
    leaver.exited().await.unwrap();
    assert_eq!(departures(&stage, "?missing=false").await, json!([[stopped, "stopped", false]]));
    stage.add_conductor(&victim).await.unwrap();
    assert_eq!(
        departures(&stage, &format!("?search={victim}")).await,
        json!([[victim, "lease_lost", false]])
    );

    let order = column(&stage.client().list("/fleet/v1/departures").await.unwrap(), "reason");
    assert_eq!(order, json!(["lease_lost", "stopped"]), "in the order of leaving, whichever joined first");

    stage.conductors[1].signal(Signal::SIGSTOP).unwrap();
    ask(stage.client(), &format!("DELETE /fleet/v1/conductors/{victim}")).await.is(204);
    assert_eq!(departures(&stage, "?missing=true").await, json!([[victim, "evicted", true]]));
    let missing = stage.client().list("/fleet/v1/departures?missing=true").await.unwrap();
    ask(stage.client(), &format!("POST /fleet/v1/departures/{}/acknowledge", text(&missing[0]["uuid"])))
        .await
        .is(204);
    assert_eq!(departures(&stage, "?missing=true").await, json!([]));
}

#[tokio::test]
async fn an_update_says_what_changed_and_why_and_keeps_secrets() {
    let stage = enrolled(embedded().machines(1)).await;
    let (client, node) = (stage.client(), "/v1/nodes/sim-0000");
    send(client, &format!("PUT {node}/maintenance"), json!({"reason": "A new fan"})).await.is(202);
    ask(client, &format!("DELETE {node}/maintenance")).await.is(202);
    let told = found(&stage, 0, "fan").await;
    assert_eq!(
        [column(&told, "changed"), column(&told, "maintenance_reason")],
        [json!([["maintenance"]]), json!(["A new fan"])]
    );

    stage.deploy(0, "good.iso?signature=hush").await.unwrap();
    assert_ends_as(&stage, 0, "active").await;
    let image = stage.image("good.iso?signature=******");
    assert_has(&found(&stage, 0, "good.iso").await[0], json!({"operation": "deploy", "image": image}));
    assert_eq!(found(&stage, 0, "hush").await, [Value::Null; 0]);
    let history = ask(client, &format!("GET {node}/history")).await.says("The reason: A new fan");
    history.says(&format!("The image: {image}"));

    send(client, &format!("PUT {node}/states/power"), json!({"target": "rebooting"})).await.is(202);
    ask(client, &format!("GET {node}/history")).await.says("Asked for a reboot.");

    create_fake(client, "fake").await;
    let provision = async |body| {
        send(client, "PUT /v1/nodes/fake/states/provision", body).await.is(202);
        until("its end", async || client.get("/fleet/v1/nodes/fake").await.unwrap()["operation"].is_null())
            .await;
    };
    provision(json!({"target": "manage"})).await;
    provision(json!({"target": "clean", "clean_steps": [{"interface": "bios", "step": "factory_reset"}]}))
        .await;
    ask(client, "GET /v1/nodes/fake/history").await.says("The steps: bios.factory_reset");
}

#[tokio::test]
async fn a_reservation_that_has_ended_is_not_broken_and_nor_is_the_next() {
    let stage = enrolled(embedded().machines(1)).await;
    stall_deploys(&stage, &[0]).await;
    let seen = node_when(&stage, 0, |_| true).await["operation_uuid"].take();
    let line = format!("DELETE /fleet/v1/nodes/sim-0000/reservation?abort=true&operation={}", text(&seen));
    ask(stage.client(), &format!("{line}&holder=another")).await.is(409).says("has already ended");
    ask(stage.client(), &format!("{line}&holder=conductor-1")).await.is(204);
    assert_ends_as(&stage, 0, "deploy failed").await;
    ask(stage.client(), &line).await.is(409);
    stall_deploys(&stage, &[0]).await;
    ask(stage.client(), &line).await.is(409);
    assert_eq!(node_when(&stage, 0, |_| true).await["operation"], "deploy");
    send(stage.client(), "PUT /v1/nodes/sim-0000/states/provision", json!({"target": "undeploy"}))
        .await
        .is(202);
    ask(stage.client(), "GET /v1/nodes/sim-0000/history").await.says("Asked to undeploy.");
}

#[tokio::test]
async fn a_failure_is_a_problem_only_while_it_keeps_its_node_out_of_service() {
    let stage = enrolled(embedded().machines(2)).await;
    stage.deploy(0, "good.iso").await.unwrap();
    assert_ends_as(&stage, 0, "active").await;
    (0..2).for_each(|index| stage.sim.set_faults(index, &[MachineFault::RefusesLogin]));
    send(stage.client(), "PUT /v1/nodes/sim-0000/states/power", json!({"target": "power off"})).await.is(202);
    stage.deploy(1, "good.iso").await.unwrap();
    let (active, failed) =
        (assert_ends_as(&stage, 0, "active").await, assert_ends_as(&stage, 1, "deploy failed").await);
    assert_eq!([&active["hint"]["code"], &failed["problem"]["code"]], ["bmc_login_refused"; 2]);
    let listed = stage.client().list("/fleet/v1/nodes?code=bmc_login_refused").await.unwrap();
    assert_eq!((&active["problem"], column(&listed, "name")), (&Value::Null, json!(["sim-0001"])));

    let login = json!({"redfish_address": format!("{}/bmc/sim-0000", stage.sim_url), "redfish_username": "a", "redfish_password": "wrong"});
    ask(stage.client(), "DELETE /v1/nodes/sim-0000?force=true").await.is(204);
    stage
        .client()
        .post("/v1/nodes", json!({"name": "sim-0000", "driver": "redfish", "driver_info": login}))
        .await
        .unwrap();
    stage.provision(0, "manage").await.unwrap();
    assert_eq!(assert_ends_as(&stage, 0, "enroll").await["problem"]["code"], "bmc_login_refused");
}

#[tokio::test]
async fn a_held_host_stays_the_problem_after_a_later_operation_and_does_not_name_its_tenants_image() {
    let stage = enrolled(embedded().machines(1).set("quarantine-remedies-at-once", "0")).await;
    stage.sim.set_faults(0, &[MachineFault::RefusesMedia]);
    stage.deploy(0, "good-private.iso").await.unwrap();
    assert_ends_as(&stage, 0, "deploy failed").await;
    stage.sim.set_faults(0, &[MachineFault::StallsPowerOn]);
    send(stage.client(), "PUT /v1/nodes/sim-0000/states/power", json!({"target": "power on"})).await.is(202);
    ask(stage.client(), "DELETE /fleet/v1/nodes/sim-0000/reservation?abort=true").await.is(204);
    let node = assert_ends_as(&stage, 0, "deploy failed").await;
    assert_eq!([&node["hint"]["code"], &node["problem"]["code"]], ["aborted", "media_refused"]);
    assert!(!node.to_string().contains("private"), "{node}");
}

#[tokio::test]
async fn a_stack_that_is_cancelled_has_failed_by_its_client_and_its_events_are_searched_in_depth() {
    let stage = enrolled(embedded().machines(1)).await;
    stage.sim.set_faults(0, &[MachineFault::StallsBoot]);
    let server = json!({"type": "OS::Nova::Server", "properties": {"image": stage.image("good.iso"), "flavor": "sim"}});
    let template = json!({"heat_template_version": "wallaby", "resources": {"server": server}});
    let client = stage.client();
    client.post("/heat/v1/p/stacks", json!({"stack_name": "s", "template": template})).await.unwrap();
    send(client, "POST /heat/v1/p/stacks/s/actions", json!({"cancel_without_rollback": null})).await.is(200);
    let failed = async |by| client.list(&format!("/fleet/v1/stacks?failed_by={by}")).await.unwrap();
    until("its failure", async || failed("client").await.len() == 1).await;
    assert_eq!(failed("fleet").await, [Value::Null; 0]);
    let events =
        format!("/fleet/v1/stacks/{}/events?search=aborted", text(&failed("client").await[0]["uuid"]));
    assert_eq!(client.list(&events).await.unwrap().len(), 1);
}

#[tokio::test]
async fn an_instances_history_names_the_image_of_a_rebuild() {
    let stage = enrolled(embedded().machines(1)).await;
    let (client, instances) = (stage.client(), "/fleet/v1/instances");
    let first = json!({"name": "web", "image": stage.image("good.iso")});
    client.post(&format!("{instances}?wait=true"), first).await.unwrap();
    let second = json!({"image": stage.image("good-2.iso?signature=hush")});
    client.post(&format!("{instances}/web/rebuild"), second).await.unwrap();
    let events = client.list(&format!("{instances}/web/events?search=good-2")).await.unwrap();
    assert_has(
        &events[0]["data"],
        json!({"state": "building", "image": stage.image("good-2.iso?signature=******")}),
    );
}
