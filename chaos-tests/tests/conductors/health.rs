//! `/healthz`, `/readyz`, `/metrics` and the log.

use ironlease::local::{LocalConductor, wait_for};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::*;

#[tokio::test]
async fn a_conductor_that_starts_before_etcd_is_alive_and_then_ready() {
    let mut stage = on_etcd(0).start().await.unwrap();
    stage.etcd.as_mut().unwrap().kill(0).unwrap();
    let early = LocalConductor::spawn("early", stage.command("early")).unwrap().listening().await.unwrap();
    ask(early.client(), "GET /healthz").await.is(200);
    ask(early.client(), "GET /readyz").await.is(503);
    assert_eq!(metric(early.client(), "ironlease_member").await, 0.0);

    stage.etcd.as_mut().unwrap().restart(0).await.unwrap();
    let early = early.ready().await.unwrap();
    assert_eq!(metric(early.client(), "ironlease_member").await, 1.0);
}

#[tokio::test]
async fn sigterm_ends_a_conductor_whose_etcd_is_gone() {
    let mut stage = on_etcd(1).start().await.unwrap();
    stage.etcd.as_mut().unwrap().kill(0).unwrap();
    stage.conductors[0].signal(Signal::SIGTERM).unwrap();
    assert!(stage.conductors[0].exited().await.unwrap().success());
    assert_says(&stage.conductors[0].log(), "could not revoke the lease");
}

#[tokio::test]
async fn the_conductors_metrics_add_up_to_the_fleets() {
    let stage = enrolled(on_etcd(2).machines(6)).await;
    stall_deploys(&stage, &[0, 1]).await;
    let [one, other] = [0, 1].map(|place| stage.conductors[place].client());
    other.get("/readyz").await.unwrap();
    for (series, total) in [
        (r#"ironlease_nodes{state="available"}"#, 4.0),
        (r#"ironlease_nodes{state="deploying"}"#, 2.0),
        ("ironlease_reservations", 2.0),
        ("ironlease_hints_total", 0.0),
    ] {
        assert_eq!(metric(one, series).await + metric(other, series).await, total, "{series}");
    }
    assert_eq!(metric(one, r#"_count{method="POST",route="/v1/nodes",status="201"}"#).await, 6.0);

    ask(one, "GET /v1/nodes/made-up-label").await.is(404);
    ask(one, "GET /made-up-label").await.is(404);
    assert!(!ask(one, "GET /metrics").await.text.contains("made-up-label"));
}

#[tokio::test]
async fn every_log_line_is_json_and_a_hint_is_logged_with_its_fault() {
    let mut stage = enrolled(embedded().machines(1)).await;
    stage.deploy(0, "absent.iso").await.unwrap();
    let node = assert_ends_as(&stage, 0, "deploy failed").await;
    let conductor = &mut stage.conductors[0];
    // The line follows the commit, which a client may see first.
    let is_logged = async || Ok(conductor.log().contains("image_not_found").then_some(()));
    wait_for("the hint's line", is_logged).await.unwrap();
    conductor.signal(Signal::SIGINT).unwrap();
    assert!(conductor.exited().await.unwrap().success());

    let lines: Vec<Value> = conductor.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let logged = lines.iter().find(|line| line["fault"] == "client").unwrap();
    assert_says(&logged.to_string(), text(&node["uuid"]));
    let of_deploy = Vec::from_iter(lines.iter().filter(|line| line["operation"] == "deploy"));
    assert_eq!(
        Vec::from_iter(of_deploy.iter().map(|line| &line["outcome"])),
        [&Value::Null, &"failed".into()]
    );
    of_deploy.iter().for_each(|line| assert_says(&line.to_string(), text(&node["uuid"])));
}
