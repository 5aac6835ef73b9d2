//! Traces, and the ids in logs and answers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::StatusCode;
use ironlease::client::Client;
use ironlease::local::{Stage, TIMEOUT, wait_for};
use ironlease_sim::MachineFault;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::collector::{Collector, Span};
use crate::support::*;

pub const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";
const PROVISION: &str = "PUT /v1/nodes/{node}/states/provision";

async fn send_traced(client: &Client, line: &str, body: Value) -> Answer {
    Answer::to(request(client, line, body).header("traceparent", format!("00-{TRACE}-{CALLER}-01"))).await
}

async fn deploy_traced(stage: &Stage, image: &str) -> Answer {
    let node = format!("/v1/nodes/{}", stage.name(0));
    stage.client().patch(&node, add("/instance_info/boot_iso", stage.image(image))).await.unwrap();
    send_traced(stage.client(), &format!("PUT {node}/states/provision"), json!({"target": "deploy"}))
        .await
        .is(202)
}

async fn span_when(collector: &Collector, what: &str, holds: impl Fn(&Span) -> bool) -> Span {
    let found = wait_for(what, async || Ok(collector.spans().into_iter().find(&holds))).await;
    found.unwrap_or_else(|error| panic!("{error}; there are {:#?}", collector.spans()))
}

/// Kills a deploy's conductor half-way. Returns its name and its successor's, once the trace has arrived.
pub async fn deploy_across_a_takeover(collector: &Collector) -> [String; 2] {
    let plan = on_etcd(2).machines(1).set("tracing-endpoint", &collector.url).set("polls-interval", "200ms");
    let mut stage = enrolled(plan).await;
    stage.sim.set_faults(0, &[MachineFault::StallsPowerOn]);
    deploy_traced(&stage, "good.iso?signature=hush-image").await;
    let first =
        text(&node_when(&stage, 0, |node| node["step"] == "power_on").await["reservation"]).to_owned();
    // Another request on the node must not draw the rest of the deploy into its own trace.
    let maintenance = format!("/v1/nodes/{}/maintenance", stage.name(0));
    stage.client().put(&maintenance, json!({"reason": "hush-reason"})).await.unwrap();
    stage.client().delete(&maintenance).await.unwrap();
    for name in [PROVISION, "node set_boot_device"] {
        span_when(collector, name, |span| span.trace == TRACE && span.name == name).await;
    }
    let killed = stage.take_conductor(&first).unwrap();
    killed.signal(Signal::SIGKILL).unwrap();
    node_when(&stage, 0, |node| node["reservation"] == stage.conductors[0].name).await;
    stage.sim.set_faults(0, &[]);
    assert_ends_as(&stage, 0, "active").await;
    after_polls(stage.client(), 2).await;
    ask(stage.client(), "GET /v1/nodes/hush-path?token=hush-query").await;
    span_when(collector, "the last request", |span| span.name == "GET /v1/nodes/{node}").await;
    [first, stage.conductors[0].name.clone()]
}

