//! From a signal to one of three conductors until a survivor holds every deploy that was in flight.

use std::time::Instant;

use anyhow::{Result, ensure};
use ironlease::local::{Stage, wait_for};
use ironlease_sim::MachineFault;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::report::Row;
use crate::rig;

const DEPLOYS: usize = 30;
const ROUNDS: usize = 6;

pub async fn measure() -> Result<Vec<Row>> {
    let mut stage = rig::on_etcd(3)?.machines(DEPLOYS).set("lease-ttl", "5s").start().await?;
    stage.enrol().await?;
    let mut rows = Vec::new();
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let mut samples = Vec::new();
        for round in 0..ROUNDS {
            samples.push(time_takeover(&mut stage, &format!("conductor-{}", round % 3 + 1), signal).await?);
        }
        let what = format!("All {DEPLOYS} deploys resumed after {signal}, TTL 5 s");
        rows.push(Row::cost(what, "ms", samples));
    }
    Ok(rows)
}

async fn until_all(stage: &Stage, what: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
    wait_for(what, async || Ok(stage.nodes().await?.iter().all(&holds).then_some(()))).await
}

/// Leaves the stage as it found it.
async fn time_takeover(stage: &mut Stage, victim: &str, signal: Signal) -> Result<f64> {
    let boots = stage.sim.machine(0).boots;
    for index in 0..DEPLOYS {
        stage.sim.set_faults(index, &[MachineFault::StallsBoot]);
        stage.deploy(index, "good.iso").await?;
    }
    until_all(stage, "the machines to be booting", |node| node["step"] == "await_boot").await?;
    ensure!(stage.nodes().await?.iter().any(|node| node["reservation"] == victim), "{victim} holds nothing");

    let mut conductor = stage.take_conductor(victim)?;
    let began = Instant::now();
    conductor.signal(signal)?;
    let is_resumed = |node: &Value| node["reservation"].as_str().is_some_and(|holder| holder != victim);
    until_all(stage, "the takeover", is_resumed).await?;
    let millis = rig::millis_since(began);

    (0..DEPLOYS).for_each(|index| stage.sim.set_faults(index, &[]));
    stage.settled().await?;
    rig::check_nodes(stage, DEPLOYS, "active").await?;
    for index in 0..DEPLOYS {
        ensure!(stage.sim.machine(index).boots == boots + 1, "{} did not boot just once", stage.name(index));
        stage.provision(index, "undeploy").await?;
    }
    stage.settled().await?;
    conductor.exited().await?;
    stage.add_conductor(victim).await?;
    Ok(millis)
}
