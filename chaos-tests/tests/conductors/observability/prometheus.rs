//! The shipped rules and dashboards, in a real Prometheus that watches a cluster under faults.

use std::collections::BTreeSet;

use ironlease::client::Client;
use ironlease::local::{LocalConductor, Stage, wait_for};
use ironlease_sim::MachineFault;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::{add_with_broken_webhooks, create_unowned, free_addresses, in_project, read, start_server};
use crate::support::*;

/// With the shipped files, except that it looks every second and no alert waits. Their own cases check
/// the waits.
async fn start_prometheus(stage: &Stage) -> (Child, Client) {
    let directory = stage.files.path();
    let targets: Vec<_> =
        stage.conductors.iter().map(|one| one.client().url().replace("http://", "")).collect();
    let rules = read("ops/monitoring/prometheus/alerts.yml");
    let rules: Vec<_> = rules.lines().filter(|line| !line.trim().starts_with("for:")).collect();
    for (file, text) in [
        ("prometheus.yml", read("ops/monitoring/prometheus/prometheus.yml").replace("15s", "1s")),
        ("alerts.yml", rules.join("\n")),
        ("conductors.yml", json!([{"targets": targets}]).to_string()),
    ] {
        std::fs::write(directory.join(file), text).unwrap();
    }
    let [address] = free_addresses();
    let mut command = Command::new("prometheus");
    command.current_dir(directory).args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
    start_server(
        command.args(["--log.level=warn", "--web.listen-address", &address]),
        &address,
        "GET /-/ready",
    )
    .await
}

async fn query(prometheus: &Client, expression: &str) -> Vec<Value> {
    let url = reqwest::Url::parse_with_params(prometheus.url(), [("query", expression)]).unwrap();
    let request = request(prometheus, &format!("GET /api/v1/query?{}", url.query().unwrap()), Value::Null);
    Answer::to(request).await.is(200).json()["data"]["result"].as_array().unwrap().clone()
}

/// Waits until each expression has a sample that is a number.
async fn all_give_data(prometheus: &Client, expressions: impl IntoIterator<Item = String>) {
    let mut empty = BTreeSet::from_iter(expressions);
    let waited = wait_for("data", async || {
        for expression in empty.clone() {
            if query(prometheus, &expression).await.iter().any(|sample| sample["value"][1] != "NaN") {
                empty.remove(&expression);
            }
        }
        Ok(empty.is_empty().then_some(()))
    });
    assert!(waited.await.is_ok(), "no data for {empty:#?}");
}

async fn alerts_fire(prometheus: &Client, names: &[&str]) {
    let firing = |name| format!(r#"ALERTS{{alertname="Ironlease{name}",alertstate="firing"}}"#);
    all_give_data(prometheus, names.iter().map(firing)).await;
}

fn panel_queries() -> Vec<String> {
    let mut queries = Vec::new();
    for file in std::fs::read_dir(in_project("ops/monitoring/grafana/dashboards")).unwrap() {
        let dashboard: Value = serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        for panel in dashboard["panels"].as_array().unwrap() {
            let targets = panel["targets"].as_array().unwrap().iter();
            queries.extend(targets.map(|target| text(&target["expr"]).replace("$__rate_interval", "10m")));
        }
    }
    assert!(!queries.is_empty());
    queries
}

async fn promtool_accepts(conductor: &LocalConductor, stage: &Stage) {
    let page = stage.files.path().join("metrics.txt");
    std::fs::write(&page, ask(conductor.client(), "GET /metrics").await.is(200).text).unwrap();
    let page = std::fs::File::open(page).unwrap();
    assert!(
        Command::new("promtool").args(["check", "metrics"]).stdin(page).status().await.unwrap().success()
    );
}

#[tokio::test]
#[ignore = "run by scripts/test-monitoring"]
async fn under_faults_every_panel_has_data_and_the_alerts_fire() {
    let plan = on_etcd(0).machines(24).set("polls-interval", "2s").set("timeouts-image-retry", "0s");
    let mut stage = plan.set("quarantine-min-nodes", "2").start().await.unwrap();
    for name in ["conductor-1", "conductor-2", "conductor-3"] {
        add_with_broken_webhooks(&mut stage, name).await;
    }
    let (_running, prometheus) = start_prometheus(&stage).await;
    stage.enrol().await.unwrap();
    all_give_data(&prometheus, ["sum(ironlease_ready) == 3".into(), "sum(ironlease_nodes) == 24".into()])
        .await;
    // Slowness depends on the machine that runs this.
    let calm = r#"ALERTS{alertname!~".*(Slow|Lagging|ConductorDown)"}"#;
    until("calm", async || query(&prometheus, calm).await.is_empty()).await;

    // Three bad hosts against a cap of two, an image server that is down, and deploys that succeed.
    for index in 0..12 {
        stage.sim.set_faults(index, if index < 3 { &[MachineFault::RefusesLogin] } else { &[] });
        stage.deploy(index, if (3..7).contains(&index) { "busy.iso" } else { "good.iso" }).await.unwrap();
        node_when(&stage, index, |node| node["operation"].is_null()).await;
    }
    create_unowned(&stage).await;
    stage.client().delete("/fleet/v1/conductors/conductor-2").await.unwrap();
    let raised =
        ["HostsAwaitRepair", "ManyHostsFailing", "ServiceFaults", "DeadLetters", "NodesWithoutConductor"];
    alerts_fire(&prometheus, &raised).await;
    alerts_fire(&prometheus, &["LeaseLost"]).await;

    // A rate needs a series to grow after it was first scraped.
    stall_deploys(&stage, &[12]).await;
    let holder = text(&node_when(&stage, 12, |_| true).await["reservation"]).to_owned();
    stage.take_conductor(&holder).unwrap().signal(Signal::SIGKILL).unwrap();
    let after_takeover =
        ["sum(ironlease_takeovers_total) > 0", "sum(ironlease_nodes) == 25", "sum(ironlease_ready) == 2"];
    all_give_data(&prometheus, [after_takeover.join(" and ")]).await;
    alerts_fire(&prometheus, &["ConductorDown"]).await;
    for index in 12..24 {
        stage.sim.set_faults(index, &[]);
        if index > 12 {
            stage.deploy(index, "good.iso").await.unwrap();
        }
        assert_ends_as(&stage, index, "active").await;
    }
    all_give_data(&prometheus, panel_queries()).await;
    for conductor in &stage.conductors {
        promtool_accepts(conductor, &stage).await;
    }

    stage.etcd.as_mut().unwrap().kill(0).unwrap();
    alerts_fire(&prometheus, &["NoConductorReady"]).await;
}
