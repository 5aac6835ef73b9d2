//! The event stream when the log grows: slow readers, and retention.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::Method;
use ironlease_chaos_tests::simulation::{Scenario, Simulation};
use ironlease_sim::MachineFault::RefusesLogin;
use serde_json::{Value, json};

use crate::support::{MINUTE, ticket_for};

/// The data of its messages, and the cursor at which it starts.
async fn open(world: &Simulation, query: &str) -> (BoxStream<'static, Value>, String) {
    let response = world.send(Method::GET, &format!("/fleet/v1/events?{query}"), &Value::Null).await;
    assert_eq!(response.status(), 200);
    let cursor = String::from_utf8_lossy(response.headers()["x-ironlease-cursor"].as_bytes()).into_owned();
    let messages = response.into_body().into_data_stream().flat_map(|chunk| {
        let chunk = String::from_utf8(chunk.unwrap().into()).unwrap();
        let data = chunk.lines().filter_map(|line| line.strip_prefix("data: "));
        stream::iter(data.map(|data| serde_json::from_str(data).unwrap()).collect::<Vec<_>>())
    });
    (messages.boxed(), cursor)
}

/// Each round is one revision, with one event about the node.
async fn churn(world: &Simulation, rounds: usize) {
    for round in 0..rounds {
        assert_eq!(
            world.put("/v1/nodes/sim-0000/maintenance", json!({"reason": round.to_string()})).await.0,
            202
        );
    }
}

#[test]
fn a_reader_that_stalls_holds_nobody_up_and_then_misses_nothing() {
    Scenario::new(1, 2).run(async |world| {
        world.enrol().await;
        let earlier = world.store.events("*").len();
        let (mut stalled, _) = open(world, "").await;
        churn(world, 200).await;
        assert_eq!(world.launch("web", "good.iso", &[]).await.0, 201);
        tokio::time::sleep(10 * MINUTE).await;
        for event in &world.store.events("*")[earlier..] {
            assert_eq!(stalled.next().await, Some(json!(event)));
        }
    });
}

#[test]
fn old_events_go_topic_by_topic_and_a_cursor_before_them_is_told_so() {
    let mut scenario = Scenario { conductors: 1, ..Scenario::new(1, 2) };
    scenario.retention.events_per_topic = 100;
    scenario.run(async |world| {
        world.enrol().await;
        let (_, cursor) = open(world, "").await;
        let ticket = ticket_for(world, 1, RefusesLogin).await;
        churn(world, 950).await;
        // A new conductor has none of these events in memory, and a stream on it reads the store.
        world.crash("conductor-1");
        tokio::time::sleep(MINUTE).await;
        let (mut overtaken, _) = open(world, &format!("after={cursor}")).await;
        churn(world, 100).await;

        let (status, problem) = world.get(&format!("/fleet/v1/events?after={cursor}")).await;
        assert_eq!((status, &problem["code"]), (410, &json!("cursor_too_old")));
        assert_eq!(overtaken.next().await.unwrap()["code"], "cursor_too_old");
        assert_eq!(overtaken.next().await, None);

        let (mut tickets, _) = open(world, &format!("types=ticket.*&after={cursor}")).await;
        assert_eq!(tickets.next().await.unwrap()["data"], ticket);
        assert_eq!(world.list("/fleet/v1/hints").await, [ticket["hint"].clone()]);
    });
}

#[test]
fn a_history_is_paged_whole_while_it_grows() {
    Scenario { conductors: 1, ..Scenario::new(1, 1) }.run(async |world| {
        world.enrol().await;
        for _ in 0..2 {
            churn(world, 20).await;
            let expected: Vec<_> =
                world.store.events("node.*").iter().rev().map(|event| json!(event)).collect();
            let (mut read, mut next) = (Vec::new(), json!("/fleet/v1/nodes/sim-0000/events?limit=7"));
            while let Some(url) = next.as_str() {
                let mut page = world.get(&url[url.find("/fleet").unwrap()..]).await.1;
                read.append(page["events"].as_array_mut().unwrap());
                next = page["next"].take();
                churn(world, 2).await;
            }
            assert_eq!(read, expected);
        }
    });
}
