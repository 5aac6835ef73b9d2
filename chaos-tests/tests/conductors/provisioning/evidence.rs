use ironlease_sim::MachineFault;
use ironlease_types::hardware::Power;

use super::*;

#[tokio::test]
async fn a_disk_error_is_the_hosts_and_its_ticket_has_the_logs() {
    let rack = Rack::available(embedded().machines(1)).await;
    let (client, machine) = (rack.stage.client(), rack.agents.machine(0));
    machine.fail_writes(true);
    let node = rack.deploy(0, "good.img", json!({}), "deploy failed").await;
    assert_has(&node["hint"], json!({"fault": "host", "certainty": "confirmed", "code": "disk_failed"}));
    assert_says(text(&node["hint"]["logs"]["agent"]), "failed");
    assert_eq!(rack.stage.sim.machine(0).power, Power::Off);
    let ticket = client.list("/fleet/v1/tickets").await.unwrap().pop().unwrap();
    let logs = &ticket["evidence"]["logs"];
    assert_says(text(&logs["agent"]), "this is node");
    assert!(logs["bmc"].is_string(), "{ticket}");

    // What the failed deploy left is erased before the node is offered again.
    machine.fail_writes(false);
    rack.change_system(0, "half written");
    client.post(&format!("/fleet/v1/tickets/{}/resolve", text(&ticket["uuid"])), json!({})).await.unwrap();
    rack.reaches(0, "available").await;
    assert!(rack.is_blank(0));
}

#[tokio::test]
async fn a_disk_that_cannot_be_erased_never_becomes_available() {
    let rack = Rack::available(embedded().machines(1)).await;
    rack.deploy(0, "good.img", json!({}), "active").await;
    rack.agents.machine(0).fail_writes(true);
    let node = rack.run(0, json!({"target": "undeploy"}), "clean failed").await;
    assert_has(&node["hint"], json!({"code": "disk_failed"}));
    assert_eq!(node["holds"][0]["kind"], "clean_fault");
}

#[tokio::test]
async fn a_written_disk_is_not_passed_on_for_want_of_an_agent_to_clean_it() {
    let rack = Rack::available(embedded().machines(1)).await;
    rack.deploy(0, "good.img", json!({}), "active").await;
    rack.forget_agent_image().await;
    rack.ask(0, json!({"target": "rebuild"})).await.is(400).says("agent.iso");
    let node = rack.run(0, json!({"target": "undeploy"}), "clean failed").await;
    assert_has(&node["hint"], json!({"fault": "service", "code": "agent_image_missing"}));
}

#[tokio::test]
async fn a_bad_request_is_the_clients_and_names_its_field() {
    let rack = Rack::available(embedded().machines(1)).await;
    let wrong = "0".repeat(64);
    for (image, info, code, field) in [
        ("good.img", json!({"image_checksum": wrong}), "checksum_mismatch", "image_checksum"),
        (
            "good.img",
            json!({"image_os_hash_algo": "sha256", "image_os_hash_value": wrong}),
            "checksum_mismatch",
            "image_os_hash_value",
        ),
        ("good.iso", json!({}), "image_invalid", "image_source"),
        ("good.img", json!({"image_type": "partition"}), "instance_info_invalid", "image_type"),
        ("good.img", json!({"boot_check": "ping"}), "instance_info_invalid", "boot_check"),
        ("good.img", json!({"root_device": {"serial": "absent"}}), "instance_info_invalid", "root_device"),
    ] {
        let node = rack.deploy(0, image, info, "deploy failed").await;
        assert_has(
            &node["hint"],
            json!({"fault": "client", "code": code, "field": format!("instance_info.{field}")}),
        );
        assert_has(&node, json!({"holds": []}));
    }
}

