//! A trace as a real Jaeger puts it together. conda-forge's Jaeger is older than its OTLP port, so the
//! spans reach it through our collector and its Zipkin port.

use std::collections::BTreeSet;

use ironlease::client::Client;
use ironlease::local::wait_for;
use serde_json::{Value, json};
use tokio::process::Command;

use super::collector::{Collector, Span};
use super::traces::{TRACE, deploy_across_a_takeover};
use super::{free_addresses, start_server};
use crate::support::*;

/// Each is on every address unless it is set.
const PORTS: [&str; 10] = [
    "query.http-server.host-port",
    "collector.zipkin.host-port",
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "query.grpc-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
];

fn as_zipkin(span: &Span) -> Value {
    json!({
        "traceId": span.trace,
        "id": span.id,
        "parentId": Some(&span.parent).filter(|parent| !parent.is_empty()),
        "name": span.name,
        "timestamp": span.micros.start,
        "duration": span.micros.end - span.micros.start,
        "localEndpoint": {"serviceName": span.tag("service.name")},
        "tags": span.tags,
    })
}

#[tokio::test]
#[ignore = "run by scripts/test-monitoring"]
async fn jaeger_finds_a_deploy_as_one_trace_of_two_conductors() {
    let addresses = free_addresses::<{ PORTS.len() }>();
    let mut command = Command::new("jaeger-all-in-one");
    command.args(PORTS.iter().zip(&addresses).map(|(flag, address)| format!("--{flag}={address}")));
    command.args(["--log-level=error", &format!("--reporter.grpc.host-port={}", addresses[3])]);
    let (_running, jaeger) =
        start_server(command.env("JAEGER_DISABLED", "true"), &addresses[0], "GET /api/services").await;

    let collector = Collector::start().await;
    let conductors = deploy_across_a_takeover(&collector).await;
    let spans = collector.spans();
    let zipkin = Client::new(&format!("http://{}", addresses[1])).unwrap();
    send(&zipkin, "POST /api/v2/spans", spans.iter().map(as_zipkin).collect()).await.is(202);

    let sent = spans.iter().filter(|span| span.trace == TRACE).count();
    let search = "/api/traces?service=ironlease&operation=node%20await_boot";
    let is_whole =
        |found: &Value| found["data"][0]["spans"].as_array().is_some_and(|spans| spans.len() == sent);
    let found =
        wait_for("the trace", async || Ok(Some(jaeger.get(search).await?).filter(is_whole))).await.unwrap();
    assert_eq!(column(found["data"].as_array().unwrap(), "traceID"), json!([TRACE]));

    let spans = found["data"][0]["spans"].as_array().unwrap();
    let parent = |span: &Value| spans.iter().find(|other| other["spanID"] == span["references"][0]["spanID"]);
    let tag = |span: &Value, key: &str| {
        span["tags"]
            .as_array()
            .unwrap()
            .iter()
            .find(|tag| tag["key"] == key)
            .map(|tag| text(&tag["value"]).to_owned())
    };
    let is_below_request =
        |span: &&Value| parent(span).and_then(parent).is_some_and(|top| tag(top, "http.route").is_some());
    let bmc_calls = spans.iter().filter(|span| tag(span, "url.path").is_some()).filter(is_below_request);
    let callers: BTreeSet<_> = bmc_calls.filter_map(|span| tag(span, "service.instance.id")).collect();
    assert_eq!(callers, conductors.into());
}
