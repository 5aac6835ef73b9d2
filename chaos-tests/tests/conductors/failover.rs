//! A conductor ends in mid-deploy, and the others carry on.

use std::cell::Cell;

use ironlease::client::Client;
use ironlease::local::Stage;
use nix::sys::signal::Signal;

use crate::support::*;

const MACHINES: usize = 9;

/// Every machine is in mid-deploy. Returns the conductor that holds the most, three at least, and its nodes.
async fn deploys_in_flight(lease_ttl: &str) -> (Stage, String, Vec<usize>) {
    let stage = enrolled(on_etcd(3).machines(MACHINES).set("lease-ttl", lease_ttl)).await;
    let (victim, its_nodes) = busiest(&stage).await;
    let others: Vec<_> = (0..MACHINES).filter(|index| !its_nodes.contains(index)).collect();
    stall_deploys(&stage, &its_nodes).await;
    stall_deploys(&stage, &others).await;
    let nodes = stage.nodes().await.unwrap();
    assert!(its_nodes.iter().all(|&index| nodes[index]["reservation"] == victim), "{nodes:?}");
    (stage, victim, its_nodes)
}

async fn survivors_finish(stage: &Stage, victim: &str, its_nodes: &[usize]) {
    for &index in its_nodes {
        node_when(stage, index, |node| node["reservation"].as_str().is_some_and(|holder| holder != victim))
            .await;
    }
    assert!(!members(stage.client()).await.iter().any(|name| name == victim));
    finish_deploys(stage, &Vec::from_iter(0..MACHINES)).await;
}

/// Reads, and writes a bystander, until `done`. Any answer but a success fails the test.
async fn keep_asking(client: &Client, done: &Cell<bool>) {
    let mut round = 0;
    while !done.get() {
        ask(client, "GET /v1/nodes/detail").await.is(200);
        send(client, "PATCH /v1/nodes/bystander", add("/extra/round", round)).await.is(200);
        round += 1;
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
}

#[tokio::test]
async fn survivors_finish_a_killed_conductors_deploys_and_answer_no_5xx() {
    let (mut stage, victim, its_nodes) = deploys_in_flight("5s").await;
    create_fake(stage.client(), "bystander").await;
    stage.take_conductor(&victim).unwrap().signal(Signal::SIGKILL).unwrap();

    let ([one, other], done) = ([0, 1].map(|place| stage.conductors[place].client()), Cell::new(false));
    let finishing = async {
        survivors_finish(&stage, &victim, &its_nodes).await;
        done.set(true);
    };
    tokio::join!(keep_asking(one, &done), keep_asking(other, &done), finishing);

    let takeovers = "ironlease_takeovers_total";
    assert!(metric(one, takeovers).await + metric(other, takeovers).await >= its_nodes.len() as f64);
    let (_, entries) = etcd_contents(&stage).await;
    let leased: Vec<_> =
        entries.iter().filter(|entry| entry.lease.is_some()).map(|entry| &entry.key).collect();
    assert_eq!(leased.len(), 2, "only the survivors' member keys remain: {leased:?}");
}

#[tokio::test]
async fn sigterm_hands_work_over_without_waiting_for_the_lease() {
    let (mut stage, victim, its_nodes) = deploys_in_flight(ENDLESS_TTL).await;
    let mut leaver = stage.take_conductor(&victim).unwrap();
    leaver.signal(Signal::SIGTERM).unwrap();
    assert!(leaver.exited().await.unwrap().success());
    assert_eq!(members(stage.client()).await.len(), 2);
    survivors_finish(&stage, &victim, &its_nodes).await;
}