#[tokio::test]
async fn an_agent_that_starts_nowhere_blames_no_host_but_one_silent_machine_is_held() {
    let rack =
        Rack::manageable(embedded().machines(3).set("timeouts-agent-boot", "300ms"), Value::Null).await;
    let mut hints = Vec::new();
    for index in 0..3 {
        rack.stage.sim.set_faults(index, &[MachineFault::SilentBoot]);
        hints.push(rack.run(index, json!({"target": "provide"}), "clean failed").await["hint"].clone());
    }
    assert_eq!(column(&hints, "code"), json!(["agent_silent", "agent_silent", "agent_never_works"]));
    assert_eq!(column(&hints, "certainty"), json!(["suspected", "suspected", "confirmed"]));
    node_when(&rack.stage, 0, |node| node["holds"] == json!([])).await;

    let rack =
        Rack::available(embedded().machines(1).set("timeouts-agent-boot", "10s").set("agent-idle-for", "0s"))
            .await;
    rack.stage.sim.set_faults(0, &[MachineFault::SilentBoot]);
    rack.choose(0, "good.img", json!({})).await;
    rack.ask(0, json!({"target": "deploy"})).await.is(202);
    let node = node_when(&rack.stage, 0, |node| node["holds"] != json!([])).await;
    assert_has(&node["hint"], json!({"fault": "host", "code": "agent_silent"}));
}

#[tokio::test]
async fn a_rebuild_that_is_refused_leaves_the_server_running() {
    let rack = Rack::manageable(embedded().machines(1), json!({"deploy_interface": "direct"})).await;
    rack.run(0, json!({"target": "provide"}), "available").await;
    let stack = rack.create_stack().await;
    let client = rack.stage.client();
    client
        .post("/fleet/v1/images", json!({"name": "live", "url": rack.stage.image("good.iso")}))
        .await
        .unwrap();
    let boots = rack.stage.sim.machine(0).boots;
    client.put(&stack, json!({"template": one_server("live")})).await.unwrap();
    rack.stack_ends_as(&stack, "UPDATE_FAILED").await;
    assert_ends_as(&rack.stage, 0, "active").await;
    assert_eq!((rack.system(0), rack.stage.sim.machine(0).boots), ("good.img".into(), boots));
}

#[tokio::test]
async fn a_snapshot_that_finds_no_agent_starts_the_server_again() {
    let rack = Rack::available(embedded().machines(1)).await;
    let (client, stack) = (rack.stage.client(), rack.create_stack().await);
    rack.forget_agent_image().await;
    client.post(&format!("{stack}/snapshots"), json!({})).await.unwrap();
    rack.stack_ends_as(&stack, "SNAPSHOT_FAILED").await;
    assert_eq!((rack.system(0), rack.stage.sim.machine(0).power), ("good.img".into(), Power::On));
}

#[tokio::test]
async fn a_server_that_a_snapshot_left_down_is_in_error_and_starts_when_its_bmc_is_back() {
    let plan = embedded().machines(1).set("timeouts-bmc-retry", "1s").set("polls-interval", "500ms");
    let rack = Rack::available(plan).await;
    let (client, sim, stack) = (rack.stage.client(), &rack.stage.sim, rack.create_stack().await);
    let instance = async || client.list("/fleet/v1/instances").await.unwrap().remove(0);
    let tickets = async || client.list("/fleet/v1/tickets?state=open").await.unwrap().len();

    sim.set_faults(0, &[MachineFault::StallsMedia]);
    client.post(&format!("{stack}/snapshots"), json!({})).await.unwrap();
    until("the shutdown", async || instance().await["step"] == "insert_boot_medium").await;
    sim.set_faults(0, &[MachineFault::Dead]);
    rack.stack_ends_as(&stack, "SNAPSHOT_FAILED").await;
    assert_has(&instance().await, json!({"state": "error"}));
    assert_eq!((tickets().await, sim.machine(0).power), (1, Power::Off));

    sim.set_faults(0, &[]);
    until("the server to be back", async || instance().await["state"] == "active").await;
    let machine = sim.machine(0);
    assert_eq!((tickets().await, machine.power, machine.media), (0, Power::On, None));
    assert_eq!(rack.system(0), "good.img");
}

#[tokio::test]
async fn an_adopted_disk_is_not_passed_on_unless_a_step_has_cleaned_it() {
    let plan = embedded().machines(1).set("clean-priorities", "erase_devices=0,erase_devices_metadata=0");
    let rack = Rack::manageable(plan, Value::Null).await;
    rack.run(0, json!({"target": "adopt"}), "active").await;
    let node = rack.run(0, json!({"target": "undeploy"}), "clean failed").await;
    assert_says(text(&node["hint"]["message"]), "no clean step");
}
