//! One checked workload on Ironlease and on Ironic, with the database's cost counted on both sides.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use ironlease::local::Plan;
use ironlease_sim::local::Port;
use serde_json::Value;
use tokio::process::Command;

use crate::report::{Row, figure};
use crate::rig;

const PHASES: [&str; 5] = ["get", "list", "create", "patch", "lifecycle"];

struct Pairing {
    name: &'static str,
    plan: Plan,
    database: &'static [&'static str],
    /// Ironic on SQLite fails with more than one.
    clients: &'static str,
}

pub async fn measure() -> Result<Vec<Row>> {
    let pairings = [
        Pairing {
            name: "embedded against SQLite",
            plan: rig::embedded()?,
            database: &["sqlite"],
            clients: "1",
        },
        Pairing {
            name: "etcd against MariaDB",
            plan: rig::on_etcd(1)?,
            database: &["mariadb", "1"],
            clients: "4",
        },
    ];
    let mut rows = Vec::new();
    for pairing in &pairings {
        let (ours, theirs) = (on_ironlease(pairing).await?, on_ironic(pairing).await?);
        let cpu = |phase| (format!("CPU for a {phase}"), format!("/{phase}/cpu_ms_per_op"), "ms");
        let memory = ("Memory".into(), "/pss_mib_loaded".into(), "MiB");
        for (what, pointer, unit) in PHASES.map(cpu).into_iter().chain([memory]) {
            let read = |figures: &Value| {
                figures.pointer(&pointer).and_then(Value::as_f64).context("a figure is missing")
            };
            let (ours, theirs) = (read(&ours)?, read(&theirs)?);
            let what = format!("{what}, {}: {} and {} {unit}", pairing.name, figure(ours), figure(theirs));
            rows.push(Row::gain(what, "times less", [theirs / ours]));
        }
    }
    Ok(rows)
}

/// Runs one of the repository's programs.
async fn output(program: &str, arguments: &[&str]) -> Result<String> {
    let program = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(program);
    let mut command = Command::new(&program);
    let running = command.args(arguments).stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let ended =
        running.with_context(|| format!("cannot run {}", program.display()))?.wait_with_output().await?;
    ensure!(ended.status.success(), "{} ended with {}", program.display(), ended.status);
    Ok(String::from_utf8(ended.stdout)?)
}

async fn workload(url: &str, pids: &str, pairing: &Pairing) -> Result<Value> {
    let arguments = [url, "--pids", pids, "--clients", pairing.clients, "--idle", "1"];
    Ok(serde_json::from_str(&output("chaos-tests/compatibility/apibench.py", &arguments).await?)?)
}

async fn on_ironlease(pairing: &Pairing) -> Result<Value> {
    let stage = pairing.plan.clone().start().await?;
    let pids = stage.conductors[0].pid().into_iter().chain(stage.etcd.iter().flat_map(|etcd| etcd.pids()));
    let pids: Vec<_> = pids.map(|pid| pid.to_string()).collect();
    workload(stage.client().url(), &pids.join(","), pairing).await
}

async fn on_ironic(pairing: &Pairing) -> Result<Value> {
    let (directory, port) = (tempfile::tempdir()?, Port::claim()?);
    let (path, number) = (directory.path().display().to_string(), port.number.to_string());
    let ask =
        async |words: &[&str]| output("scripts/ironic-peer", &[&[&*path, &*number], words].concat()).await;
    let started = ask(&[&["up"], pairing.database].concat()).await?;
    let figures = async {
        let (url, pids) = started.trim().split_once(" pids ").context("the peer did not say where it is")?;
        workload(url, pids, pairing).await
    };
    let figures = figures.await;
    ask(&["down"]).await?;
    figures
}