#[tokio::test]
async fn one_trace_runs_from_the_caller_to_the_bmc_and_on_through_a_takeover() {
    let collector = Collector::start().await;
    let [first, successor] = deploy_across_a_takeover(&collector).await;
    let (ours, others): (Vec<_>, Vec<_>) =
        collector.spans().into_iter().partition(|span| span.trace == TRACE);
    let find = |name: &str, parent: &str, conductor: Option<&str>| {
        let is_it = |span: &&Span| {
            span.name == name
                && span.parent == parent
                && conductor.is_none_or(|name| span.conductor() == name)
        };
        ours.iter().find(is_it).unwrap_or_else(|| panic!("no {name} below {parent} in {ours:#?}"))
    };
    let request = find(PROVISION, CALLER, None);
    assert_eq!(request.tag("http.response.status_code"), "202");
    let insert = find("node insert_media", &request.id, Some(&first));
    assert_says(find("POST", &insert.id, Some(&first)).tag("url.path"), "InsertMedia");
    let resumed = find("node power_on", &request.id, Some(&successor));
    assert_says(find("GET", &resumed.id, Some(&successor)).tag("url.path"), "/redfish/v1");
    find("node await_boot", &request.id, Some(&successor));

    let mut roots = others.iter().filter(|span| span.parent.is_empty());
    assert!(roots.all(|span| span.tags.contains_key("http.route")), "only a request starts a trace");
    for secret in ["hush-", "sim-secret"] {
        assert!(!collector.raw().contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn an_instance_passes_its_trace_to_its_node_and_only_the_sampled_are_sent() {
    let collector = Collector::start().await;
    let plan =
        embedded().machines(1).set("tracing-endpoint", &collector.url).set("tracing-sample-ratio", "0");
    let stage = enrolled(plan).await;
    stage.sim.set_faults(0, &[MachineFault::RefusesLogin]);
    stage
        .client()
        .post("/fleet/v1/images", json!({"name": "os", "url": stage.image("good.iso")}))
        .await
        .unwrap();
    send_traced(stage.client(), "POST /fleet/v1/instances", json!({"name": "db", "image": "os"}))
        .await
        .is(202);
    let failed =
        span_when(&collector, "a failed step", |span| span.has_failed && span.name.starts_with("node "))
            .await;
    assert_eq!(failed.tag("error.type"), "bmc_login_refused");
    let traces: BTreeSet<_> = collector.spans().into_iter().map(|span| span.trace).collect();
    assert_eq!(traces, [TRACE.to_owned()].into());
}

#[tokio::test]
async fn a_batch_is_sent_again_when_the_collector_says_but_not_after_a_lasting_refusal() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/hush-path", listener.local_addr().unwrap());
    let (sender, mut posts) = tokio::sync::mpsc::unbounded_channel();
    let answers = Arc::new(Mutex::new([(429, "2"), (503, ""), (500, "")].into_iter()));
    let answer = async move |body: Bytes| {
        _ = sender.send((Instant::now(), body));
        let (status, retry_after) = answers.lock().next().unwrap_or((200, ""));
        (StatusCode::from_u16(status).unwrap(), [("retry-after", retry_after)])
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    let stage = embedded().set("tracing-endpoint", &url).start().await.unwrap();
    let mut next = async || {
        stage.client().get("/v1/nodes").await.unwrap();
        tokio::time::timeout(TIMEOUT, posts.recv()).await.unwrap().unwrap()
    };
    let (first, second, third, fourth) = (next().await, next().await, next().await, next().await);
    assert!(first.1 == second.1 && second.1 == third.1 && third.1 != fourth.1);
    assert!(second.0 - first.0 >= Duration::from_secs(2));
    assert!(!stage.conductors[0].log().contains("hush-"));
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_work_nor_a_stop() {
    let hung = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://user:hush-login@{}", hung.local_addr().unwrap());
    let mut stage = enrolled(embedded().machines(1).set("tracing-endpoint", &url)).await;
    let _unanswered = hung.accept().await.unwrap();
    deploy_traced(&stage, "good.iso").await;
    assert_ends_as(&stage, 0, "active").await;
    let conductor = &mut stage.conductors[0];
    until("a warning", async || conductor.log().contains("it did not answer in time")).await;
    // This leaves a span for the stop to give up on.
    conductor.client().get("/v1/nodes").await.unwrap();
    conductor.signal(Signal::SIGTERM).unwrap();
    assert!(conductor.exited().await.unwrap().success());
    assert_says(&conductor.log(), "did not take the last spans");
    assert!(!conductor.log().contains("hush-login"));
}

#[tokio::test]
async fn without_a_collector_logs_and_answers_still_have_their_ids() {
    let mut stage = enrolled(embedded().machines(1).set("log-level", "debug")).await;
    let accepted = deploy_traced(&stage, "absent.iso").await;
    let node = assert_ends_as(&stage, 0, "deploy failed").await;
    // A later request without a trace must not pass for a part of the first.
    stage.deploy(0, "empty.iso").await.unwrap();
    assert_ends_as(&stage, 0, "deploy failed").await;
    let refused = ask(stage.client(), "GET /hush-path/x?hush-query").await.is(404);
    for malformed in ["", "00-zz-zz-01", &format!("00-{}-{CALLER}-01", "0".repeat(32))] {
        Answer::to(request(stage.client(), "GET /v1/nodes", Value::Null).header("traceparent", malformed))
            .await
            .is(200);
    }

    let conductor = &mut stage.conductors[0];
    conductor.signal(Signal::SIGTERM).unwrap();
    conductor.exited().await.unwrap();
    let lines: Vec<Value> = conductor.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line_of = |answer: &Answer| {
        let id = answer.header("x-openstack-request-id").unwrap();
        lines.iter().find(|line| line["span"]["request_id"] == id).unwrap()
    };
    assert_eq!(line_of(&accepted)["span"]["trace_id"], TRACE);
    assert_eq!(line_of(&refused)["status"], 404);
    let hint = |code: &str| &lines.iter().find(|line| line["code"] == code).unwrap()["span"];
    assert_has(hint("image_not_found"), json!({"node": node["uuid"], "trace_id": TRACE}));
    assert_eq!(hint("image_invalid").get("trace_id"), None);
    assert!(!conductor.log().contains("hush-"));
}
