//! A whole fleet fails at once.

use anyhow::Result;
use futures_util::future::try_join_all;
use ironlease::local::{Stage, wait_for};
use ironlease_sim::MachineFault::RefusesLogin;
use serde_json::{Value, json};

use crate::support::*;

async fn fleet_tickets(stage: &Stage) -> Result<Vec<Value>> {
    Ok(tickets(stage, "").await?.into_iter().filter(|ticket| ticket["node"].is_null()).collect())
}

#[tokio::test]
async fn deploys_on_forty_locked_bmcs_hold_five_nodes_and_open_one_fleet_ticket() -> Result<()> {
    let stage = enrolled(plan(40)).await?;
    break_all(&stage, &[RefusesLogin]);
    let fail =
        async |turn: usize| launch(&stage, turn, &format!("web-{turn}"), json!({"max_attempts": 1})).await;
    let answers = try_join_all((0..30).map(fail)).await?;
    let count = |status, fault: &str, code: &str| {
        answers
            .iter()
            .filter(|(is, body)| *is == status && body["hint"]["fault"] == fault && body["code"] == code)
            .count()
    };
    assert_eq!(
        (count(502, "host", "bmc_login_refused"), count(503, "service", "many_hosts_failing")),
        (5, 25)
    );
    assert_eq!((in_maintenance(&stage).await?.len(), tickets(&stage, "").await?.len()), (5, 6));
    let [fleet_ticket] = fleet_tickets(&stage).await?.try_into().unwrap();

    // The five holds stand and no longer count, so there is room for five of the spared, which are checked at once.
    assert_eq!(resolve(&stage, &fleet_ticket).await?.1["state"], "resolved");
    let is_full_again = async || Ok((fleet_tickets(&stage).await?.len() == 2).then_some(()));
    wait_for("a second ticket for the fleet", is_full_again).await?;
    try_join_all((30..40).map(fail)).await?;
    assert_eq!(in_maintenance(&stage).await?.len(), 10);
    let states: Vec<_> = fleet_tickets(&stage).await?.iter().map(|ticket| ticket["state"].clone()).collect();
    assert_eq!(states, ["resolved", "open"]);
    Ok(())
}

#[tokio::test]
async fn polls_of_forty_locked_bmcs_hold_five_nodes_and_open_one_fleet_ticket() -> Result<()> {
    let stage = enrolled(plan(40).set("polls-interval", "1s")).await?;
    break_all(&stage, &[RefusesLogin]);
    let all_judged = async || {
        let nodes = stage.nodes().await?;
        Ok(nodes.iter().all(|node| node["hint"].is_object()).then_some(nodes))
    };
    let nodes = wait_for("every node to be judged", all_judged).await?;
    let (held, spared): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node["holds"] != json!([]));
    assert_eq!((held.len(), fleet_tickets(&stage).await?.len()), (5, 1));
    assert!(spared.iter().all(|node| node["hint"]["fault"] == "service"));
    let (status, problem) = launch(&stage, 0, "web", json!({})).await?;
    assert_eq!((status, text(&problem["hint"]["fault"])), (503, "service"));
    Ok(())
}
