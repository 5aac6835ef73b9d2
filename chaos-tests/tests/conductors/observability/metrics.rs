//! What `/metrics` says, and that the manual says the same.

use std::collections::BTreeSet;

use ironlease::local::Stage;
use ironlease_sim::MachineFault;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{add_with_broken_webhooks, create_unowned, read};
use crate::support::*;

/// The sum over conductors. One that lacks the series adds nothing.
async fn total(stage: &Stage, series: &str) -> f64 {
    let mut total = 0.0;
    for conductor in &stage.conductors {
        total +=
            ironlease::local::metric(conductor.client(), &format!("ironlease_{series}")).await.unwrap_or(0.0);
    }
    total
}

async fn totals_become(stage: &Stage, expected: &[(&str, f64)]) {
    for (series, sum) in expected {
        until(&format!("{series} to be {sum}"), async || total(stage, series).await == *sum).await;
    }
}

#[tokio::test]
async fn totals_hold_while_conductors_come_and_go_and_a_group_has_none() {
    let mut stage = enrolled(on_etcd(2).machines(8)).await;
    // The first scrape counts everything. From then on only changes are followed.
    totals_become(&stage, &[("nodes{", 8.0)]).await;
    create_unowned(&stage).await;
    totals_become(&stage, &[("unowned_nodes", 1.0), ("nodes{", 9.0)]).await;

    stage.sim.set_faults(0, &[MachineFault::RefusesLogin]);
    stage.deploy(0, "good.iso").await.unwrap();
    stall_deploys(&stage, &[1, 2]).await;
    stage.client().delete(&format!("/v1/nodes/{}", stage.name(3))).await.unwrap();
    let expected = [
        (r#"nodes{state="available"}"#, 4.0),
        (r#"nodes{state="deploy failed"}"#, 1.0),
        (r#"free_nodes{resource_class="sim"}"#, 4.0),
        (r#"class_nodes{resource_class="sim"}"#, 7.0),
        (r#"oldest_state_timestamp_seconds{condition="failed"}"#, 0.0),
        (r#"holds{kind="deploy_fault"}"#, 1.0),
        (r#"open_tickets{kind="node"}"#, 1.0),
        ("reservations", 2.0),
        ("nodes{", 8.0),
    ];
    totals_become(&stage, &expected).await;
    stage.add_conductor("conductor-3").await.unwrap();
    totals_become(&stage, &expected).await;
    let (leaver, _) = busiest(&stage).await;
    stage.take_conductor(&leaver).unwrap().signal(Signal::SIGTERM).unwrap();
    totals_become(&stage, &expected).await;

    finish_deploys(&stage, &[1, 2]).await;
    let deploys = r#"operation_duration_seconds_count{operation="deploy",outcome="done"}"#;
    totals_become(&stage, &[("reservations", 0.0), (r#"nodes{state="active"}"#, 2.0), (deploys, 2.0)]).await;
}

#[tokio::test]
async fn a_conductor_that_cannot_read_the_store_claims_no_nodes() {
    let mut stage = on_etcd(1).start().await.unwrap();
    create_fake(stage.client(), "one").await;
    totals_become(&stage, &[("nodes{", 1.0), ("ready", 1.0)]).await;
    stage.etcd.as_mut().unwrap().kill(0).unwrap();
    let page = ask(stage.client(), "GET /metrics").await.is(200).says("ironlease_ready 0");
    assert!(!page.text.contains("ironlease_nodes"), "{}", page.text);
}

#[tokio::test]
async fn a_fleet_larger_than_one_stride_is_counted_whole() {
    let stage = embedded().start().await.unwrap();
    let create = |_| stage.client().post("/v1/nodes", json!({"driver": "fake-hardware"}));
    for _ in 0..6 {
        futures_util::future::try_join_all((0..50).map(create)).await.unwrap();
    }
    assert_eq!(total(&stage, r#"nodes{state="enroll"}"#).await, 300.0);
}

#[tokio::test]
async fn the_manual_lists_each_metric_with_its_type_and_labels() {
    let mut stage = on_etcd(0).machines(1).start().await.unwrap();
    add_with_broken_webhooks(&mut stage, "only").await;
    stage.enrol().await.unwrap();
    stage.deploy(0, "absent.iso").await.unwrap();
    let failed = r#"operation_duration_seconds_count{operation="deploy",outcome="failed"}"#;
    totals_become(&stage, &[("dead_letters", 1.0), (failed, 1.0)]).await;
    until("a backlog", async || total(&stage, "webhook_backlog_oldest_timestamp_seconds").await > 0.0).await;

    let page = ask(stage.client(), "GET /metrics").await.text;
    let lines: Vec<_> = page.lines().collect();
    let row = |pair: &[&str]| {
        let (name, kind) = pair[0].strip_prefix("# TYPE ironlease_")?.split_once(' ')?;
        let pairs = pair[1].split_once('{').map_or("", |(_, pairs)| pairs).split("\",");
        let labels = pairs.filter_map(|pair| Some(pair.split_once('=')?.0)).filter(|label| *label != "le");
        let labels: Vec<_> = labels.map(|label| format!("`{label}`")).collect();
        Some(format!("| `{name}` | {kind} | {} |", labels.join(", ")))
    };
    let served: BTreeSet<_> = lines.windows(2).filter_map(row).collect();
    let manual = read("docs/monitoring.md");
    let is_metric =
        |line: &&str| ["| gauge |", "| counter |", "| histogram |"].iter().any(|kind| line.contains(kind));
    let listed =
        manual.lines().filter(is_metric).map(|line| line.split_inclusive('|').take(4).collect()).collect();
    let differing: Vec<&String> = served.symmetric_difference(&listed).collect();
    assert!(differing.is_empty(), "docs/monitoring.md and /metrics differ in {differing:#?}");
}

#[test]
fn each_alert_has_a_runbook_entry_and_a_case_in_which_it_fires() {
    let after = |path, start| -> BTreeSet<_> {
        read(path).lines().filter_map(|line| Some(line.trim().strip_prefix(start)?.to_owned())).collect()
    };
    let alerts = after("ops/monitoring/prometheus/alerts.yml", "- alert: Ironlease");
    assert!(!alerts.is_empty());
    assert_eq!(alerts, after("docs/runbook.md", "### Ironlease"));
    assert_eq!(alerts, after("ops/monitoring/prometheus/alerts_test.yml", "- alertname: Ironlease"));
    let anchors = after("ops/monitoring/prometheus/alerts.yml", "runbook: docs/runbook.md#ironlease");
    assert_eq!(anchors, alerts.iter().map(|name| name.to_lowercase()).collect());
}

#[tokio::test]
async fn the_oldest_failed_and_waiting_nodes_are_dated() {
    let stage = enrolled(embedded().machines(2)).await;
    let since = async |condition| {
        total(&stage, &format!(r#"oldest_state_timestamp_seconds{{condition="{condition}"}}"#)).await
    };
    stall_deploys(&stage, &[0]).await;
    stage.deploy(1, "absent.iso").await.unwrap();
    until("the failure", async || since("failed").await > 0.0).await;
    assert!((1.0..=since("failed").await).contains(&since("waiting").await));
    stage.provision(1, "undeploy").await.unwrap();
    until("its end", async || since("failed").await == 0.0).await;
}
