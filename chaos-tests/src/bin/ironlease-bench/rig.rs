//! What the measures share.

use std::env::current_exe;
use std::time::Instant;

use anyhow::{Result, ensure};
use ironlease::local::{Plan, Stage, metric, wait_for};

pub const FLEET: usize = 1000;

pub fn embedded() -> Result<Plan> {
    Ok(Plan::embedded(current_exe()?))
}

pub fn on_etcd(conductors: usize) -> Result<Plan> {
    Ok(Plan::on_etcd(current_exe()?, conductors))
}

/// One conductor on each store, by the store's name.
pub fn both_stores() -> Result<[(&'static str, Plan); 2]> {
    Ok([("embedded", embedded()?), ("etcd", on_etcd(1)?)])
}

/// With [`FLEET`] available Redfish nodes, polled often enough that a measure can wait for a round.
pub async fn fleet(plan: Plan) -> Result<Stage> {
    let stage = plan.machines(FLEET).set("polls-interval", "10s").start().await?;
    stage.enrol().await?;
    Ok(stage)
}

/// Waits for as many successful polls as there are nodes.
pub async fn round_of_polls(stage: &Stage) -> Result<()> {
    let polls = async || metric(stage.client(), r#"ironlease_power_polls_total{outcome="done"}"#).await;
    let enough = polls().await? + FLEET as f64;
    wait_for("a round of polls", async || Ok((polls().await? >= enough).then_some(()))).await
}

/// Lists the nodes in detail, and fails unless there are `count`, all in `state`.
pub async fn check_nodes(stage: &Stage, count: usize, state: &str) -> Result<()> {
    let nodes = stage.client().list("/v1/nodes/detail").await?;
    let right = nodes.iter().filter(|node| node["provision_state"] == state).count();
    ensure!(
        nodes.len() == count && right == count,
        "{right} of {} nodes are {state}, not {count}",
        nodes.len()
    );
    Ok(())
}

pub fn millis_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1000.0
}
