//! Resident memory of a conductor that has enrolled, polled and listed a fleet. It needs Linux.

use anyhow::Result;
use ironlease::local::metric;

use crate::report::Row;
use crate::rig::{self, FLEET};

const ROUNDS: usize = 3;
const MIB: f64 = 1024.0 * 1024.0;

pub async fn measure() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (store, plan) in rig::both_stores()? {
        let (stage, mut samples) = (rig::fleet(plan).await?, Vec::new());
        rig::round_of_polls(&stage).await?;
        for _ in 0..ROUNDS {
            rig::check_nodes(&stage, FLEET, "available").await?;
            samples.push(metric(stage.client(), "process_resident_memory_bytes").await? / MIB);
        }
        rows.push(Row {
            what: format!("Resident memory, {store}, {FLEET} nodes"),
            unit: "MiB",
            samples,
            at_most: 40.0,
        });
    }
    Ok(rows)
}
