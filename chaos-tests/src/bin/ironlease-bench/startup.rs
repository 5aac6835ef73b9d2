//! From starting the process until `/readyz` answers 200.

use std::time::Instant;

use anyhow::Result;
use ironlease::local::{Plan, Stage};
use nix::sys::signal::Signal;

use crate::report::Row;
use crate::rig::{self, FLEET};

const ROUNDS: usize = 9;
const NAME: &str = "conductor-1";

pub async fn measure() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut add = |what, samples| rows.push(Row::cost(what, "ms", samples));
    for (store, plan) in rig::both_stores()? {
        let mut stage = Plan { conductors: 0, ..plan }.start().await?;
        let mut samples = Vec::new();
        for round in 0..ROUNDS {
            // A new name gets a new data directory, and a new prefix is an empty store.
            stage.plan.flags.insert("etcd-prefix".into(), format!("/round-{round}"));
            samples.push(time_start(&mut stage, &format!("round-{round}"), 0).await?);
            stage.conductors.clear();
        }
        add(format!("Ready, {store}, empty"), samples);
    }
    for (store, plan) in rig::both_stores()? {
        let mut stage = rig::fleet(plan).await?;
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let mut samples = Vec::new();
            for _ in 0..ROUNDS {
                let mut conductor = stage.take_conductor(NAME)?;
                conductor.signal(signal)?;
                conductor.exited().await?;
                samples.push(time_start(&mut stage, NAME, FLEET).await?);
            }
            add(format!("Ready, {store}, {FLEET} nodes, after {signal}"), samples);
        }
    }
    Ok(rows)
}

async fn time_start(stage: &mut Stage, name: &str, nodes: usize) -> Result<f64> {
    let began = Instant::now();
    stage.add_conductor(name).await?;
    let millis = rig::millis_since(began);
    rig::check_nodes(stage, nodes, "available").await?;
    Ok(millis)
}
