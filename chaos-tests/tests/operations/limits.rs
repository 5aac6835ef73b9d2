//! Slow clients, too many connections, and more requests than there is room for.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use ironlease::local::Stage;
use ironlease_sim::MachineFault;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::secured::*;
use crate::support::*;

async fn connect(stage: &Stage, sent: &str) -> TcpStream {
    let mut socket = TcpStream::connect(stage.client().url().trim_start_matches("http://")).await.unwrap();
    socket.write_all(sent.as_bytes()).await.unwrap();
    socket
}

#[tokio::test]
async fn a_client_that_never_ends_its_headers_is_cut_off() {
    let stage = embedded().set("limits-header-time", "1s").start().await.unwrap();
    for sent in ["", "GET /v1 HTTP/1.1\r\nhost: a"] {
        let (mut socket, mut answer) = (connect(&stage, sent).await, Vec::new());
        tokio::time::timeout(ironlease::local::PATIENCE, socket.read_to_end(&mut answer))
            .await
            .unwrap()
            .unwrap();
    }
}

#[tokio::test]
async fn a_connection_beyond_the_limit_is_told_to_come_back() {
    let stage = embedded().set("limits-connections", "4").start().await.unwrap();
    let idle = join_all((0..4).map(|_| connect(&stage, ""))).await;
    let refused = ask(&anonymous(&stage), "GET /v1/nodes").await.is(503).says("too many connections");
    assert!(refused.header("retry-after").is_some());
    ask(&anonymous(&stage), "GET /healthz").await.is(200);
    drop(idle);
    until("room", async || ask(&anonymous(&stage), "GET /v1/nodes").await.status == 200).await;
}

#[tokio::test]
async fn overload_is_refused_cleanly_and_costs_no_lease() {
    const RENEWALS: &str = "ironlease_lease_renewals_total{outcome=\"done\"}";
    let mut stage =
        enrolled(on_etcd(1).machines(2).set("limits-requests", "2").set("limits-queue-time", "0s")).await;
    let client = stage.client().clone();
    // A request that only waits leaves its turn to others.
    (0..2).for_each(|index| stage.sim.set_faults(index, &[MachineFault::StallsBoot]));
    let mut waiting = Vec::new();
    for name in ["a", "b"] {
        let body = json!({"name": name, "image": stage.image("good.iso")});
        waiting.push(tokio::spawn(Answer::to(request(&client, "POST /fleet/v1/instances?wait=true", body))));
        let line = format!("GET /fleet/v1/instances/{name}");
        until("an instance", async || ask(&client, &line).await.status == 200).await;
    }

    let (mut statuses, enough) = (BTreeMap::<u16, usize>::new(), metric(&client, RENEWALS).await + 3.0);
    while metric(&client, RENEWALS).await < enough {
        let crowd = (0..200).map(|_| send(&client, "POST /v1/nodes", json!({"driver": "fake-hardware"})));
        for answer in join_all(crowd).await {
            assert_eq!(answer.header("retry-after").is_some(), answer.status == 503, "{answer:?}");
            *statuses.entry(answer.status).or_default() += 1;
        }
    }
    assert_eq!(statuses.keys().collect::<Vec<_>>(), [&201, &503]);
    assert_eq!(stage.nodes().await.unwrap().len(), 2 + statuses[&201]);
    (0..2).for_each(|index| stage.sim.set_faults(index, &[]));
    join_all(waiting).await.into_iter().for_each(|answer| drop(answer.unwrap().is(201)));
    assert_eq!(metric(&client, "ironlease_lease_losses_total").await, 0.0);
    assert_eq!(stage.conductors.remove(0).log().matches("joined the cluster").count(), 1);
}
