use ironlease_types::hardware::BootDevice;

use super::*;

fn ranked(name: &str, priority: u32) -> Value {
    json!({"interface": "deploy", "step": name, "args": {}, "priority": priority})
}

#[tokio::test]
async fn manual_cleaning_runs_the_given_steps_in_order_and_can_be_held() {
    let rack = Rack::manageable(embedded().machines(1), Value::Null).await;
    rack.change_system(0, "old");
    let pause = json!({"interface": "deploy", "step": "wait", "args": {"seconds": 0}});
    rack.ask(0, json!({"target": "clean", "clean_steps": [pause, step("hold"), step("erase_devices")]}))
        .await
        .is(202);
    let held = node_when(&rack.stage, 0, |node| {
        node["provision_state"] == "clean hold" && node["reservation"].is_null()
    })
    .await;
    assert_eq!((rack.system(0), &held["operation"]), ("old".into(), &json!("clean")));
    assert_eq!(rack.node(0).await["clean_step"]["step"], "hold");
    rack.run(0, json!({"target": "unhold"}), "manageable").await;
    assert!(rack.is_blank(0));
    assert_eq!(metric(rack.stage.client(), "ironlease_takeovers_total").await, 0.0);

    rack.ask(0, json!({"target": "clean", "clean_steps": [step("hold")], "disable_ramdisk": true}))
        .await
        .is(202);
    rack.reaches(0, "clean hold").await;
    let aborted = rack.run(0, json!({"target": "abort"}), "clean failed").await;
    assert_has(&aborted["hint"], json!({"code": "aborted"}));
    assert_eq!(rack.stage.sim.machine(0).boots, 1);
}

#[tokio::test]
async fn a_step_that_nobody_has_fails_before_any_other_has_run() {
    let rack = Rack::manageable(embedded().machines(1), Value::Null).await;
    rack.change_system(0, "precious");
    let steps = json!([step("erase_devices"), step("polish")]);
    rack.ask(0, json!({"target": "clean", "clean_steps": steps, "disable_ramdisk": true}))
        .await
        .is(400)
        .says("needs an agent");
    rack.ask(0, json!({"target": "clean"})).await.is(400).says("clean_steps");
    rack.ask(0, json!({"target": "provide", "clean_steps": steps})).await.is(400).says("does not go with");
    let node = rack.run(0, json!({"target": "clean", "clean_steps": steps}), "clean failed").await;
    assert_has(&node["hint"], json!({"fault": "client", "code": "step_invalid", "field": "clean_steps"}));
    assert_says(text(&node["hint"]["message"]), "deploy.polish");
    assert_eq!((rack.system(0), &node["holds"]), ("precious".into(), &json!([])));
}

#[tokio::test]
async fn the_operator_decides_which_clean_steps_run_by_themselves() {
    let plan = embedded().machines(2).set("clean-priorities", "erase_devices=0,erase_devices_metadata=0");
    let rack = Rack::manageable(plan, Value::Null).await;
    rack.stage.client().patch(&rack.path(1, ""), add("/automated_clean", false)).await.unwrap();
    for (index, boots) in [(0, 1), (1, 0)] {
        rack.change_system(index, "kept");
        rack.run(index, json!({"target": "provide"}), "available").await;
        assert_eq!((rack.system(index), rack.stage.sim.machine(index).boots), ("kept".into(), boots));
    }
}

#[tokio::test]
async fn cleaning_does_not_pass_over_a_step_that_the_operator_asked_for() {
    let plan = embedded().machines(1).set("clean-priorities", "deploy.polish=20,burnin_cpu=0");
    let rack = Rack::manageable(plan, Value::Null).await;
    let node = rack.run(0, json!({"target": "provide"}), "clean failed").await;
    assert_says(text(&node["hint"]["message"]), "clean.priorities asks for the step polish");
    assert_eq!(node["holds"], json!([]));
}

