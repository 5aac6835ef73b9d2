//! A failed deploy says whose fault it was.

use ironlease::local::{Plan, Stage};
use ironlease_sim::MachineFault;
use serde_json::{Value, json};

use crate::support::*;

on_both_stores!(
    a_bad_host_gets_maintenance_and_one_ticket,
    a_bad_request_names_its_field_and_touches_no_machine,
    a_failing_image_server_is_the_services_fault,
);

/// Returns the hint, having checked that both dialects and the log of hints tell the same story.
async fn hint_of_failed_deploy(stage: &Stage, index: usize, is_held: bool) -> Value {
    let (name, client) = (stage.name(index), stage.client());
    let hint = assert_ends_as(stage, index, "deploy failed").await["hint"].take();
    let node = client.get(&format!("/v1/nodes/{name}")).await.unwrap();
    let [fault, code, retry] = ["fault", "code", "retry"].map(|field| text(&hint[field]));
    assert!(text(&node["last_error"]).starts_with(&format!("[{fault}/{code}/{retry}] ")), "{node}");
    assert_has(&node, json!({"maintenance": is_held, "uuid": hint["node"]}));
    assert_eq!(json!(client.list(&format!("/fleet/v1/hints?node={name}")).await.unwrap()), json!([hint]));
    // The remedies come before the ticket.
    node_when(stage, index, |node| !is_held || node["holds"][0]["ticket"].is_string()).await;
    let tickets = client.list(&format!("/fleet/v1/tickets?node={name}")).await.unwrap();
    assert_eq!(column(&tickets, "hint"), if is_held { json!([hint]) } else { json!([]) });
    hint
}

async fn a_bad_host_gets_maintenance_and_one_ticket(plan: Plan) {
    let cases = [
        (MachineFault::Dead, "bmc_unreachable"),
        (MachineFault::RefusesLogin, "bmc_login_refused"),
        (MachineFault::WillNotPowerOn, "power_on_failed"),
    ];
    let stage = enrolled(plan.machines(3).set("timeouts-bmc-retry", "1s").set("timeouts-power", "2s")).await;
    for (index, (fault, _)) in cases.into_iter().enumerate() {
        stage.sim.set_faults(index, &[fault]);
        stage.deploy(index, "good.iso").await.unwrap();
    }
    for (index, (_, code)) in cases.into_iter().enumerate() {
        let hint = hint_of_failed_deploy(&stage, index, true).await;
        assert_has(
            &hint,
            json!({"fault": "host", "certainty": "confirmed", "code": code, "retry": "another_host"}),
        );
        assert_eq!(hint["exclude_nodes"], json!([hint["node"]]));
    }
    assert_eq!(metric(stage.client(), r#"fault="host""#).await, 3.0);
    assert_eq!(metric(stage.client(), r#"fault="client""#).await, 0.0);
    assert_eq!(metric(stage.client(), "ironlease_holds").await, 3.0);

    let tickets = stage.client().list("/fleet/v1/tickets?state=open&node=sim-0000").await.unwrap();
    let resolve = format!("POST /fleet/v1/tickets/{}/resolve", text(&tickets[0]["uuid"]));
    ask(stage.client(), &resolve).await.is(409).says("still_broken");
    stage.sim.set_faults(0, &[]);
    ask(stage.client(), &resolve).await.is(200);
    assert_eq!(assert_ends_as(&stage, 0, "available").await["holds"], json!([]));
}

async fn a_bad_request_names_its_field_and_touches_no_machine(plan: Plan) {
    let stage = enrolled(plan.machines(7)).await;
    let (good, malformed) = (stage.image("good.iso"), "instance_info_invalid");
    let cases = [
        (json!({"boot_iso": stage.image("absent.iso")}), "image_not_found", "boot_iso"),
        (json!({"boot_iso": stage.image("page.iso")}), "image_invalid", "boot_iso"),
        (json!({"boot_iso": "ftp://127.0.0.1/good.iso"}), "image_url_refused", "boot_iso"),
        (json!({"boot_iso": 42}), malformed, "boot_iso"),
        (json!({}), malformed, "boot_iso"),
        (json!({"boot_iso": good, "capabilities": [1]}), malformed, "capabilities"),
        (
            json!({"boot_iso": good, "boot_iso_checksum": "0".repeat(64)}),
            "checksum_mismatch",
            "boot_iso_checksum",
        ),
    ];
    for (index, (instance_info, code, field)) in cases.into_iter().enumerate() {
        let (path, before) = (format!("/v1/nodes/{}", stage.name(index)), stage.sim.machine(index));
        stage.client().patch(&path, add("/instance_info", instance_info)).await.unwrap();
        stage.provision(index, "deploy").await.unwrap();
        let hint = hint_of_failed_deploy(&stage, index, false).await;
        let field = format!("instance_info.{field}");
        assert_has(
            &hint,
            json!({"fault": "client", "code": code, "retry": "change_request", "field": field}),
        );
        assert_eq!(stage.sim.machine(index).commands, before.commands);
    }
    assert_eq!(metric(stage.client(), r#"fault="client""#).await, 7.0);

    stage.deploy(0, "good.iso").await.unwrap();
    finish_deploys(&stage, &[0]).await;
}

async fn a_failing_image_server_is_the_services_fault(plan: Plan) {
    let stage = enrolled(plan.machines(1).set("timeouts-image-retry", "500ms")).await;
    stage.deploy(0, "busy.iso").await.unwrap();
    let hint = hint_of_failed_deploy(&stage, 0, false).await;
    assert_has(&hint, json!({"fault": "service", "code": "image_server_error", "retry": "later"}));
    assert_eq!(hint["retry_after_secs"], 30);
    assert_eq!(stage.sim.machine(0).commands, []);
    assert_eq!(metric(stage.client(), r#"fault="service""#).await, 1.0);
}

#[tokio::test]
async fn a_conductor_that_has_really_run_out_of_descriptors_blames_itself() {
    let stage = enrolled(embedded().machines(1).set("timeouts-bmc-retry", "1s")).await;
    // The client's connection is open already. The BMC's new address needs a new one.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let info = stage.sim.driver_info(&format!("http://{}", listener.local_addr().unwrap()), 0);
    tokio::spawn(stage.sim.serve(listener));
    let pid = stage.conductors[0].pid().unwrap().to_string();
    let limiting = std::process::Command::new("prlimit").args(["--pid", &pid, "--nofile=3:"]).status();
    assert!(limiting.unwrap().success());
    stage.client().patch("/v1/nodes/sim-0000", add("/driver_info", info)).await.unwrap();
    stage.client().put("/v1/nodes/sim-0000/states/power", json!({"target": "power on"})).await.unwrap();
    let node = stage.settled().await.unwrap().remove(0);
    assert_eq!((text(&node["hint"]["code"]), &node["holds"]), ("conductor_failed", &json!([])), "{node}");
}
