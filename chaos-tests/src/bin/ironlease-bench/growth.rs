//! Time and memory for an input of the usual size, and for one ten times as large.

use std::fmt::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ironlease::local::Stage;
use serde_json::json;
use tokio::process::Command;

use crate::process::Process;
use crate::report::{Row, count, figure};
use crate::{rig, stacks};

/// Milliseconds, and the most memory in MiB that a client process took.
type Cost = (f64, f64);

pub async fn measure() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    rows.extend(compare("A stack", "servers", 100, stack).await?);
    rows.extend(compare("A roster", "machines", 1000, roster).await?);
    rows.extend(compare("A node's history", "events", 1000, history).await?);
    Ok(rows)
}

/// Each size gets a new conductor. Memory is its peak and the client's, less that of an empty one.
async fn compare(
    what: &str,
    parts: &str,
    usual: usize,
    run: impl AsyncFn(&Stage, usize) -> Result<Cost>,
) -> Result<[Row; 2]> {
    let cost_of = async |size| {
        let stage = rig::on_etcd(1)?.machines(1).start().await?;
        let conductor = Process::of(&stage.conductors[0])?;
        let empty = conductor.peak_mib()?;
        let (millis, client_mib) = run(&stage, size).await?;
        anyhow::Ok((millis, conductor.peak_mib()? - empty + client_mib))
    };
    let (small, large) = (cost_of(usual).await?, cost_of(10 * usual).await?);
    let row = |unit, small, large| {
        let sizes = format!("{} {parts} against {}", count(10 * usual), count(usual));
        let what = format!("{what} of {sizes}: {} and {} {unit}", figure(large), figure(small));
        Row::cost(what, "times", [large / small])
    };
    Ok([row("ms", small.0, large.0), row("MiB", small.1, large.1)])
}

async fn stack(stage: &Stage, servers: usize) -> Result<Cost> {
    stacks::prepare(stage, servers).await?;
    Ok((stacks::time_stack(stage, servers).await?, 0.0))
}

async fn roster(stage: &Stage, machines: usize) -> Result<Cost> {
    let mut csv = String::from("name,bmc_address,username,password,mac,rack\n");
    for index in 0..machines {
        let [.., high, low] = index.to_be_bytes();
        let (bmc, mac) =
            (format!("{}/bmc/{index}", stage.sim_url), format!("52:54:00:00:{high:02x}:{low:02x}"));
        writeln!(csv, "node-{index},{bmc},root,change-me,{mac},r{}", index / 40)?;
    }
    let file = stage.files.path().join("roster.csv");
    std::fs::write(&file, csv)?;

    let (began, mut command, mut peak) = (Instant::now(), Command::new(rig::program()?), 0.0);
    command.arg("enroll").arg(file).env("IRONLEASE_URL", stage.client().url());
    let mut child = command.stdout(Stdio::null()).kill_on_drop(true).spawn()?;
    while let Some(Ok(mib)) = child.id().map(|pid| Process(pid).peak_mib()) {
        peak = mib;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    ensure!(child.wait().await?.success(), "the roster was refused");
    let millis = rig::millis_since(began);
    ensure!(stage.client().list("/v1/ports").await?.len() == machines, "not every machine has its port");
    Ok((millis, peak))
}

async fn history(stage: &Stage, events: usize) -> Result<Cost> {
    let client = stage.client();
    client.post("/v1/nodes", json!({"name": "old", "driver": "fake-hardware"})).await?;
    for serial in 1..events {
        client
            .patch("/v1/nodes/old", json!([{"op": "add", "path": "/extra/serial", "value": serial}]))
            .await?;
    }
    let began = Instant::now();
    let read = client.list("/fleet/v1/nodes/old/events").await?.len();
    ensure!(read >= events, "the history has {read} of {events} events");
    Ok((rig::millis_since(began), 0.0))
}
