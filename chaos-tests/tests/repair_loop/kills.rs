//! SIGKILL at each step of the loop. The simulation tests crash at each commit.

use std::collections::BTreeSet;

use anyhow::Result;
use http::StatusCode;
use ironlease::local::{Stage, wait_for};
use ironlease_sim::MachineFault::{Dead, Hung, StallsBoot, StallsMedia, StallsPowerOn};
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;

use crate::servers::{Server, good_iso, webhook};
use crate::support::*;

/// Kills whoever has reserved the node for this step, and waits until another conductor has.
async fn kill_at(stage: &mut Stage, index: usize, step: &str) -> Result<()> {
    until_node(stage, index, "/step", json!(step)).await?;
    let holder =
        async |stage: &Stage| Ok(node(stage, index).await?["reservation"].as_str().map(str::to_owned));
    let name = wait_for("a reservation", async || holder(stage).await).await?;
    kill(stage, &name).await?;
    assert_ne!(wait_for("the takeover", async || holder(stage).await).await?, name);
    stage.add_conductor(&name).await
}

/// For the steps of instances and webhooks, whose owners the API does not name.
async fn kill_all(stage: &mut Stage) -> Result<()> {
    let mut killed = std::mem::take(&mut stage.conductors);
    killed.iter().try_for_each(|conductor| conductor.signal(Signal::SIGKILL))?;
    for conductor in &mut killed {
        conductor.exited().await?;
        stage.add_conductor(&conductor.name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_kill_at_each_step_leaves_one_hold_one_ticket_one_instance_and_the_webhook() -> Result<()> {
    let (images, receiver) = (Server::start().await?, Server::start().await?);
    let mut plan = plan(2).set("lease-ttl", "2s").set("timeouts-power", "3m").set("timeouts-boot", "3m");
    plan.etcd_members = 3;
    plan.config = webhook(&receiver.answer("/", StatusCode::SERVICE_UNAVAILABLE, ""));
    let mut stage = enrolled(plan).await?;
    break_all(&stage, &[StallsMedia]);
    let body = json!({"name": "web", "image": images.file("/os.iso", good_iso(&stage).await?)});
    let ask = async |stage: &Stage, query: &str| {
        let request = stage.client().request(Method::POST, &format!("/fleet/v1/instances{query}"));
        answer(request.header("Idempotency-Key", "once").json(&body)).await
    };

    let gate = images.gate.write().await;
    let (_, accepted) = ask(&stage, "").await?;
    images.until_asked(|_| true).await?;
    kill_all(&mut stage).await?;
    drop(gate);

    let bad = next_stalled(&stage).await?;
    let good = 1 - bad;
    kill_at(&mut stage, bad, "insert_media").await?;
    stage.sim.set_faults(bad, &[StallsPowerOn]);
    kill_at(&mut stage, bad, "power_on").await?;
    stage.sim.set_faults(bad, &[StallsBoot]);
    kill_at(&mut stage, bad, "await_boot").await?;

    // The ticket is open, its webhook has been refused, and the instance is on its way elsewhere.
    stage.sim.set_faults(bad, &[Dead]);
    receiver.until_asked(|_| true).await?;
    kill_all(&mut stage).await?;
    receiver.answer("/", StatusCode::OK, "");
    kill_at(&mut stage, good, "insert_media").await?;
    stage.sim.set_faults(good, &[StallsBoot]);
    kill_at(&mut stage, good, "await_boot").await?;
    stage.sim.set_faults(good, &[]);

    let (status, instance) = ask(&stage, "?wait=true").await?;
    assert_eq!((status, &instance["uuid"], items(&instance["attempts"]).len()), (201, &accepted["uuid"], 2));
    assert_eq!(stage.client().list("/fleet/v1/instances").await?.len(), 1);
    let [ticket] = tickets(&stage, "").await?.try_into().unwrap();
    let holds = node(&stage, bad).await?["holds"].take();
    assert_eq!(
        (items(&holds).len(), &holds[0]["ticket"], in_maintenance(&stage).await?.len()),
        (1, &ticket["uuid"], 1)
    );

    // The answer would wait for the check, and whoever gives it may be the one that is killed.
    stage.sim.set_faults(bad, &[Hung]);
    let path = format!("/fleet/v1/tickets/{}/resolve", text(&ticket["uuid"]));
    tokio::spawn(stage.client().request(Method::POST, &path).send());
    kill_at(&mut stage, bad, "check_bmc").await?;
    stage.sim.set_faults(bad, &[]);
    stage.sim.set_faults(good, &[Hung]);
    stage.client().delete("/fleet/v1/instances/web").await?;
    kill_at(&mut stage, good, "power_off").await?;
    stage.sim.set_faults(good, &[]);
    until_all_are_free(&stage).await?;

    receiver.until_asked(|request| request.json()["type"] == "ticket.resolved").await?;
    let accepted = receiver.requests().into_iter().filter(|request| request.answer.is_success());
    let events: BTreeSet<_> = accepted
        .map(|request| request.json())
        .map(|event| (text(&event["type"]).to_owned(), event["id"].to_string()))
        .collect();
    let types: Vec<_> = events.iter().map(|(event_type, _)| event_type).collect();
    assert_eq!(types, ["ticket.check_started", "ticket.opened", "ticket.resolved"]);
    assert_eq!([bad, good].map(|index| stage.sim.machine(index).boots), [1, 1]);
    assert_eq!(tickets(&stage, "").await?.len(), 1);
    Ok(())
}
