//! What an idle fleet costs while every node is polled once a minute.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::process::Process;
use crate::report::{Row, count};
use crate::rig::{self, BmcPorts};

const NODES: usize = 10_000;
const WRITES: &str = "ironlease_store_commit_duration_seconds_count";

pub async fn measure() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (store, plan) in rig::both_stores()? {
        // The first round logs in and learns the power, and is hurried.
        let mut stage = plan.machines(NODES).set("polls-interval", "10s").start().await?;
        let ports = BmcPorts::open(&stage, NODES).await?;
        let create = async |index| rig::create_available(stage.client(), ports.node(&stage, index)).await;
        rig::for_each(0..NODES, create).await?;
        rig::await_polls(&stage, 2 * NODES).await?;
        stage.plan.flags.remove("polls-interval");
        rig::restart(&mut stage, "conductor-1").await?;
        rig::await_polls(&stage, NODES).await?;

        let (conductor, began) = (Process::of(&stage.conductors[0])?, Instant::now());
        let before = (rig::total(&stage, WRITES).await?, conductor.cpu_seconds()?);
        rig::await_polls(&stage, NODES / 2).await?;
        let seconds = began.elapsed().as_secs_f64();
        ensure!(seconds < 32.0, "half of the nodes were polled in {seconds:.0} s, and not in 30");
        let share = (conductor.cpu_seconds()? - before.1) / seconds;
        let writes = rig::total(&stage, WRITES).await? - before.0;
        rig::check_nodes(&stage, NODES, "available").await?;
        let idle = format!("{store}, {} idle nodes polled once a minute", count(NODES));
        rows.push(Row::cost(format!("Store writes, {idle}"), "writes", [writes]));
        rows.push(Row::cost(format!("CPU, {idle}"), "% of a core", [share * 100.0]));
    }
    Ok(rows)
}