#[tokio::test]
async fn deploy_steps_of_the_request_and_of_templates_run_by_priority() {
    let rack = Rack::available(embedded().machines(1)).await;
    let client = rack.stage.client();
    client
        .post("/v1/deploy_templates", json!({"name": "CUSTOM_LOOK", "steps": [ranked("hold", 70)]}))
        .await
        .unwrap();
    client.put(&rack.path(0, "/traits"), json!({"traits": ["CUSTOM_LOOK"]})).await.unwrap();
    rack.choose(0, "good.img", json!({"traits": ["CUSTOM_LOOK"]})).await;
    rack.ask(0, json!({"target": "deploy"})).await.is(202);
    rack.reaches(0, "deploy hold").await;
    assert_eq!(rack.system(0), "good.img");
    rack.run(0, json!({"target": "unhold"}), "active").await;

    rack.choose(0, "good-2.img", json!({"traits": ["CUSTOM_LOOK"]})).await;
    rack.ask(0, json!({"target": "rebuild", "deploy_steps": [ranked("hold", 90)]})).await.is(202);
    rack.reaches(0, "deploy hold").await;
    assert_eq!(rack.system(0), "good.img");
    rack.run(0, json!({"target": "unhold"}), "active").await;
    assert_eq!(rack.system(0), "good-2.img");

    let too_late = json!({"target": "rebuild", "deploy_steps": [ranked("write_image", 10)]});
    assert_has(&rack.run(0, too_late, "deploy failed").await["hint"], json!({"code": "step_invalid"}));
}

#[tokio::test]
async fn a_custom_agent_deploy_needs_no_image_and_runs_only_its_steps() {
    let rack = Rack::manageable(embedded().machines(1), json!({"deploy_interface": "custom-agent"})).await;
    rack.run(0, json!({"target": "provide"}), "available").await;
    rack.disk(0).write_all_at(b"a partition table", 512).unwrap();
    rack.run(
        0,
        json!({"target": "deploy", "deploy_steps": [ranked("erase_devices_metadata", 80)]}),
        "active",
    )
    .await;
    assert!(rack.is_blank(0));
    assert_eq!(rack.stage.sim.machine(0).booted_from, Some(BootDevice::Disk));
}

#[tokio::test]
async fn servicing_returns_the_machine_to_its_tenant_even_after_a_failure() {
    let rack = Rack::available(embedded().machines(1)).await;
    let client = rack.stage.client();
    rack.deploy(0, "good.img", json!({}), "active").await;
    let node =
        rack.run(0, json!({"target": "service", "service_steps": [step("polish")]}), "service failed").await;
    assert_has(&node["hint"], json!({"code": "step_invalid", "field": "service_steps"}));
    assert_eq!(rack.stage.sim.machine(0).booted_from, Some(BootDevice::Cdrom));
    rack.run(0, json!({"target": "abort"}), "active").await;
    let pause = |seconds: i32| json!({"interface": "deploy", "step": "wait", "args": {"seconds": seconds}});
    rack.ask(0, json!({"target": "service", "service_steps": [step("polish"), pause(-1)]}))
        .await
        .is(400)
        .says("seconds");
    rack.run(0, json!({"target": "service", "service_steps": [step("polish")]}), "service failed").await;
    rack.run(0, json!({"target": "service", "service_steps": [pause(0)]}), "active").await;
    assert_eq!(rack.stage.sim.machine(0).booted_from, Some(BootDevice::Disk));
    let boots = rack.stage.sim.machine(0).boots;

    let steps = json!([{"interface": "power", "step": "reboot", "order": 1}]);
    client.post("/v1/runbooks", json!({"name": "CUSTOM_BOUNCE", "steps": steps})).await.unwrap();
    let by_runbook = json!({"target": "service", "runbook": "CUSTOM_BOUNCE"});
    rack.ask(0, by_runbook.clone()).await.is(400).says("not approved");
    for path in ["/v1/runbooks/CUSTOM_BOUNCE/traits".to_owned(), rack.path(0, "/traits")] {
        client.put(&path, json!({"traits": ["CUSTOM_BOUNCE"]})).await.unwrap();
    }
    rack.run(0, by_runbook, "active").await;
    let machine = rack.stage.sim.machine(0);
    assert_eq!(
        (machine.boots, machine.booted_from, rack.system(0)),
        (boots + 1, Some(BootDevice::Disk), "good.img".into())
    );
}

#[tokio::test]
async fn an_undeploy_ends_a_deploy_that_is_waiting() {
    let rack = Rack::available(embedded().machines(1)).await;
    rack.stage.sim.set_faults(0, &[ironlease_sim::MachineFault::StallsDiskRead]);
    rack.choose(0, "good.img", json!({})).await;
    rack.ask(0, json!({"target": "deploy"})).await.is(202);
    until("the write", async || rack.agents.machine(0).is_stalled()).await;
    assert_has(&rack.node(0).await, json!({"provision_state": "wait call-back"}));
    assert_eq!(rack.node(0).await["deploy_step"]["step"], "write_image");
    rack.ask(0, json!({"target": "undeploy"})).await.is(202);
    rack.reaches(0, "clean wait").await;
    rack.stage.sim.set_faults(0, &[]);
    let node = assert_ends_as(&rack.stage, 0, "available").await;
    assert_has(&node, json!({"hint": null}));
    assert!(rack.is_blank(0));
}
