//! Slow clients, too many connections, and more requests than there is room for.

use std::collections::BTreeMap;

use futures_util::future::{join_all, select_all};
use ironlease::local::{Stage, TIMEOUT};
use ironlease_sim::MachineFault;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::secured::*;
use crate::support::*;

const HOG: &str = "127.0.0.2";
/// A request that is under way for as long as its body is held back.
const SLOW_POST: &str =
    "POST /v1/nodes HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 9\r\n\r\n";

pub async fn connect(stage: &Stage, sent: &str) -> TcpStream {
    connect_from(stage, "127.0.0.1", sent).await
}

async fn connect_from(stage: &Stage, address: &str, sent: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(format!("{address}:0").parse().unwrap()).unwrap();
    let conductor = stage.client().url().trim_start_matches("http://").parse().unwrap();
    let mut socket = socket.connect(conductor).await.unwrap();
    socket.write_all(sent.as_bytes()).await.unwrap();
    socket
}

/// Until each has been sent something.
async fn heard(sockets: &[TcpStream]) {
    tokio::time::timeout(TIMEOUT, join_all(sockets.iter().map(|socket| socket.readable()))).await.unwrap();
}

#[tokio::test]
async fn a_client_that_never_ends_its_headers_is_cut_off() {
    let stage = embedded().set("limits-header-time", "1s").start().await.unwrap();
    for sent in ["", "GET /v1 HTTP/1.1\r\nhost: a"] {
        let (mut socket, mut answer) = (connect(&stage, sent).await, Vec::new());
        tokio::time::timeout(TIMEOUT, socket.read_to_end(&mut answer)).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_connection_beyond_the_limit_is_told_to_come_back() {
    let stage = embedded().set("limits-connections", "4").start().await.unwrap();
    let streams =
        join_all((0..4).map(|_| connect(&stage, "GET /fleet/v1/events HTTP/1.1\r\nhost: a\r\n\r\n")));
    let streams = streams.await;
    heard(&streams).await;
    let refused = ask(&anonymous(&stage), "GET /v1/nodes").await.is(503).says("too many connections");
    assert!(refused.header("retry-after").is_some());
    ask(&anonymous(&stage), "GET /healthz").await.is(200);
    drop(streams);
    until("room", async || ask(&anonymous(&stage), "GET /v1/nodes").await.status == 200).await;
}

#[tokio::test]
async fn one_address_cannot_take_every_connection() {
    let stage = embedded().set("limits-connections", "16").start().await.unwrap();
    let following = "GET /fleet/v1/events HTTP/1.1\r\nhost: a\r\n\r\n";
    let streams = join_all((0..100).map(|_| connect_from(&stage, HOG, following))).await;
    heard(&streams).await;
    ask(&anonymous(&stage), "GET /v1/nodes").await.is(200);
}

#[tokio::test]
async fn connections_that_send_nothing_make_room() {
    let stage =
        embedded().set("limits-connections", "4").set("limits-header-time", "1h").start().await.unwrap();
    let _idle = join_all((0..4).map(|_| connect(&stage, "GET /v1"))).await;
    let newcomers =
        async || join_all((0..2).map(|_| async { ask(&anonymous(&stage), "GET /v1").await })).await;
    until("room", async || newcomers().await.iter().all(|answer| answer.status == 200)).await;
}

#[tokio::test]
async fn slow_senders_hold_no_turn() {
    let stage = embedded().set("limits-requests", "4").set("limits-queue-time", "0s").start().await.unwrap();
    let senders = join_all((0..8).map(|_| connect(&stage, SLOW_POST))).await;
    heard(&senders).await;
    create_fake(stage.client(), "n").await;
}

#[tokio::test]
async fn one_client_cannot_take_every_turn() {
    let stage = embedded().set("limits-requests", "4").set("limits-queue-time", "0s").start().await.unwrap();
    // It never answers, so a request that reads it keeps its turn.
    let bmc = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", bmc.local_addr().unwrap());
    let info = json!({"redfish_address": address, "redfish_username": "u", "redfish_password": "p"});
    let node = json!({"name": "n", "driver": "redfish", "driver_info": info});
    let node = stage.client().post("/v1/nodes", node).await.unwrap();
    let reading =
        format!("GET /v1/nodes/{}/management/boot_device HTTP/1.1\r\nhost: a\r\n\r\n", text(&node["uuid"]));
    let readers = join_all((0..5).map(|_| connect_from(&stage, HOG, &reading))).await;
    let answers = readers.into_iter().map(|mut socket| {
        Box::pin(async move {
            let mut status = [0; 12];
            socket.read_exact(&mut status).await.map(|_| status).unwrap()
        })
    });
    let (first, _, _others) = tokio::time::timeout(TIMEOUT, select_all(answers)).await.unwrap();
    assert_eq!(str::from_utf8(&first), Ok("HTTP/1.1 503"));
    ask(stage.client(), "GET /v1/nodes").await.is(200);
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
