//! Resident memory of a conductor that has enrolled, polled and listed a fleet. It needs Linux.

use anyhow::Result;

use crate::process::Process;
use crate::report::Row;
use crate::rig::{self, FLEET};

const ROUNDS: usize = 3;

pub async fn measure() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (store, plan) in rig::both_stores()? {
        let (stage, mut samples) = (rig::fleet(plan).await?, Vec::new());
        rig::await_polls(&stage, FLEET).await?;
        for _ in 0..ROUNDS {
            rig::check_nodes(&stage, FLEET, "available").await?;
            samples.push(Process::of(&stage.conductors[0])?.resident_mib()?);
        }
        rows.push(Row::cost(format!("Resident memory, {store}, {FLEET} nodes"), "MiB", samples));
    }
    Ok(rows)
}
