//! Provisioning, power, boot devices and maintenance, as Ironic 39 serves them.

use ironlease::local::Stage;
use ironlease_types::hardware::{BootDevice, Power};
use serde_json::{Value, json};

use crate::support::*;

/// `what` is `provision` or `power`.
async fn set(stage: &Stage, node: &str, what: &str, target: &str) -> Answer {
    send(stage.client(), &format!("PUT /v1/nodes/{node}/states/{what}"), json!({"target": target})).await
}

async fn settled_node(stage: &Stage, node: &str) -> Value {
    stage.settled().await.unwrap();
    stage.client().get(&format!("/v1/nodes/{node}")).await.unwrap()
}

#[tokio::test]
async fn a_verb_in_the_wrong_state_is_answered_with_the_allowed_ones() {
    let stage = embedded().start().await.unwrap();
    create_fake(stage.client(), "fake").await;
    let misplaced = json!({"target": "manage", "configdrive": "data"});
    send(stage.client(), "PUT /v1/nodes/fake/states/provision", misplaced).await.is(400).says("config drive");
    for (wrong, allowed, right) in [
        ("provide", "Allowed verbs: manage.", "manage"),
        ("deploy", "Allowed verbs: provide, inspect, clean, adopt.", "provide"),
        ("nonsense", "Allowed verbs: manage, deploy.", "deploy"),
        ("manage", "Allowed verbs: rebuild, undeploy, rescue, service.", "undeploy"),
    ] {
        set(&stage, "fake", "provision", wrong).await.is(400).says(allowed);
        set(&stage, "fake", "provision", right).await.is(202);
        stage.settled().await.unwrap();
    }
}

#[tokio::test]
async fn a_fake_node_needs_no_image_and_no_address_and_only_power_verbs_move_its_power() {
    let stage = embedded().machines(1).start().await.unwrap();
    let body = json!({"name": "fake", "driver": "fake-hardware", "driver_info": stage.sim.driver_info(&stage.sim_url, 0)});
    let node = stage.client().post("/v1/nodes", body).await.unwrap();
    assert_has(
        &node,
        json!({"deploy_interface": "fake", "network_interface": "noop", "storage_interface": "noop"}),
    );
    let results = stage.client().get("/v1/nodes/fake/validate").await.unwrap();
    assert!(results.as_object().unwrap().values().all(|result| result["result"] == true), "{results}");

    stage.client().patch("/v1/nodes/fake", add("/instance_uuid", node["uuid"].clone())).await.unwrap();
    stage
        .client()
        .patch("/v1/nodes/fake", add("/instance_info/boot_iso", stage.image("good.iso")))
        .await
        .unwrap();
    for (verb, state) in [
        ("manage", "manageable"),
        ("provide", "available"),
        ("active", "active"),
        ("rebuild", "active"),
        ("deleted", "available"),
    ] {
        let accepted = set(&stage, "fake", "provision", verb).await.is(202);
        assert!(accepted.text.is_empty() && accepted.header("location").unwrap().ends_with("/states"));
        let expected = json!({"provision_state": state, "target_provision_state": null, "power_state": null});
        assert_has(&settled_node(&stage, "fake").await, expected);
    }
    assert_has(&settled_node(&stage, "fake").await, json!({"instance_info": {}, "instance_uuid": null}));

    for (target, power) in
        [("power on", "power on"), ("soft power off", "power off"), ("rebooting", "power on")]
    {
        set(&stage, "fake", "power", target).await.is(202);
        assert_has(
            &settled_node(&stage, "fake").await,
            json!({"power_state": power, "target_power_state": null}),
        );
    }
    for (device, status) in [("pxe", 204), ("disk", 400)] {
        send(stage.client(), "PUT /v1/nodes/fake/management/boot_device", json!({"boot_device": device}))
            .await
            .is(status);
    }
    assert_eq!((stage.sim.machine(0).requests, stage.sim.image_requests()), (0, 0));
}

#[tokio::test]
async fn a_busy_node_shows_its_holder_and_refuses_changes_with_409() {
    let stage = enrolled(embedded().machines(1)).await;
    stall_deploys(&stage, &[0]).await;
    let busy = json!({"provision_state": "deploying", "target_provision_state": "active", "reservation": "conductor-1"});
    assert_has(&stage.client().get("/v1/nodes/sim-0000").await.unwrap(), busy);
    let (verb, power, patch, delete) = tokio::join!(
        set(&stage, "sim-0000", "provision", "provide"),
        set(&stage, "sim-0000", "power", "power off"),
        send(stage.client(), "PATCH /v1/nodes/sim-0000", add("/extra/key", 1)),
        ask(stage.client(), "DELETE /v1/nodes/sim-0000"),
    );
    for answer in [verb.says("Allowed verbs: undeploy, abort."), power, patch, delete] {
        answer.is(409).says("is locked by host conductor-1");
    }

    set(&stage, "sim-0000", "provision", "abort").await.is(202);
    stage.sim.set_faults(0, &[]);
    assert_eq!(assert_ends_as(&stage, 0, "deploy failed").await["hint"]["code"], "aborted");
}

#[tokio::test]
async fn maintenance_stops_a_deploy_and_not_a_power_verb() {
    let stage = enrolled(embedded().machines(1)).await;
    send(stage.client(), "PUT /v1/nodes/sim-0000/maintenance", json!({"reason": "New fans."})).await.is(202);
    set(&stage, "sim-0000", "provision", "deploy").await.is(400).says("maintenance");
    set(&stage, "sim-0000", "power", "power on").await.is(202);
    let expected = json!({"maintenance": true, "maintenance_reason": "New fans.", "power_state": "power on"});
    assert_has(&settled_node(&stage, "sim-0000").await, expected);
    ask(stage.client(), "DELETE /v1/nodes/sim-0000/maintenance").await.is(202);
    assert_has(
        &settled_node(&stage, "sim-0000").await,
        json!({"maintenance": false, "maintenance_reason": null}),
    );
}

#[tokio::test]
async fn power_verbs_and_the_boot_device_reach_the_machine() {
    let stage = enrolled(embedded().machines(1)).await;
    let (path, device) =
        ("/v1/nodes/sim-0000/management/boot_device", json!({"boot_device": "disk", "persistent": true}));
    send(stage.client(), &format!("PUT {path}"), device.clone()).await.is(204);
    assert_eq!(stage.sim.machine(0).boot_device, Some(BootDevice::Disk));
    assert_eq!(stage.client().get(path).await.unwrap(), device);

    for (target, power, boots) in [
        ("power on", Power::On, 1),
        ("power on", Power::On, 1),
        ("rebooting", Power::On, 2),
        ("power off", Power::Off, 2),
    ] {
        set(&stage, "sim-0000", "power", target).await.is(202);
        stage.settled().await.unwrap();
        let machine = stage.sim.machine(0);
        assert_eq!((machine.power, machine.boots), (power, boots), "{target}");
    }
}
